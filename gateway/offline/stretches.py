"""Keeping a large table within a fixed memory as it is read, by leaving out whole stretches of each device's time.

The detector learns how readings follow one another, so rows are kept in unbroken stretches and not one by one. Each
stretch has a fixed rank between 0 and 1, and those below a cut are kept. The cut falls whenever the room is full.
"""

from collections.abc import Iterable

import numpy as np

from gateway.records import Floats, Ints, Readings

MOST_ROWS, _MOST_CELLS = 1_000_000, 16_000_000
_STRETCH = 4096  # rows
_REFILL = 0.8  # the share of the room that is still taken after a cut
# Multiples of an irrational number spread evenly between 0 and 1, and keep step with no day or week.
_BY_STRETCH, _BY_DEVICE = (5**0.5 - 1) / 2, 2**0.5 - 1


class Stretches:
    def __init__(self, most_rows: int = MOST_ROWS) -> None:
        self._most_rows = most_rows
        self._length = 0  # of a stretch, in µs; set when the room is first full
        self._cut = 1.0
        self.seen = 0

    def of(self, chunks: Iterable[Readings]) -> Readings:
        """All the rows if they fit, and in their own order."""
        parts: list[Readings] = []
        for chunk in chunks:
            self.seen += len(chunk)
            parts.append(self._below_cut(chunk) if self._length else chunk)
            room = min(self._most_rows, _MOST_CELLS // chunk.values.shape[1])
            if sum(map(len, parts)) > room:
                self._length = self._length or _length_of_stretch(parts, min(_STRETCH, room // 100))
                ranks = np.concatenate([self._ranks(part) for part in parts])
                self._cut = float(np.quantile(ranks, _REFILL * room / len(ranks), method="lower"))
                for at, part in enumerate(parts):  # one at a time, so that there are never two copies of all
                    parts[at] = self._below_cut(part)
                if sum(map(len, parts)) > room:  # a clock that stands still makes one endless stretch
                    parts = [Readings.concatenate(parts).take(np.arange(int(_REFILL * room)))]
        return Readings.concatenate(parts)

    def _below_cut(self, readings: Readings) -> Readings:
        return readings.take(self._ranks(readings) <= self._cut)

    def _ranks(self, readings: Readings) -> Floats:
        ranks: Floats = (readings.time // self._length * _BY_STRETCH + readings.device * _BY_DEVICE) % 1
        return ranks


def _length_of_stretch(parts: list[Readings], rows: int) -> int:
    """The usual time that so many rows take, on the device that has the most."""
    device = np.concatenate([part.device for part in parts])
    times: Ints = np.sort(np.concatenate([part.time for part in parts])[device == np.bincount(device).argmax()])
    apart = min(rows, len(times) - 1)
    return max(int(np.median(times[apart:] - times[: len(times) - apart]) * rows / max(apart, 1)), 1)
