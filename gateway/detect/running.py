"""The running condition: which readings come from a machine that is running and has settled."""

import operator
import re
from collections.abc import Sequence

import numpy as np

from gateway.errors import UserError
from gateway.names import listed
from gateway.pca.projection import Pca
from gateway.records import SECOND, Arrays, Bools, Floats, Ints, Readings, group_by_device, grown, kept_rows

DEFAULT_SETTLE = 60.0  # seconds
_RULE = re.compile(r"\s*(.+?)\s*(>=|<=|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_LONG_AGO = -(1 << 60)
STOPS_SHOW = "stops_show"  # the key in a model's baseline that says whether the other channels can tell a stop
_ON, _OFF, _DOUBTFUL = range(3)
_FAR = 4.0  # times the limit of Q or T², beyond which a reading is not from a running machine
_FEWEST_REPEATS = 30  # of one time, before a clock is taken to be stuck


def channel_of(rule: str) -> str:
    return _parsed(rule)[1]


def _parsed(rule: str) -> re.Match[str]:
    if not (match := _RULE.fullmatch(rule)):
        raise UserError(f"Cannot read the running condition {rule!r}. Write it like 'speed > 100'.")
    return match


class Gate:
    """`rule` is like `speed > 100`; with None, every reading is from a running machine.

    `witness` is a model of running in which a stop shows in other channels too. If those go on as in running while
    the rule says that the machine has stopped, its sensor may have failed, and the readings are judged.
    """

    def __init__(
        self, rule: str | None, settle: float | None, channels: Sequence[str], witness: Pca | None = None
    ) -> None:
        self._settle, self._witness = (DEFAULT_SETTLE if settle is None else settle) * SECOND, witness
        self._state = np.zeros(0, np.int8)  # at the device's last reading
        self._resting = np.zeros(0, bool)  # off or still settling
        self._started = np.zeros(0, np.int64)
        self._clock = np.zeros((0, 3), np.int64)  # the last time, its repeats so far, and those of the time before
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
        self._state, self._resting = grown(self._state, size), grown(self._resting, size)
        self._started, self._clock = grown(self._started, size, _LONG_AGO), grown(self._clock, size)
        value = readings.values[:, self._column]
        state, known = np.where(self._holds(value, self._level), _ON, _OFF), ~np.isnan(value)
        if self._witness and len(off := np.flatnonzero(state)):
            contradicted = off[self.contradicted(readings.values[off], self._witness)]
            state[contradicted] = np.where(known[contradicted], _DOUBTFUL, _ON)
            known[contradicted] = True
        groups = group_by_device(readings.device)
        device, time, known, place = (
            groups.device,
            readings.time[groups.order],
            known[groups.order],
            np.arange(len(state)),
        )

        def latest(marked: Bools) -> Ints:
            """For each row, the device's last marked row up to it, or else its first."""
            return np.maximum.accumulate(np.where(marked | groups.first, place, 0))

        state = np.where(known, state[groups.order], self._state[device])[latest(known)]
        start = state != groups.previous(state, self._state)
        started = np.where(start, time, self._started[device])[latest(start)]
        # A coarse clock repeats each time about as often as the last. One that repeats far more has stopped.
        ticked = time != groups.previous(time, self._clock[:, 0])
        repeats = place - latest(ticked) + np.where(ticked, 0, self._clock[device, 1] + 1)[latest(ticked)]
        usual = np.where(ticked, groups.previous(repeats, self._clock[:, 1]), self._clock[device, 2])[latest(ticked)]
        settling = (np.abs(time - started) < self._settle) & (repeats < 2 * usual + _FEWEST_REPEATS)
        resting = (state == _OFF) | settling

        heard = device[groups.last]
        self._changed.update(heard[self._resting[heard] != resting[groups.last]].tolist())
        clock = np.column_stack([time, repeats, usual])
        for rows, kept in (
            (state, self._state),
            (resting, self._resting),
            (started, self._started),
            (clock, self._clock),
        ):
            groups.carry(rows, kept)
        running = np.empty(len(state), bool)
        running[groups.order] = ~resting
        return running

    def contradicted(self, values: Floats, pca: Pca) -> Bools:
        """Which readings look like running, going by every channel but the rule's."""
        others = values.copy()
        others[:, self._column] = np.nan
        projection = pca.project(others)
        implied = pca.reconstruct(projection.scores)[:, self._column]
        near = (projection.q < _FAR * pca.q_limit) & (projection.t2 < _FAR * pca.t2_limit)
        contradicted: Bools = near & self._holds(implied, self._level)
        return contradicted

    def stops_show(self, values: Floats, pca: Pca) -> bool:
        """Whether a model of running can serve as a witness, going by training rows that include any stops."""
        if self._column is None:
            return False
        stopped = values[~self._holds(values[:, self._column], self._level) & ~np.isnan(values[:, self._column])]
        if len(stopped):
            return bool(self.contradicted(stopped[:: len(stopped) // 10_000 + 1], pca).mean() < 0.02)
        return bool(pca.channel_explained[self._column] > 0.8 and pca.visible[self._column] > 0.1)

    def stopped(self, device: int) -> bool:
        return self._column is not None and device < len(self._resting) and bool(self._resting[device])

    def take_changed(self) -> set[int]:
        changed, self._changed = self._changed, set()
        return changed

    def keep(self, devices: Ints) -> None:
        fills = {"started": _LONG_AGO}
        self.load({key: kept_rows(rows, devices, fills.get(key, 0)) for key, rows in self.dump().items()})

    def dump(self) -> Arrays:
        return {"off": self._state, "resting": self._resting, "started": self._started, "clock": self._clock}

    def load(self, arrays: Arrays) -> None:
        self._state, self._resting, self._started = arrays["off"].astype(np.int8), arrays["resting"], arrays["started"]
        self._clock = arrays.get("clock", self._clock)
