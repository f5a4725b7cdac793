"""Readings as the report holds them."""

import atexit
from tempfile import TemporaryFile

from gateway.offline.report.recording import Recording


def recording_of(readings, in_order=True):
    file = TemporaryFile()  # noqa: SIM115
    atexit.register(file.close)
    recording = Recording.write(file, [readings], readings.values.shape[1], list(readings.fields))
    return recording.in_time_order() if in_order else recording
