"""Counts readings whose times are out of line. They are scored all the same, in order of arrival."""

from collections import Counter

import numpy as np

from gateway.records import SECOND, Readings, grown

KINDS = ("late", "clock_back", "clock_ahead", "reboot")
_STEP = 600 * SECOND  # less than this is a late reading, more is a clock that was set
_UNSET = 978_307_200 * SECOND  # 2001: a clock that shows less has started again from 1970 or 2000


class Clocks:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter(dict.fromkeys(KINDS, 0))
        self._last = np.zeros(0, np.int64)

    def count(self, readings: Readings, now: int) -> None:
        self._last = grown(self._last, len(readings.names))
        order = np.argsort(readings.device, kind="stable")
        device, time = readings.device[order], readings.time[order]
        previous = np.where(np.diff(device, prepend=-1) != 0, self._last[device], np.roll(time, 1))
        last_of_device = np.diff(device, append=-1) != 0
        self._last[device[last_of_device]] = time[last_of_device]
        back = previous - time
        reboot = (back > 0) & (time < _UNSET)
        found = (
            (back > 0) & (back <= _STEP) & ~reboot,
            (back > _STEP) & ~reboot,
            (time > now + _STEP) & (back < -_STEP),
            reboot,
        )
        self.counts.update(dict(zip(KINDS, map(int, map(np.count_nonzero, found)), strict=True)))
