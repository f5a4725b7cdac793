"""Runs a batch through the checks, a tile at a time.

A tile is the next few readings of many devices. It is measured on the assumption that nothing happens. Each
device then takes its readings up to the first at which something does, and the rest wait for the next tile.
So healthy devices never leave numpy, and no result depends on where a batch or a tile ends.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gateway.detect.adaptive import drift, learning, recovery
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.cases import Case, overdue
from gateway.detect.adaptive.checks import Checks, Measured
from gateway.detect.adaptive.limits import Limits
from gateway.detect.adaptive.state import BLOCK, MEASURING, ONLY, SETTLING, WATCHING, index_of
from gateway.detect.adaptive.tiles import work_off
from gateway.detect.findings import Finding, Size
from gateway.pca.projection import Pca
from gateway.records import Arrays, Bools, Ints, Readings


class Adaptive:
    def __init__(self, baseline: Baseline, pca: Pca, sensitivity: str) -> None:
        self._checks = Checks(baseline, pca)
        self._limits = Limits(self._checks, sensitivity)
        self._new = self._limits.new_device()
        if baseline.unlike:
            Case(self._checks, self._limits, self._new, 0, -1).relearn()
        self._state = self._new.copy(ONLY)
        self._changed: set[int] = set()

    def judge(self, readings: Readings) -> list[Finding]:
        self._state.grow(len(readings.names), self._new)
        findings: list[Finding] = []
        work_off(readings, self._state, partial(self._take, readings, findings))
        return sorted(findings, key=lambda finding: finding.row)

    def sizes(self, device: int) -> dict[str, Size]:
        return {}

    def align(self, device: int, active: Sequence[Finding]) -> None:
        pass

    def learning(self, device: int) -> bool:
        return device < len(self._state.stage) and bool(self._state.stage[device] != WATCHING)

    def take_changed(self) -> set[int]:
        changed, self._changed = self._changed, set()
        return changed

    def relearn(self, device: int) -> None:
        state = self._state
        if device < len(state.count) and state.homeless[device] and not state.count[device]:
            return  # nothing has come since the last time
        state.reset(device, self._new)
        state.homeless[device] = True
        self._case(device, -1).relearn()

    def accept(self, device: int, channel: int) -> list[Finding]:
        self._state.grow(device + 1, self._new)
        return self._case(device, -1).accept(channel)

    def dump(self) -> Arrays:
        return dict(self._state.arrays())

    def load(self, arrays: Arrays) -> None:
        self._state.arrays().update({key: np.array(arrays[key]) for key in self._new.arrays()})

    def _take(self, readings: Readings, findings: list[Finding], devices: Ints, rows: Ints, room: Ints) -> Ints:
        """Takes up to `room` of each device's (depth, devices) rows, and says how many it took."""
        checks, state = self._checks, self._state
        values = readings.values.take(rows, axis=0)
        held = None if readings.held is None else readings.held.take(rows, axis=0)
        measured = checks.measure(state, devices, values, held)
        if room[room.argmin()] < len(rows):
            measured.leave_out(np.arange(len(rows))[:, None] >= room)
        stage, taken, counts = state.stage[devices], room, room
        stops: dict[int, Bools] = {}
        # The check on Q is disarmed while a trip is examined, and while a device settles.
        unwell = state.alarmed[devices] | ~state.armed[:, checks.columns.q][devices]
        if np.count_nonzero(unwell) or np.count_nonzero((peaks := measured.peaks()) > measured.limit):
            taken, calm, stops = self._look_closer(devices, measured, room)
            counts = self._limits.sift(state, devices, measured, np.arange(len(rows))[:, None] < taken, calm)
            peaks = measured.peaks()
        self._limits.gather(state, devices, measured, counts, peaks)
        checks.advance(state, devices, values, measured, taken)

        for place, tripped in stops.items():
            findings += self._case(devices[place], rows[taken[place] - 1, place]).review(tripped)
        (due,) = (state.count[devices] == state.due[devices]).nonzero()
        if len(due):
            findings += self._end_blocks(devices[due], rows[taken[due] - 1, due])
        if stops or len(due):
            self._changed.update(devices[(state.stage[devices] == WATCHING) != (stage == WATCHING)].tolist())
        return taken

    def _look_closer(self, devices: Ints, measured: Measured, room: Ints) -> tuple[Ints, Bools, dict[int, Bools]]:
        """How many rows each device takes, and which readings are calm.

        Last, by its place in the tile, each device that needs a review, with the checks that its last row tripped.
        """
        state, columns = self._state, self._checks.columns
        armed = state.armed.take(devices, axis=0)
        tripped = (measured.statistics > measured.limit) & armed
        calm = armed[:, columns.q] & ~_any_check(tripped)
        tripped[:, state.stage[devices] != WATCHING, columns.residual] = False
        taken, stopped = self._first_stops(devices, measured, _any_check(tripped), room)
        stopped |= (state.tripped[devices] > 0) & (state.count[devices] + taken == state.due[devices])
        return taken, calm, {place: tripped[taken[place] - 1, place] for place in np.flatnonzero(stopped).tolist()}

    def _first_stops(self, devices: Ints, measured: Measured, stop: Bools, room: Ints) -> tuple[Ints, Bools]:
        """How many rows each device takes, and whether a `stop` or a recovery ends them. Keeps the evidence so far."""
        state = self._state
        alarms = recovery.weigh(self._checks, state, devices, measured) if state.alarmed[devices].any() else None
        if alarms:
            row, alarm = np.nonzero(alarms.evidence >= recovery.PROOF)
            stop[row, alarms.place[alarm]] = True
        stop &= np.arange(len(stop))[:, None] < room
        stopped = np.asarray(stop.any(axis=0))
        taken = np.where(stopped, stop.argmax(axis=0) + 1, room)
        if alarms:
            reached = alarms.evidence[taken[alarms.place] - 1, np.arange(len(alarms.place))]
            state.evidence[devices[alarms.place], alarms.column] = reached
        return taken, stopped

    def _end_blocks(self, devices: Ints, rows: Ints) -> Iterator[Finding]:
        checks, state, baseline = self._checks, self._state, self._checks.baseline
        unready = np.count_nonzero(state.stage[devices] != WATCHING)
        if unready:
            # A guess that left most of a block outside even loose limits is made again.
            stage = state.stage[devices]
            guess = (stage == SETTLING) | ((stage == MEASURING) & (state.calm[devices] < BLOCK // 2))
            if guess.any():
                self._settle(devices[guess])
                devices, rows = devices[~guess], rows[~guess]
        if np.count_nonzero(deferred := self._limits.defer(state, devices)):
            devices, rows = devices[~deferred], rows[~deferred]
        if not len(devices):
            return

        self._limits.follow(state, devices)
        if unready and len(learned := devices[state.stage[devices] == MEASURING]):
            self._start_watching(learned)
        self._limits.set(state, devices)
        # An alarm that has stayed away is trusted again.
        at = index_of(devices)
        if np.count_nonzero((patience := state.patience[at]) > 1.0):
            state.patience[at] = np.where(state.raised[at], patience, np.maximum(patience / 2, 1))
        if not baseline.steady and np.count_nonzero(state.alarmed[devices]):
            late = overdue(checks, state, devices)
            for place in np.flatnonzero(late.any(axis=1)):
                yield from self._case(devices[place], rows[place]).give_up(late[place])
        yield from drift.advise(checks, state, devices, rows)

    def _settle(self, devices: Ints) -> None:
        learning.guess(self._checks, self._state, devices)
        self._state.begin_block(devices)
        for device in devices:
            self._case(device, -1).carry_on()
        self._limits.set(self._state, devices)

    def _start_watching(self, devices: Ints) -> None:
        state = self._state
        state.stage[devices] = WATCHING
        state.smooth[devices] = self._new.smooth
        if self._checks.baseline.fleet:
            # A fleet has no one centre, so a new device drifts from the one that it first learned.
            newcomers = devices[state.count[devices] < 3 * BLOCK]
            state.home[newcomers] = state.centre[newcomers]
        housed = devices[state.homeless[devices]]
        state.home[housed], state.homeless[housed] = state.centre[housed], False

    def _case(self, device: int | np.integer, row: int | np.integer) -> Case:
        return Case(self._checks, self._limits, self._state, int(device), int(row))


def _any_check(flags: Bools) -> Bools:
    """`any` along the last axis, quickly where none is set, as is usual."""
    return np.asarray(flags.any(axis=-1)) if np.count_nonzero(flags) else np.zeros(flags.shape[:-1], bool)
