"""Counts readings that are late, or whose device's clock has jumped. They are still scored, in order of arrival."""

from collections import Counter

import numpy as np

from gateway.records import SECOND, Ints, Readings, group_by_device, grown, kept_rows

KINDS = ("late", "clock_back", "clock_ahead", "reboot")  # `Ingest` counts the last, and some of the first
_STEP = 600 * SECOND  # less than this is a late reading, more is a clock that was set


class Clocks:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter(dict.fromkeys(KINDS, 0))
        self._last = np.zeros(0, np.int64)

    def keep(self, devices: Ints) -> None:
        self._last = kept_rows(self._last, devices)

    def count(self, readings: Readings, now: int) -> None:
        self._last = grown(self._last, len(readings.names))
        groups = group_by_device(readings.device)
        time = readings.time[groups.order]
        back = groups.previous(time, self._last) - time
        groups.carry(time, self._last)
        self.counts.update(
            late=int(np.count_nonzero((back > 0) & (back <= _STEP))),
            clock_back=int(np.count_nonzero(back > _STEP)),
            clock_ahead=int(np.count_nonzero((time > now + _STEP) & (back < -_STEP))),
        )
