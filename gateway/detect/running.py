"""The running condition: which readings come from a machine that is running and has settled."""

import operator
import re
from collections.abc import Sequence

import numpy as np

from gateway.errors import UserError
from gateway.names import listed
from gateway.records import SECOND, Arrays, Bools, Readings, grown

DEFAULT_SETTLE = 60.0  # seconds
_RULE = re.compile(r"\s*(.+?)\s*(>=|<=|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_LONG_AGO = -(1 << 60)


def channel_of(rule: str) -> str:
    return _parsed(rule)[1]


def _parsed(rule: str) -> re.Match[str]:
    if not (match := _RULE.fullmatch(rule)):
        raise UserError(f"Cannot read the running condition {rule!r}. Write it like 'speed > 100'.")
    return match


class Gate:
    """`rule` is like `speed > 100`; with None, every reading is from a running machine."""

    def __init__(self, rule: str | None, settle: float | None, channels: Sequence[str]) -> None:
        self._settle = (DEFAULT_SETTLE if settle is None else settle) * SECOND
        self._off = np.zeros(0, bool)  # by the rule, at the device's last reading
        self._resting = np.zeros(0, bool)  # off or still settling
        self._started = np.zeros(0, np.int64)
        self._changed: set[int] = set()
        self._column: int | None = None
        if rule is None:
            return
        match = _parsed(rule)
        if match[1] not in channels:
            raise UserError(f"The running condition needs {match[1]!r} among the channels: {listed(channels)}.")
        self._column, self._holds, self._level = list(channels).index(match[1]), _OPERATORS[match[2]], float(match[3])

    def running(self, readings: Readings) -> Bools | None:
        """Which readings to judge; None for all. A reading that lacks the channel is like the one before."""
        if self._column is None or not len(readings):
            return None
        size = len(readings.names)
        self._off, self._resting = grown(self._off, size), grown(self._resting, size)
        self._started = grown(self._started, size, _LONG_AGO)
        value = readings.values[:, self._column]
        on = self._holds(value, self._level)
        if on.all() and not self._resting[readings.device].any():
            return None

        order = np.argsort(readings.device, kind="stable")
        device, time, known = readings.device[order], readings.time[order], ~np.isnan(value[order])
        first, place = np.diff(device, prepend=-1) != 0, np.arange(len(order))

        def latest(marked: Bools) -> np.ndarray:
            """For each row, the device's last marked row up to it, or else its first."""
            return np.maximum.accumulate(np.where(marked | first, place, 0))

        off = np.where(known, ~on[order], self._off[device])[latest(known)]
        start = ~off & np.where(first, self._off[device], np.roll(off, 1))
        started = np.where(start, time, self._started[device])[latest(start)]
        resting = off | (np.abs(time - started) < self._settle)

        last = np.roll(first, -1)
        heard = device[last]
        self._changed.update(heard[self._resting[heard] != resting[last]].tolist())
        self._off[heard], self._resting[heard], self._started[heard] = off[last], resting[last], started[last]
        running = np.empty(len(order), bool)
        running[order] = ~resting
        return running

    def stopped(self, device: int) -> bool:
        return self._column is not None and device < len(self._resting) and bool(self._resting[device])

    def take_changed(self) -> set[int]:
        changed, self._changed = self._changed, set()
        return changed

    def dump(self) -> Arrays:
        return {"off": self._off, "resting": self._resting, "started": self._started}

    def load(self, arrays: Arrays) -> None:
        self._off, self._resting, self._started = arrays["off"], arrays["resting"], arrays["started"]
