"""Readings summarised as points, each of a few seconds to many days, which keep their means and extremes."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from gateway.detect.findings import Judged
from gateway.durations import DAY, HOUR, MINUTE
from gateway.records import SECOND, Bools, Floats, Ints, Readings

# A point's fields for each channel. The first three are of its readings. The others are means over the blocks that the
# detector judged in it. The band's half width is kept as a logarithm, or its flare at each start would swamp the mean.
MEAN, LEAST, MOST, EXPECTED, RESIDUAL, LOG_WIDTH = range(FIELDS := 6)
_LOT_CELLS = 40_000
# The lengths of time that points may cover. The last holds any two times that there are.
_WIDTHS = [
    round(seconds * SECOND)
    for seconds in (
        *(1, 2, 5, 10, 20, 30, MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, 20 * MINUTE, 30 * MINUTE),
        *(HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, *(DAY * 2**power for power in range(24))),
    )
]


@dataclass(frozen=True, slots=True)
class Points:
    device: Ints  # (n,)
    first: Ints  # (n,) the time of the earliest reading
    last: Ints  # (n,)
    readings: Ints  # (n,) how many
    blocks: Ints  # (n,) how many the detector judged
    fields: Floats  # (n, FIELDS, channels), NaN where unknown

    def __len__(self) -> int:
        return len(self.device)

    @property
    def time(self) -> Ints:
        return self.first + (self.last - self.first) // 2

    def take(self, rows: slice | Bools | Ints) -> Self:
        return type(self)(*(getattr(self, name)[rows] for name in self.__slots__))

    def columns(self, chosen: Sequence[int]) -> Self:
        return type(self)(self.device, self.first, self.last, self.readings, self.blocks, self.fields[:, :, chosen])

    def within(self, begin: int, end: int) -> Self:
        return self.take((self.last >= begin) & (self.first <= end))

    def by_device(self) -> Iterator[tuple[int, Self]]:
        """For points in order of device, as `thinned` leaves them."""
        for start, stop in pairwise([*np.flatnonzero(np.diff(self.device, prepend=-1)).tolist(), len(self)]):
            yield int(self.device[start]), self.take(slice(start, stop))

    def thinned(self, most: int) -> tuple[Self, int]:
        """At most that many points, in order of device and time, and their width. Each device keeps one or more."""
        order, starts, width = _buckets(self.device, self.time, most)
        # A lot at a time, since merging makes several copies.
        step, edges = max(_LOT_CELLS * len(starts) // max(self.fields.size, 1), 1), np.append(starts, len(order))
        lots = [edges[at : at + step + 1] for at in range(0, len(starts), step)]
        parts = [self.take(order[lot[0] : lot[-1]]).merged(lot[:-1] - lot[0]) for lot in lots]
        return self.concatenate(parts or [self]), width

    def merged(self, starts: Ints) -> Self:
        """One point for each run of them that begins at one of `starts`."""
        if len(starts) == len(self):
            return self
        fields = np.empty((len(starts), *self.fields.shape[1:]))
        fields[:, LEAST] = np.fmin.reduceat(self.fields[:, LEAST], starts)
        fields[:, MOST] = np.fmax.reduceat(self.fields[:, MOST], starts)
        fields[:, MEAN] = _means(self.fields[:, MEAN], starts, self.readings[:, None])
        fields[:, EXPECTED:] = _means(self.fields[:, EXPECTED:], starts, self.blocks[:, None, None])
        times = np.minimum.reduceat(self.first, starts), np.maximum.reduceat(self.last, starts)
        counts = np.add.reduceat(self.readings, starts), np.add.reduceat(self.blocks, starts)
        return type(self)(self.device[starts], *times, *counts, fields)

    @classmethod
    def none(cls, channels: int) -> Self:
        empty = np.zeros(0, np.int64)
        return cls(empty, empty, empty, empty, empty, np.zeros((0, FIELDS, channels)))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__slots__))


def summarise(readings: Readings, judged: Sequence[Judged], most: int, finest: int = 0) -> Points:
    """About `most` points of one reading or more, and of the blocks that they completed.

    They are `finest` µs wide at least. The readings may have more columns than the blocks, such as Q. Nothing is
    expected of those.
    """
    order, starts, width = _buckets(readings.device, readings.time, most, finest)
    values, time = readings.values.take(order, axis=0), readings.time[order]
    edges = np.append(starts, len(order))
    fields = np.full((len(starts), FIELDS, values.shape[1]), np.nan)
    fields[:, MEAN] = _means(values, starts, None)
    fields[:, LEAST], fields[:, MOST] = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    device, blocks = readings.device[order[starts]], np.zeros(len(starts), np.int64)
    points = Points(device, time[starts], time[edges[1:] - 1], np.diff(edges), blocks, fields)
    if judged:
        _add_blocks(points, judged, width)
    return points


def _add_blocks(points: Points, judged: Sequence[Judged], width: int) -> None:
    """A block belongs to the point that has its last reading."""
    blocks = Readings.concatenate([each.readings for each in judged])
    expected = np.concatenate([each.band.expected for each in judged])
    half_width = np.concatenate([each.band.half_width for each in judged])
    keys, wanted = _keys(points.device, points.first, width), _keys(blocks.device, blocks.time, width)
    owner = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    order = np.flatnonzero(keys[owner] == wanted)
    order = order[owner[order].argsort(kind="stable")]
    starts = np.flatnonzero(np.diff(owner[order], prepend=-1))
    if len(starts):
        rows, columns = owner[order[starts]], slice(expected.shape[1])
        points.blocks[rows] = np.diff(starts, append=len(order))
        log_width = np.log2(np.maximum(half_width, np.finfo(np.float32).tiny))
        for field, values in ((EXPECTED, expected), (RESIDUAL, blocks.values - expected), (LOG_WIDTH, log_width)):
            points.fields[rows, field, columns] = _means(values.take(order, axis=0), starts, None)


def _keys(device: Ints, time: Ints, width: int) -> Ints:
    """Numbers that sort by device and then by bucket. Ten thousand years have fewer than 2**39 seconds."""
    return (device << 40) + time // width


def _buckets(device: Ints, time: Ints, most: int, finest: int = 0) -> tuple[Ints, Ints, int]:
    """An order by device and time, where each bucket starts in it, and the least width that gives few enough."""
    # A stable sort of narrow integers is a radix sort, and each device's times are nearly always in order already.
    order = device.astype(np.min_scalar_type(device.max(initial=0))).argsort(kind="stable")
    new_device = np.diff(device[order], prepend=-1) != 0
    if (np.diff(time[order]) < 0)[~new_device[1:]].any():
        order = np.lexsort((time, device))
    time = time[order]

    def starts(width: int) -> Ints:
        return np.flatnonzero(new_device | (np.diff(time // width, prepend=0) != 0))

    if len(first_try := starts(finest := max(finest, _WIDTHS[0]))) <= most:
        return order, first_try, finest
    most = max(most, int(new_device.sum()))
    width = _WIDTHS[bisect_left(_WIDTHS, True, hi=len(_WIDTHS) - 1, key=lambda each: len(starts(each)) <= most)]
    return order, starts(width), width


def _means(values: Floats, starts: Ints, weights: Ints | None) -> Floats:
    """Of each run of rows, leaving out NaN."""
    if weights is None:
        sums: Floats = np.add.reduceat(values, starts)
        if not np.isnan(sums).any():
            return sums / np.diff(starts, append=len(values))[:, None]
    known = ~np.isnan(values)
    shares = known * (1.0 if weights is None else weights.astype(np.float64))
    total = np.add.reduceat(shares, starts)
    sums = np.add.reduceat(np.where(known, values, 0) * shares, starts)
    return sums / np.where(total > 0, total, np.nan)
