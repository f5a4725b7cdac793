"""Counts readings that are late, or whose device's clock has jumped. They are still scored, in order of arrival."""

from collections import Counter

import numpy as np

from gateway.records import SECOND, Readings, group_by_device, grown

KINDS = ("late", "clock_back", "clock_ahead", "reboot")
_STEP = 600 * SECOND  # less than this is a late reading, more is a clock that was set
_UNSET = 978_307_200 * SECOND  # 2001: a clock that shows less has started again from 1970 or 2000


class Clocks:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter(dict.fromkeys(KINDS, 0))
        self._last = np.zeros(0, np.int64)

    def count(self, readings: Readings, now: int) -> None:
        self._last = grown(self._last, len(readings.names))
        groups = group_by_device(readings.device)
        time = readings.time[groups.order]
        back = groups.previous(time, self._last) - time
        groups.carry(time, self._last)
        reboot = (back > 0) & (time < _UNSET)
        found = (
            (back > 0) & (back <= _STEP) & ~reboot,
            (back > _STEP) & ~reboot,
            (time > now + _STEP) & (back < -_STEP),
            reboot,
        )
        self.counts.update(dict(zip(KINDS, map(int, map(np.count_nonzero, found)), strict=True)))
