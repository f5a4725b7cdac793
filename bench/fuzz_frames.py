"""Coverage-guided fuzzing of the frame decoders. Anything but a result or a BadMessageError is a failure.

Run: pip install atheris && python -m bench.fuzz_frames -max_total_time=120
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["gateway"]):
    from gateway.errors import BadMessageError
    from gateway.model import Model
    from gateway.wire.frames.binary import Envelope, seal
    from gateway.wire.frames.codec import decode, parse, split

from tests.wire.vectors import VECTORS, resealed, unsealed

DOCUMENT = json.loads(VECTORS.read_text())
MODEL = Model.parse(json.dumps(DOCUMENT["model"]).encode(), "the vectors")


def check(content):
    frame = resealed(content)  # or the checksum would stop nearly every input
    try:
        parse(frame)
        halves = split(frame)
        whole = decode(frame, MODEL).readings
    except BadMessageError:
        return
    assert not np.isinf(whole.values).any()
    if halves:
        parts = [decode(half, MODEL).readings for half in halves]
        assert np.array_equal(np.concatenate([part.time for part in parts]), whole.time)
        assert np.array_equal(np.concatenate([part.values for part in parts]), whole.values, equal_nan=True)


def seeds():
    for vector in DOCUMENT["frames"]:
        frame = bytes.fromhex(vector["hex"])
        yield unsealed(frame)
        if frame[0] in (0x18, 0x19):  # also inflated, so that changes reach the fields
            yield bytes([frame[0] - 8]) + frame[1:22] + Envelope(frame).body().rest()
        elif frame[0] >> 4 == 2:
            envelope = Envelope(frame)
            yield seal(envelope.header, envelope.kind, [envelope.body().rest()], envelope.codes().rest())[:-4]


def main():
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
