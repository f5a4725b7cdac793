"""The `float32` encoding: scores alone, four bytes each."""

import numpy as np

from gateway.records import Floats
from gateway.wire.frames.binary import Cursor, seal, varint
from gateway.wire.frames.frame import Header, Labels, check_width, damaged
from gateway.wire.frames.labels import read_labels, write_labels

KIND = 0


def write(header: Header, labels: Labels, scores: Floats) -> bytes:
    numbers = scores.astype("<f4").tobytes()
    return seal(header, KIND, [*write_labels(labels), varint(scores.shape[1]), numbers])


def read(body: Cursor, count: int) -> tuple[Labels, Floats]:
    labels = read_labels(body, count)
    k = body.varint()
    check_width(count, k)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        scores = np.frombuffer(body.take(4 * count * k), "<f4").reshape(count, k).astype(np.float64)
    if np.isinf(scores).any():
        raise damaged("a score is infinite")
    body.finish()
    return labels, scores
