"""What happens to one device when a check trips, a fault ends, or an alarm has lasted too long."""

import numpy as np

from gateway.detect.adaptive import learning
from gateway.detect.adaptive.book import Book
from gateway.detect.adaptive.checks import Checks
from gateway.detect.adaptive.diagnosis import LOOKS, Diagnosis, Fault
from gateway.detect.adaptive.limits import Limits
from gateway.detect.adaptive.recovery import PROOF
from gateway.detect.adaptive.state import BLOCK, RECENT, SETTLING, STEP, State
from gateway.detect.findings import Finding, Kind, Reason
from gateway.records import Bools, Floats, Ints

_NEW_NORMAL = 1024  # readings in alarm after which a wandering device is rebaselined
_SEPARATE = 3  # channels that stick or vanish at one reading and still get an alarm each
_LEFT_OVER = 0.1  # of a bias


def overdue(checks: Checks, state: State, devices: Ints) -> Bools:
    """(devices, columns) the alarms that have lasted long enough to be the new normal."""
    raised = state.raised[devices]
    late: Bools = (raised > 0) & (state.count[devices, None] - raised >= _NEW_NORMAL)
    late[:, checks.columns.runs] = False  # a stuck or missing channel is never normal
    return late


class Case:
    """The device at the reading that it has just taken, which is `row` of the batch."""

    def __init__(self, checks: Checks, limits: Limits, state: State, device: int, row: int) -> None:
        self._checks, self._limits, self._state, self._device = checks, limits, state, device
        self._book, self._columns = Book(checks, state, device, row), checks.columns
        self._count, self._wanders = int(state.count[device]), not checks.baseline.steady

    def review(self, tripped: Bools) -> list[Finding]:
        """Acts on the checks (columns,) that this reading tripped, and on whatever else has come due."""
        state, device = self._state, self._device
        findings = [self._end(int(column), "recovered") for column in np.flatnonzero(state.evidence[device] >= PROOF)]
        if tripped[self._columns.runs].any():
            findings += self._begin(self._run_faults(tripped))
        elif state.tripped[device]:
            if self._count == state.due[device]:
                findings += self._examine()
        elif tripped.any():
            state.tripped[device], state.due[device] = self._count, self._count + LOOKS[0] - 1
        self._book.arm()
        return findings

    def give_up(self, columns: Bools) -> list[Finding]:
        """Takes the faults behind these alarms as the new normal."""
        state, device, findings = self._state, self._device, []
        for column in np.flatnonzero(columns).tolist():
            if self._book.kind(column) == "bias":
                members = np.flatnonzero(state.leader[device] == column) % self._columns.width
                shift = self._own_residuals(2 * STEP)[members]
                state.centre[device, members] += shift
                # So that an advisory takes over, however small the bias.
                state.leeway[device, members] = np.minimum(state.leeway[device, members], np.abs(shift) / 2 + 1e-9)
            else:
                self.relearn()
            findings.append(self._end(column, "rebaselined"))
        return findings

    def accept(self, channel: int) -> list[Finding]:
        """Takes the channel's recent behaviour as normal, as after a sensor is replaced."""
        checks, state, device = self._checks, self._state, self._device
        own = np.arange(self._columns.width) == channel
        heard = ~np.isnan(state.history(device)[:, channel])
        if heard.any():
            measured = checks.replay(state, device, state.aside[device] | own)
            state.centre[device, channel] += np.median(measured.static[heard, 0, channel][-RECENT // 2 :])
            state.seen[device] = RECENT // 2  # a rough centre, which the next block refines
        state.home[device, channel] = state.centre[device, channel]
        noisy = state.leader[device, self._columns.noise][channel] >= 0
        leaders = np.unique(state.leader[device, channel : self._columns.noise.stop : self._columns.width])
        findings = [self._end(int(column), "rebaselined") for column in leaders[leaders >= 0]]
        if (advised := int(state.drifted[device, channel])) >= 0:
            state.drifted[device, state.drifted[device] == advised] = -1  # the others get an advisory of their own
            findings.append(Finding(-1, f"drift:{advised}", "drift", ended="rebaselined"))
        state.tripped[device] = 0
        state.forget(device)
        state.begin_block(device)
        self.carry_on()
        if noisy:  # its noise is in the other channels' residuals as well
            self.relearn()
        self._limits.set(state, np.array([device]))
        return findings

    def relearn(self) -> None:
        self._state.stage[self._device] = SETTLING
        self._state.tripped[self._device] = 0
        self._state.begin_block(self._device)
        self.carry_on()

    def _run_faults(self, tripped: Bools) -> list[Fault]:
        state, device, columns = self._state, self._device, self._columns
        checks: dict[Kind, slice] = {"missing": columns.missing, "stuck": columns.stuck}
        faults = []
        for kind, check in checks.items():
            runs, channels = state.runs[device, check], np.flatnonzero(tripped[check])
            if not len(channels):
                continue
            run = int(runs[channels].min())
            # One that froze together with a channel already in alarm is the same fault.
            leaders = state.leader[device, : columns.noise.stop].reshape(-1, columns.width).max(axis=0)
            known = np.flatnonzero(state.aside[device] & (np.abs(runs - run) <= run // 4))
            if kind == "stuck" and len(known):
                self._book.join(Fault(kind, tuple(channels.tolist())), int(leaders[known[0]]))
                continue
            # When most of a device stops at once, its channels would reach their limits one by one.
            along = (2 * runs >= run) & ~tripped[check] & state.armed[device, check]
            if along.any() and 2 * (len(channels) + along.sum()) > columns.width:
                groups = [np.concatenate([channels, np.flatnonzero(along)])]
            else:
                groups = [channels] if len(channels) > _SEPARATE else list(channels[:, None])
            faults += [Fault(kind, tuple(group.tolist()), size=float(runs[group[0]] - 1)) for group in groups]
        return faults

    def _examine(self) -> list[Finding]:
        state, device = self._state, self._device
        diagnosis, opening = Diagnosis(self._checks, state, device), learning.opening(self._checks, state, device)
        stranger = opening is not None and opening.has_own_offsets()
        faults = None if stranger else diagnosis.faults()
        if stranger or (opening and faults and faults[0].kind == "process" and opening.was_never_normal()):
            self.relearn()
            return []
        if faults is None:
            age = self._count - state.tripped[device] + 1
            state.due[device] += min(look for look in LOOKS if look > age) - age
            return []
        biases = state.raised[device, self._columns.level]
        echoes = [fault for fault in faults if diagnosis.follows_from_aside(fault)]
        for fault in echoes:
            self._book.join(fault, self._columns.level.start + int(np.argmax(biases)))
        return self._begin([fault for fault in faults if fault not in echoes])

    def _begin(self, faults: list[Fault]) -> list[Finding]:
        checks, state, device = self._checks, self._state, self._device
        state.tripped[device] = 0
        # The climb towards the limit was part of the fault, and is not to be learned as normal.
        state.peak[device] = 0
        findings = self._book.open(faults)
        for fault in faults:
            if fault.kind == "spike":
                state.recent[device, (self._count - 1 - fault.age) % RECENT] = np.nan
        if any(fault.kind == "process" for fault in faults) or state.swamped[device]:
            self.carry_on(checks.averages(state, device))
        else:
            # The fault has been in the other channels' residuals as well; take it out of what they remember.
            measured = checks.replay(state, device, state.aside[device])
            self.carry_on(measured.averages[-1, 0])
            state.changes[device] = np.roll(measured.change[:, 0], self._count, axis=0)
        return findings

    def _end(self, column: int, reason: Reason) -> Finding:
        state, device, kind = self._state, self._device, self._book.kind(column)
        lasted = self._count - state.raised[device, column]
        if self._wanders and kind == "bias" and reason == "recovered":
            # The baseline could not follow this channel while it was aside.
            channel = column % self._columns.width
            most = _LEFT_OVER * abs(state.size[device, channel])
            state.centre[device, channel] += np.clip(self._own_residuals(STEP)[channel], -most, most)
        finding = self._book.close(column, reason)
        if self._wanders and reason == "recovered" and not state.alarmed[device]:
            self._limits.learn_from_alarm(state, device, column, int(lasted))
        state.lesson[device] *= state.alarmed[device]
        if kind != "spike":
            self.carry_on()
        return finding

    def carry_on(self, averages: Floats | None = None) -> None:
        """Goes on with the block, from these moving averages or else from neutral ones."""
        state, device = self._state, self._device
        self._checks.set_averages(state, device, averages)
        if not state.tripped[device]:
            length = RECENT if state.stage[device] == SETTLING else BLOCK
            state.due[device] = max(state.start[device] + length, self._count)
        self._book.arm()

    def _own_residuals(self, rows: int) -> Floats:
        measured = self._checks.replay(self._state, self._device, self._state.aside[self._device])
        middle: Floats = np.median(measured.static[-rows:, 0], axis=0)
        return middle
