"""The `float32` encoding: scores alone, four bytes each."""

import numpy as np

from gateway.records import Floats
from gateway.wire.frames.binary import Cursor, seal, text, varint
from gateway.wire.frames.frame import Header, Labels, check_width, damaged

KIND = 0
_LARGEST = float(np.finfo(np.float32).max)


def write(header: Header, labels: Labels, scores: Floats) -> bytes:
    fields = [varint(len(labels.names)), *map(text, labels.names)]
    fields += [labels.device.astype("<u2").tobytes(), labels.time.astype("<i8").tobytes()]
    fields += [varint(scores.shape[1]), np.clip(scores, -_LARGEST, _LARGEST).astype("<f4").tobytes()]
    return seal(header, KIND, b"".join(fields))


def read(body: Cursor, count: int) -> tuple[Labels, Floats]:
    names = [body.text() for _ in range(min(body.varint(), count))]
    device = np.frombuffer(body.take(2 * count), "<u2").astype(np.int64)
    labels = Labels(names, device, np.frombuffer(body.take(8 * count), "<i8")).checked()
    k = body.varint()
    check_width(count, k)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        scores = np.frombuffer(body.take(4 * count * k), "<f4").reshape(count, k).astype(np.float64)
    if np.isinf(scores).any():
        raise damaged("a score is infinite")
    body.finish()
    return labels, scores
