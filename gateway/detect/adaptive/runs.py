"""Missing and stuck channels, from the length of each run of absent or repeated values.

Runs are measured in time, counted in the periods of the training rows, and no reading adds more than one. A run is a
fault when it is much longer than any healthy one. Zero and the ends of a channel's range are where a machine rests or
a valve saturates, so repeats of those are left to the other checks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.tiles import PerDevice, blank
from gateway.detect.findings import Finding, Kind, Reason, Statistic, Suspect
from gateway.records import Bools, DeviceGroups, Floats, Ints

_KINDS: tuple[Kind, ...] = ("missing", "stuck")  # a run's column is its kind's place times the width, plus its channel
_ONE = 1024  # a period, in the whole numbers that runs are counted in
_SPARE = 7  # readings beyond twice the longest healthy run, before an alarm; as many good ones clear it
_FEW = 3  # channels; more that stop together share an alarm
STILL = 8  # a channel that kept one value for this part of its history is a setting, and is never stuck


@dataclass(frozen=True)
class Habits:
    """What training showed."""

    spacing: float | None  # seconds between its rows; None to count readings
    rows: int
    longest: Floats  # (2 * channels,) healthy runs, in periods; infinite for a channel that is not checked
    rest: Floats  # (2, channels) the lowest and highest values


class Runs(PerDevice):
    def __init__(self, habits: Habits) -> None:
        self._width = width = habits.rest.shape[1]
        self.seen: Ints = blank(fill=habits.rows, kind=np.int64)  # readings
        self.last: Floats = blank(width, fill=np.nan, kind=np.float64)  # each channel's last value that was present
        self.run: Ints = blank(2 * width, kind=np.int64)
        self.longest: Floats = blank(2 * width, fill=habits.longest * _ONE, kind=np.float64)
        self.leader: Ints = blank(2 * width, fill=-1, kind=np.int16)  # the column whose alarm covers this one
        self.good: Ints = blank(2 * width, kind=np.int16)  # readings in a row since that alarm's fault was seen
        super().__init__()
        self._habits = habits

    def check(
        self, groups: DeviceGroups, values: Floats, held: Bools | None, interval: Floats
    ) -> tuple[list[Finding], Bools | None]:
        """For sorted readings: the findings, and which values repeat for too long to be believed."""
        device, width, first = groups.device, self._width, np.flatnonzero(groups.first)
        devices, counts = device[first], np.flatnonzero(groups.last) + 1 - first
        before = self.run[devices]
        run = self.lengths(groups, values, held, interval)
        self.seen[devices] += counts
        alarmed = self.leader[devices] >= 0
        if run is None and not (alarmed.any() or before.any()):
            return [], None
        run = np.zeros((len(device), 2 * width), np.int64) if run is None else run
        # Nearly always, a run is unusual if and only if it has an alarm, and there is nothing to decide.
        unusual = run > self.longest[device]
        open_question = (unusual != alarmed.repeat(counts, axis=0)).any(axis=1)
        open_question[first] |= (((before > self.longest[devices]) != alarmed) | (self.good[devices] > 0)).any(axis=1)
        findings: list[Finding] = []
        for at in np.flatnonzero(np.logical_or.reduceat(open_question, first)).tolist():
            each, start, end = int(devices[at]), int(first[at]), int(first[at] + counts[at])
            busy = True
            for row, asked in enumerate(np.logical_or.reduce(unusual[start:end], axis=1).tolist(), start):
                if busy or asked:
                    seen, earlier = int(self.seen[each]) + row - end + 1, run[row - 1] if row > start else before[at]
                    findings += self._decide(each, int(groups.order[row]), values[row], earlier, run[row], seen)
                    unusual[row] = run[row] > self.longest[each]
                    busy = asked or bool(self.leader[each].max() >= 0)
        return findings, unusual[:, width:] & (run[:, width:] > 0)

    def lengths(self, groups: DeviceGroups, values: Floats, held: Bools | None, interval: Floats) -> Ints | None:
        """(readings, 2 * channels) the runs up to each sorted reading, or None if there is none."""
        absent, latest, place = np.isnan(values), values, np.arange(len(values))[:, None]
        if absent.any():
            latest = np.where(absent, self.last[groups.device], values)
            latest = np.take_along_axis(latest, np.maximum.accumulate(place * (~absent | groups.first[:, None])), 0)
        repeated = values == groups.previous(latest, self.last)
        groups.carry(latest, self.last)
        if not (absent.any() or repeated.any()):
            self.run[groups.device[groups.last]] = 0
            return None
        repeated &= (values != 0) & (values != self._habits.rest[0]) & (values != self._habits.rest[1])
        # A missing or held value was not measured again, so it neither lengthens a run of repeats nor ends one.
        longer = np.hstack([absent, repeated if held is None else repeated & ~held])
        goes_on = np.hstack([absent, repeated | absent])
        columns = np.flatnonzero(goes_on.any(axis=0))
        spacing = self._habits.spacing
        weight = np.ceil(_ONE * np.minimum(interval / spacing, 1)).astype(np.int64)[:, None] if spacing else _ONE
        steps, goes_on = longer[:, columns] * weight, goes_on[:, columns]
        steps[groups.first] += self.run[groups.device[groups.first]][:, columns] * goes_on[groups.first]
        total, run = steps.cumsum(axis=0), np.zeros(longer.shape, np.int64)
        run[:, columns] = total - np.maximum.accumulate((total - steps) * (~goes_on | groups.first[:, None]))
        groups.carry(run, self.run)
        return run

    def faulty(self, device: int) -> list[int]:
        return [column % self._width for column in np.flatnonzero(self.leader[device] >= 0).tolist()]

    def accept(self, device: int, channel: int) -> list[Finding]:
        columns = [channel, self._width + channel]
        self.longest[device, columns] = np.maximum(self.longest[device, columns], self.run[device, columns])
        return [self._close(device, leader, -1, "rebaselined") for leader in {*self.leader[device, columns]} - {-1}]

    def align(self, device: int, active: Sequence[Finding]) -> None:
        leaders = np.full(2 * self._width, -1)
        for alarm in active:
            if alarm.kind in _KINDS:
                start = _KINDS.index(alarm.kind) * self._width
                leader = start + int(alarm.slot.partition(":")[2])
                leaders[[leader, *(start + suspect.channel for suspect in alarm.suspects)]] = leader
        adopted = (leaders >= 0) & (self.leader[device] < 0)
        self.run[device, adopted] = np.minimum(self._limit(device, self.seen[device]), 2.0**50)[adopted]
        self.leader[device] = leaders
        for suspect in (suspect for alarm in active if alarm.kind == "stuck" for suspect in alarm.suspects):
            if np.isnan(self.last[device, suspect.channel]):
                self.last[device, suspect.channel] = suspect.observed

    def _limit(self, device: int, seen: int) -> Floats:
        # The longest run so far says little after few readings.
        limit: Floats = (2 + tuning.CAUTION * tuning.WINDOW / max(seen, 1)) * self.longest[device] + _SPARE * _ONE
        return limit

    def _decide(self, device: int, row: int, values: Floats, before: Ints, run: Ints, seen: int) -> list[Finding]:
        longest, leader, good, width = self.longest[device], self.leader[device], self.good[device], self._width
        limit, findings = self._limit(device, seen), []
        # A run that ended by itself near its limit was healthy. One far beyond it was a fault, and teaches nothing.
        ended = (run < before) & ((leader < 0) | (before < 2 * limit))
        np.maximum(longest, before * ended, out=longest)
        if leader.max() >= 0:
            good[:] = np.where((run <= longest) & (leader >= 0), np.minimum(good + 1, _SPARE), 0)
            for column in sorted(set(leader[good == _SPARE].tolist())):
                if good[leader == column].min() == _SPARE:
                    findings.append(self._close(device, column, row, "recovered"))
        over = (run >= limit) & (leader < 0)
        # A channel that is still for so much of its history is a setting, unless most of the device has stopped too.
        if 2 * ((run > longest)[width:].sum()) <= width:
            setting = over[width:] & (STILL * longest[width:] + run[width:] >= seen * _ONE / 2)
            over[width:][setting], longest[width:][setting] = False, np.inf
        for column in np.flatnonzero(over).tolist():
            if leader[column] < 0:
                kind, own = column // width, np.arange(2 * width) // width == column // width
                # Channels that stop together begin their runs together, or earlier by chance.
                members = np.flatnonzero(own & (leader < 0) & (run >= run[column]) & np.isfinite(longest))
                members = members if len(members) > min(_FEW, width / 2) else np.array([column])
                leader[members] = column
                channels = sorted((members % width).tolist(), key=lambda channel: channel != column % width)
                suspects = tuple(Suspect(channel, float(values[channel]), np.nan) for channel in channels)
                unit = (self._habits.spacing or 1) / _ONE
                name = "run in seconds" if self._habits.spacing else "run in readings"
                statistic = Statistic(name, float(run[column] * unit), float(limit[column] * unit))
                findings.append(Finding(row, self._slot(column), _KINDS[kind], suspects, statistic=statistic))
        return findings

    def _close(self, device: int, column: int, row: int, reason: Reason) -> Finding:
        members = self.leader[device] == column
        self.leader[device, members], self.good[device, members] = -1, 0
        return Finding(row, self._slot(column), _KINDS[column // self._width], ended=reason)

    def _slot(self, column: int) -> str:
        return f"{_KINDS[column // self._width]}:{column % self._width}"


def longest_runs(run: Ints | None, held: Bools | None, width: int) -> Floats:
    """`Habits.longest`, from the runs of the training rows."""
    if run is None:
        run = np.zeros((1 if held is None else len(held), 2 * width), np.int64)
    ends = [each[each > np.roll(each, -1)] for each in run.T[:width]]  # by channel, which spares memory
    # One dropout is a fault, not a habit; a channel that reports seldom has many.
    rank = min(_FEW + 2, len(run))
    missing = np.array([np.sort(each)[-rank] / _ONE if len(each) >= rank else 0.0 for each in ends])
    if held is not None:  # a slow channel has no value to hold until it first reports
        missing = np.maximum(missing, held.sum(axis=0) / np.maximum((~held).sum(axis=0), 1))
    stuck = run[:, width:].max(axis=0) / _ONE
    return np.concatenate([missing, np.where(STILL * stuck < len(run), stuck, np.inf)])
