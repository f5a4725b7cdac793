"""One device's active alarms: opening and closing them, and what follows for its checks."""

import numpy as np

from gateway.detect.adaptive.checks import Checks
from gateway.detect.adaptive.diagnosis import Fault
from gateway.detect.adaptive.state import RECENT, SETTLING, State
from gateway.detect.findings import Finding, Kind, Reason, Suspect
from gateway.records import Ints

_MOST_PATIENCE = 16


class Book:
    """An alarm lives in a column: that of its kind and its first channel. Findings are dated at `row`."""

    def __init__(self, checks: Checks, state: State, device: int, row: int) -> None:
        self._checks, self._state, self._device, self._row = checks, state, device, row
        self._columns = columns = checks.columns
        self._first: dict[Kind, int] = {
            "missing": columns.missing.start,
            "stuck": columns.stuck.start,
            "spike": columns.spike.start,
            "bias": columns.level.start,
            "noise": columns.noise.start,
            "process": columns.surprise,
        }

    def kind(self, column: int) -> Kind:
        start = column - column % self._columns.width
        return next(kind for kind, first in self._first.items() if first == start)

    def open(self, faults: list[Fault]) -> list[Finding]:
        state, device = self._state, self._device
        state.swamped[device] |= any(fault.kind == "process" and fault.size >= 1 for fault in faults)
        # A further spike, or more trouble in the process, belongs to the alarm that is already up.
        new = [fault for fault in faults if not state.raised[device, self._members(fault)[0]]]
        for fault in new:
            members, channel = self._members(fault), fault.channels[0]
            state.leader[device, members] = members[0]
            state.raised[device, members[0]] = state.count[device]
            if fault.kind in ("bias", "noise", "stuck"):
                state.origin[device, channel], state.size[device, channel] = fault.origin, fault.size
        self.arm()
        return [Finding(self._row, self._slot(int(self._members(f)[0])), f.kind, self._suspects(f)) for f in new]

    def join(self, fault: Fault, column: int) -> None:
        """Sets a fault's channels aside for as long as the alarm in `column` lasts."""
        self._state.leader[self._device, self._members(fault)] = column
        self.arm()

    def close(self, column: int, reason: Reason) -> Finding:
        state, device, kind = self._state, self._device, self.kind(column)
        members = np.flatnonzero(state.leader[device] == column)
        state.leader[device, members] = -1
        state.raised[device, column] = state.evidence[device, column] = 0
        state.patience[device, column] = min(2 * state.patience[device, column], _MOST_PATIENCE)
        if kind not in ("spike", "process"):
            # A later diagnosis must not find the fault again.
            older = (state.count[device] + np.arange(RECENT - 3)) % RECENT
            state.recent[device, older[:, None], members % self._columns.width] = np.nan
        self.arm()
        return Finding(self._row, self._slot(column), kind, ended=reason)

    def arm(self) -> None:
        """Works out which channels are aside and which checks can trip."""
        state, device, columns = self._state, self._device, self._columns
        covered = state.leader[device] >= 0
        aside = covered[columns.missing] | covered[columns.stuck] | covered[columns.level] | covered[columns.noise]
        armed = columns.watched(aside)
        armed[columns.missing] = ~covered[columns.missing]
        armed[columns.whole] = not covered[columns.surprise]
        state.swamped[device] &= covered[columns.surprise]
        if state.tripped[device] or state.swamped[device] or state.stage[device] == SETTLING:
            armed[columns.residual] = False
        state.aside[device], state.armed[device], state.alarmed[device] = aside, armed, covered.any()

    def _members(self, fault: Fault) -> Ints:
        channels = (0,) if fault.kind == "process" else fault.channels
        return np.array([self._first[fault.kind] + channel for channel in channels])

    def _slot(self, column: int) -> str:
        return f"{self.kind(column)}:{column % self._columns.width}"

    def _suspects(self, fault: Fault) -> tuple[Suspect, ...]:
        checks, state, device = self._checks, self._state, self._device
        row, channels = RECENT - 1 - fault.age, np.arange(self._columns.width)
        observed = state.history(device)[row]

        def expected(aside: tuple[int, ...], back: tuple[int, ...] = ()) -> list[float]:
            left_out = (state.aside[device] & ~np.isin(channels, back)) | np.isin(channels, aside) | np.isnan(observed)
            centred = np.nan_to_num(checks.standardise(observed) - state.centre[device])
            implied = centred - checks.relations.offsets(centred[None], left_out[None])[0] + state.centre[device]
            implied[fault.channels[0]] += fault.origin
            return list(checks.baseline.mean + checks.baseline.scale * implied)

        values = expected(fault.channels)
        for rival in fault.rivals:
            values[rival] = expected((rival,), back=fault.channels)[rival]
        return tuple(Suspect(c, float(observed[c]), float(values[c])) for c in fault.channels + fault.rivals)
