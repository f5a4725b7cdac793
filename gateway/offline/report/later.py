"""Which rows of a recording the model has not seen. Only those make a fair test.

A row is left out only if the model's hash of its training values proves it to be one. Its time is no proof: it may be
from a sister machine, or from a period that the fit was told to leave out because something was wrong.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from gateway.detect.running import Gate
from gateway.fitting import MIN_ROWS
from gateway.model import Model
from gateway.offline.report.recording import Recording
from gateway.records import SECOND, Bools, Readings


@dataclass(frozen=True)
class Later:
    recording: Recording  # in order of time
    left_out: int = 0  # as training rows
    doubtful: int = 0  # rows that were kept, though they may have been fitted on
    certain: bool = False  # whether they were


def running_rows(gate: Gate, readings: Readings) -> Bools:
    running = gate.running(readings)
    return np.ones(len(readings), bool) if running is None else running


def later_rows(model: Model, recording: Recording, timed: bool) -> Later:
    """`recording` is in the file's order."""
    ordered = recording.in_time_order()
    # `fit` takes a file in its own order, unless some device's times go back.
    for each in [recording] if ordered is recording else [recording, ordered]:
        for seen in _candidates(model, each, timed):
            if _is_training(model, each.take(seen)):
                count = int(seen.sum())
                if len(each) - count < MIN_ROWS:
                    return Later(ordered, doubtful=count, certain=True)
                return Later(each.take(~seen).in_time_order(), left_out=count)
    return Later(ordered, doubtful=int(_in_period(model, ordered).sum()) if timed else 0)


def _candidates(model: Model, recording: Recording, timed: bool) -> Iterator[Bools]:
    """The first rows, and those of the training period."""
    first = np.zeros(len(recording), bool)
    first[: model.fitted_on.rows + model.fitted_on.rows_set_aside] = True
    yield first
    if timed:
        yield _in_period(model, recording)


def _in_period(model: Model, recording: Recording) -> Bools:
    origin, times = model.fitted_on, recording.times()
    if not (origin.start and origin.end):
        return np.zeros(len(times), bool)
    start, end = (round(datetime.fromisoformat(each).timestamp() * SECOND) for each in (origin.start, origin.end))
    return (times >= start) & (times <= end)


def _is_training(model: Model, recording: Recording) -> bool:
    """The hash is that of `fitting.values_hash`, taken in pieces."""
    origin, digest = model.fitted_on, hashlib.sha256()
    gate = Gate(origin.running, origin.settle, model.channels)
    for chunk in recording.chunks():
        digest.update(chunk.values[running_rows(gate, chunk)].tobytes())
    return digest.hexdigest() == origin.sha256
