"""The running condition: which readings come from a machine that is running and has settled."""

from collections.abc import Sequence

import numpy as np

from gateway.detect.conditions import COMPARE, UNKNOWN, YES
from gateway.detect.predicate import Predicate
from gateway.errors import UserError
from gateway.names import listed
from gateway.pca.projection import Pca
from gateway.records import SECOND, Arrays, Bools, Floats, Ints, Readings, group_by_device, grown, kept_rows

DEFAULT_SETTLE = 60.0  # seconds
_LONG_AGO = -(1 << 60)
STOPS_SHOW = "stops_show"  # the key in a model's baseline that says whether the other channels can tell a stop
_ON, _OFF, _DOUBTFUL = range(3)
_FAR = 4.0  # times the limit of Q or T², beyond which a reading is not from a running machine
_FEWEST_REPEATS = 30  # of one time, before a clock is taken to be stuck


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
        self.predicate = None if rule is None else Predicate(rule, channels)
        self._column: int | None = None  # set if the rule is one limit on one channel; only then can it be doubted
        if self.predicate is None:
            return
        if absent := [name for name in self.predicate.formula.levels if name not in channels]:
            raise UserError(f"The running condition needs {absent[0]!r} among the channels: {listed(channels)}.")
        first, *others = self.predicate.formula.comparisons
        if not others and not first.of_state and [sign for _, sign in first.parts] == [1]:
            self._column, self._holds, self._level = self.predicate.columns[0], COMPARE[first.operator], first.limit

    @property
    def fields(self) -> list[str]:
        return self.predicate.fields if self.predicate else []

    def with_states(self, readings: Readings) -> Readings:
        """A flag that is sent only when it changes, put in every reading. Any part of a history can then be fitted."""
        return self.predicate.with_states(readings) if self.predicate else readings

    def running(self, readings: Readings) -> Bools | None:
        """Which readings to judge; None for all. A reading that cannot tell is like the one before."""
        if self.predicate is None or not len(readings):
            return None
        size = len(readings.names)
        self._state, self._resting = grown(self._state, size), grown(self._resting, size)
        self._started, self._clock = grown(self._started, size, _LONG_AGO), grown(self._clock, size)
        truth = self.predicate.truth(readings)
        state, known = np.where(truth == YES, _ON, _OFF), truth != UNKNOWN
        if self._witness and self._column is not None and len(off := np.flatnonzero(state)):
            contradicted = off[self.contradicted(readings.values[off], self._witness)]
            state[contradicted] = np.where(known[contradicted], _DOUBTFUL, _ON)
            known[contradicted] = True
        groups = group_by_device(readings.device)
        device, time, known = groups.device, readings.time[groups.order], known[groups.order]
        latest, place = groups.latest, np.arange(len(state))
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
        return self.predicate is not None and device < len(self._resting) and bool(self._resting[device])

    def take_changed(self) -> set[int]:
        changed, self._changed = self._changed, set()
        return changed

    def keep(self, devices: Ints) -> None:
        self._state, self._resting = kept_rows(self._state, devices), kept_rows(self._resting, devices)
        self._started, self._clock = kept_rows(self._started, devices, _LONG_AGO), kept_rows(self._clock, devices)
        if self.predicate:
            self.predicate.keep(devices)

    def dump(self) -> Arrays:
        own = {"off": self._state, "resting": self._resting, "started": self._started, "clock": self._clock}
        return own | (self.predicate.dump() if self.predicate else {})

    def load(self, arrays: Arrays) -> None:
        self._state, self._resting, self._started = arrays["off"].astype(np.int8), arrays["resting"], arrays["started"]
        self._clock = arrays.get("clock", self._clock)
        if self.predicate:
            self.predicate.load(arrays)
