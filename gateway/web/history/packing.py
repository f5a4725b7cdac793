"""One device's points as bytes.

Each value is kept as its distance from the channel's median, in a float with few digits. Unlike a fixed step, that
loses neither a small variation on a large offset nor the ordinary values beside a wild one.
"""

import struct
import zlib

import numpy as np

from gateway.web.history.points import EXPECTED, FIELDS, LEAST, LOG_WIDTH, MEAN, MOST, RESIDUAL, Points

_HEADER = struct.Struct("<II")  # points, channels
_CENTRED = [MEAN, LEAST, MOST, EXPECTED]
# The bits of float32's 23 that are dropped. The 12 that a value keeps put it within 1 part in 8,192.
_DROPPED = np.full((FIELDS, 1, 1), 11, np.uint32)
_DROPPED[[RESIDUAL, LOG_WIDTH]] = 16
_LARGEST = 1e37


def pack(points: Points) -> bytes:
    fields = points.fields.transpose(1, 2, 0).clip(-_LARGEST, _LARGEST)  # (FIELDS, channels, n), and a copy
    ranked = np.sort(fields[MEAN], axis=1)  # NaN comes last
    centre = np.nan_to_num(ranked[np.arange(len(ranked)), np.isfinite(ranked).sum(axis=1) // 2])
    fields[_CENTRED] -= centre[:, None]
    bits = np.where(np.isnan(fields), np.nan, fields).astype("<f4").view("<u4")
    bits = (bits + (1 << (_DROPPED - 1))) >> _DROPPED
    bits[LEAST : EXPECTED + 1] ^= bits[MEAN]  # they are near the mean, and for a single reading equal to it
    whole = np.array([np.diff(points.first, prepend=0), points.last - points.first, points.readings, points.blocks])
    # Bytes of like significance stand together, since the high ones repeat.
    planes = [
        np.ascontiguousarray(each, kind).reshape(-1, 1).view(np.uint8).T[:kept].tobytes()
        for each, kind, kept in ((whole, "<i8", 8), (bits, "<u4", 3))
    ]
    header = _HEADER.pack(len(points), len(centre)) + centre.astype("<f8").tobytes()
    return zlib.compress(b"".join([header, *planes]), 1)


def unpack(blob: bytes, channels: list[int] | None = None) -> Points:
    """Those channels, or all. Damage raises `zlib.error`, since zlib has a checksum."""
    data = zlib.decompress(blob)
    count, width = _HEADER.unpack_from(data)
    chosen = list(range(width)) if channels is None else channels
    centre = np.frombuffer(data, "<f8", width, _HEADER.size)[chosen]
    body = np.frombuffer(data, np.uint8, offset=_HEADER.size + 8 * width)
    steps, lengths, readings, blocks = body[: 32 * count].reshape(8, -1).T.copy().view("<i8").reshape(4, count)
    low, middle, high = body[32 * count :].reshape(3, FIELDS, width, count)[:, :, chosen].astype(np.uint32)
    bits = low | middle << 8 | high << 16
    bits[LEAST : EXPECTED + 1] ^= bits[MEAN]
    fields = (bits << _DROPPED).view(np.float32).astype(np.float64)
    fields[_CENTRED] += centre[:, None]
    first = steps.cumsum()
    return Points(np.zeros(count, np.int64), first, first + lengths, readings, blocks, fields.transpose(2, 0, 1))
