"""Each device's active alarms: from a chart that trips to its alarm, and from there to the alarm's end."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import TypeAdapter

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.arming import arming
from gateway.detect.adaptive.audit import Audit
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.blocks import Blocks
from gateway.detect.adaptive.charts import CHARTS, LEVEL, NOISE, NOVELTY, OUTSIDE, QUICK, WHOLE, Charts, Measured
from gateway.detect.adaptive.corrections import Corrections
from gateway.detect.adaptive.evidence import adopted, escalation, followed, raising, standing
from gateway.detect.adaptive.expectation import Expectation
from gateway.detect.adaptive.isolation import EXAMINED, Diagnosis, Examination, Replays, usual_replays
from gateway.detect.adaptive.learning import Learner
from gateway.detect.adaptive.limits import REVIEW, Limits
from gateway.detect.adaptive.mixture import Expected
from gateway.detect.adaptive.states import ADVISORIES, SUPERVISED, Standing, Trip, Verdict
from gateway.detect.adaptive.tiles import PerDevice, Singles, blank
from gateway.detect.findings import Finding, Kind, Reason, Size
from gateway.records import Arrays, Bools, Floats, Ints

_Saved = TypeAdapter(tuple[dict[int, list[Standing]], dict[int, Trip]])
Verdicts = list[tuple[Standing, Verdict]]


class Supervisor(PerDevice):
    def __init__(
        self,
        baseline: Baseline,
        expectation: Expectation,
        corrections: Corrections,
        charts: Charts,
        limits: Limits,
        learning: Learner,
        audit: Audit,
        accept_after: float | None,
    ) -> None:
        width = len(baseline.mean)
        self.aside: Bools = blank(width, kind=bool)  # faulty, so left out of what predicts the others
        self.armed: Bools = blank(CHARTS, width, fill=True, kind=bool)  # the charts that can trip
        self.healthy: Bools = blank(CHARTS, width, fill=True, kind=bool)  # those whose peaks may be learned
        self.due: Ints = blank(kind=np.int64)  # the count of blocks at which a trip is examined; 0 without one
        self.tripping: Floats = blank(width, kind=np.float64)  # the values of the block that tripped
        self.cleared: Ints = blank(width, 2, kind=np.int64)  # the count when a channel last recovered, and that age
        self.new: Bools = blank(fill=baseline.unlike, kind=bool)  # its offsets are still to be measured
        self._active: dict[int, list[Standing]] = {}
        self._trips: dict[int, Trip] = {}
        super().__init__()
        self._baseline, self._expectation, self._charts, self._limits = baseline, expectation, charts, limits
        self._corrections, self._learning, self._audit = corrections, learning, audit
        self._accept_after, self._channels = accept_after or math.inf, np.arange(width)
        self._most_aside = min(tuning.MOST_FAULTY, width // 2)  # the rest must be enough to tell when those recover
        self.changed: set[int] = set()
        self._replays: dict[int, Replays] = {}  # from `prepare` to `attend`

    def learning(self, device: int) -> bool:
        return self._has(device, "novel") or bool(self.new[device] or self._learning.trial[device].all())

    def busy(self, devices: Ints) -> Bools:
        """Which devices are attended to at the end of every window."""
        busy: Bools = self._learning.busy[devices] | (self._audit.failed[devices] > 0)
        return busy

    def sizes(self, device: int) -> dict[str, Size]:
        sizes = {}
        for alarm in self._active.get(device, ()):
            if alarm.kind == "bias":
                scale, rate = float(self._baseline.scale[alarm.channels[0]]), alarm.trend.per_day()
                sizes[alarm.slot] = sizes[alarm.worse_slot] = Size(alarm.size * scale, rate and rate * scale)
        return sizes

    def greet(self, devices: Ints) -> None:
        for device in devices[self.new[devices]].tolist():
            self._measure_offsets(device)

    def meet_sister(self, device: int) -> None:
        """After the first window of a device that the model was not fitted on. A large difference is still a fault."""
        if not self._learning.trial[device].any():
            self._measure_offsets(device)
            self._expectation.wary[device] = True

    def follow(
        self, devices: Ints, tile: Blocks, expected: Expected, measured: Measured, taken: Ints
    ) -> dict[int, Verdicts]:
        """Steps the active alarms through a tile. Where one changes, `taken` is cut short and the change returned."""
        verdicts: dict[int, Verdicts] = {}
        lag = 2 * float(self._baseline.lags[-1])
        for place, device in enumerate(devices.tolist() if self._active else ()):
            if not (alarms := self._active.get(device)):
                continue
            own, alike = (slice(int(taken[place])), place), self._expectation.mixture(device).alike
            courses = [
                (alarm, followed(alarm, expected, measured)[own].tolist(), self._accepted_after(device, alarm))
                for alarm in alarms
            ]
            blocks = zip(expected.mode[own].tolist(), tile.seconds[own].tolist(), tile.gap[own].tolist(), strict=True)
            for at, (mode, seconds, gap) in enumerate(blocks):
                for alarm, values, longest in courses:
                    alarm.watched += min(seconds, self._baseline.pace.step) if gap else seconds
                    verdict = alarm.step(values[at], mode, alike[mode], seconds, lag)
                    if verdict := verdict or ("accepted" if alarm.watched >= longest else None):
                        verdicts.setdefault(place, []).append((alarm, verdict))
                    if alarm.take_news():
                        self.changed.add(device)
                if place in verdicts:
                    taken[place] = at + 1
                    break
        return verdicts

    def prepare(self, devices: Ints) -> None:
        """Before `attend`, for devices whose alarms have not changed."""
        due = devices[self._expectation.count[devices] == self.due[devices]]
        self._replays = usual_replays(self._expectation, due, self.aside[due]) if len(due) else {}

    def attend(self, device: int, verdicts: Verdicts, statistics: Singles, values: Floats) -> list[Finding]:
        """Does what is due after a device's last block, given its charts and values. The findings have no row yet."""
        count, replays = int(self._expectation.count[device]), self._replays.pop(device, {})
        findings = [each for alarm, verdict in verdicts for each in self._change(device, alarm, verdict, values)]
        if not findings:
            findings += self._note_trips(device, statistics, values)
        if count == self.due[device]:
            findings += self._examine(device, values, replays)
        if count % tuning.WINDOW == 0:
            findings += self._end_window(device, values)
        self._arm(device)
        return findings

    def relearn(self, device: int) -> None:
        alarms, offsets = list(self._active.get(device, ())), not self._has(device, "process")
        self.new[device] = False
        for alarm in alarms:
            self._close(device, alarm, "rebaselined")
        self._take_as_normal(device, self._channels >= 0, offsets, alarms)

    def accept(self, device: int, channel: int) -> list[Finding]:
        alarms = [each for each in self._active.get(device, ()) if each.kind not in ("process", "novel")]
        alarms = [each for each in alarms if channel in each.channels]
        ends = [end for each in alarms for end in self._close(device, each, "rebaselined")]
        self._take_as_normal(device, self._channels == channel, True, alarms)
        return ends

    def align(self, device: int, active: Sequence[Finding]) -> None:
        known, slots = {alarm.slot: alarm for alarm in self._active.pop(device, ())}, {each.slot for each in active}
        limits = self._limits.values[device]
        for each in active:
            if each.kind in SUPERVISED and not each.worse:
                alarm = known.get(each.slot) or adopted(self._baseline, each, self._charts, device, limits)
                alarm.worse = alarm.worse_slot in slots
                self._active.setdefault(device, []).append(alarm)
        self._arm(device)

    def take_offsets(self, offsets: Floats) -> None:
        """For the first devices, in place of measuring them."""
        self._expectation.offsets[: len(offsets)], self.new[: len(offsets)] = offsets[:, None], False

    def keep(self, devices: Ints) -> None:
        super().keep(devices)
        self.changed = {new for new, old in enumerate(devices.tolist()) if old in self.changed}

    def dump(self) -> Arrays:
        saved = dict(sorted(self._active.items())), dict(sorted(self._trips.items()))
        return super().dump() | {"active": np.frombuffer(_Saved.dump_json(saved), np.uint8)}

    def load(self, arrays: Arrays) -> None:
        super().load(arrays)
        self._active, self._trips = _Saved.validate_json(arrays["active"].tobytes())

    def _has(self, device: int, kind: Kind) -> bool:
        return any(alarm.kind == kind for alarm in self._active.get(device, ()))

    def _accepted_after(self, device: int, alarm: Standing) -> float:
        """Seconds. After a short history, a change of the whole machine is most likely a mode that it missed.

        An alarm with no trip was raised by an earlier model, whose history may have been long.
        """
        if alarm.kind == "process" and alarm.trip and self._limits.younger(device, tuning.NEW_MODE[0]):
            return min(self._accept_after, tuning.NEW_MODE[1])
        return math.inf if alarm.kind in ADVISORIES else self._accept_after

    def _change(self, device: int, alarm: Standing, verdict: Verdict, values: Floats) -> list[Finding]:
        if verdict == "worse":
            alarm.worse = True
            return [escalation(self._baseline, alarm, values)]
        findings = self._close(device, alarm, "recovered" if verdict == "recovered" else "rebaselined")
        if alarm.kind in ("drift", "novel"):
            return findings
        if alarm.trip:
            self._limits.widen(device, alarm.trip)
        own = (self._channels == alarm.channels[0]) | (alarm.kind == "process")
        if verdict == "accepted":
            self._take_as_normal(device, own, alarm.kind == "bias", [alarm])
        elif alarm.kind != "spike":
            self._expectation.repair(device, own & self.aside[device])
            self._charts.restart(device, own | np.isin(self._channels, alarm.channels))
            self._charts.restart(device, self._channels >= 0, LEVEL)  # they are predicted from that sensor again
            self._charts.averages[device, *NOVELTY] = 1
            self.cleared[device, own] = self._expectation.count[device], alarm.blocks
        return findings

    def _note_trips(self, device: int, statistics: Singles, values: Floats) -> Iterator[Finding]:
        """An advisory is raised at once. Of the other charts, the one furthest over its limit is examined."""
        limits = self._limits.values[device]
        over = np.where((np.abs(statistics) > limits) & self.armed[device], np.abs(statistics) / limits, 0)

        def trip(chart: int, channel: int) -> Trip:
            return Trip(chart, channel, float(statistics[chart, channel]), float(limits[chart, channel]))

        if over[NOVELTY]:
            yield from self._open(device, Diagnosis("novel", [], [], []), trip(*NOVELTY), values)
        for channel in np.flatnonzero(over[OUTSIDE]).tolist():
            edge = self._baseline.spreads.span[int(statistics[OUTSIDE, channel] > 0), channel]
            found = Diagnosis("drift", [channel], [float(self._expectation.before[device, 0, channel])], [float(edge)])
            yield from self._open(device, found, trip(OUTSIDE, channel), values)
        over[NOVELTY] = over[OUTSIDE] = 0
        if over.any():
            self._trips[device] = trip(*divmod(int(over.argmax()), over.shape[1]))
            # What trips a quick chart may be a spike, or the start of anything. A slow one has seen enough already.
            wait = EXAMINED - 1 if over[0].any() or over[WHOLE:].any() else 0
            self.due[device], self.tripping[device] = self._expectation.count[device] + wait, values

    def _examine(self, device: int, values: Floats, replays: Replays) -> Iterator[Finding]:
        trip, self.due[device] = self._trips.pop(device), 0
        examination = self._examination(device, trip, replays)
        if examination.unlike():
            self._measure_offsets(device)
            return
        if self._limits.younger(device, tuning.NEW_MODE[0]) and examination.gradual():
            self._limits.widen(device, trip)  # hours of history cannot say where a wandering residual should stay
            return
        found = examination.diagnoses()
        if self.aside[device].sum() + sum(each.kind in ("bias", "noise") for each in found) > self._most_aside:
            found = [examination.process()] if examination.suspects else found[:1]
        for each in found:
            yield from self._open(device, each, trip, self.tripping[device] if each.kind == "spike" else values)
            if each.kind != "process":  # the other channels' charts have felt it too
                for charts in (slice(QUICK), slice(NOISE, OUTSIDE)) if each.kind == "spike" else (slice(OUTSIDE),):
                    self._charts.restart(device, self._channels >= 0, charts)
            if each.kind == "spike":
                self._expectation.repair(device, self._channels == each.channels[0])

    def _examination(self, device: int, trip: Trip, replays: Replays) -> Examination:
        limits = self._limits.values[device]
        return Examination(self._expectation, self._charts, limits, device, self.aside[device], trip, replays)

    def _end_window(self, device: int, values: Floats) -> Iterator[Finding]:
        trusted, on_trial = not (self._has(device, "process") or self.due[device]), self._learning.trial[device].any()
        blind = self._charts.averages[device, *NOVELTY] > tuning.BLIND
        routine = self._expectation.adapted[device] and self._expectation.count[device] % REVIEW == 0
        if not trusted or on_trial:
            self._audit.failed[device] = 0
        elif routine or blind or self._audit.failed[device]:
            yield from self._open_together(device, self._audit.check(device, self.aside[device]), values)
        self._learning.end_window(device, self.aside[device], trusted)
        if on_trial:
            self.changed.add(device)

    def _open_together(self, device: int, trips: list[Trip], values: Floats) -> Iterator[Finding]:
        """For channels that have failed the audit. What the device has learned would hide them, so it is dropped."""
        if not trips:
            return
        self._expectation.unlearn(device)
        modes = self._expectation.mixture(device).modes
        for alarm in self._active.get(device, ()):
            alarm.shown = {mode: blocks for mode, blocks in alarm.shown.items() if mode < modes}
        found = self._examination(device, trips[0], {}).together([trip.channel for trip in trips])
        for each, trip in zip(found, trips, strict=True):
            yield from self._open(device, each, trip, values)
        self._charts.restart(device, self._channels >= 0)
        self._charts.averages[device, *NOVELTY] = 1

    def _measure_offsets(self, device: int) -> None:
        """Of a new device. It may have come with alarms, whose faults must not be taken for offsets."""
        self.new[device] = False
        if not self._has(device, "process"):
            self._take_as_normal(device, ~self.aside[device], offsets=True)

    def _take_as_normal(self, device: int, channels: Bools, offsets: bool, alarms: Sequence[Standing] = ()) -> None:
        """Channels that are known to be off, by the accepted `alarms` or by an audit, are corrected one by one."""
        biases = {each.channels[0]: abs(each.size) + abs(each.origin) for each in alarms if each.kind == "bias"}
        if not offsets:
            biases |= {trip.channel: abs(trip.value) for trip in self._audit.departures(device, self.aside[device])}
        self._learning.take_as_normal(device, channels, offsets, biases)
        self._trips.pop(device, None)
        self.due[device] = 0
        self.changed.add(device)
        self._arm(device)

    def _open(self, device: int, found: Diagnosis, trip: Trip, values: Floats) -> Iterator[Finding]:
        alarm = standing(found, self._charts, device, self._limits.values[device])
        alarm.trip, alarm.shown = trip, found.shown or {int(self._expectation.mode[device]): 1}
        # A fault that comes straight back had not gone, and is waited for twice as patiently.
        (when, age), (least, part, most) = self.cleared[device, alarm.channels[0]].tolist(), tuning.PATIENCE
        if age and self._expectation.count[device] - when < most:
            alarm.blocks = max(alarm.blocks, 2 * min(max(age, least * part), most * part))
        if all(each.slot != alarm.slot for each in self._active.get(device, ())):
            self._active.setdefault(device, []).append(alarm)
            if found.kind not in ADVISORIES:
                self._limits.distrust(device)
            corrected = self._corrections.channels[device]
            yield raising(self._baseline, self._charts, alarm.slot, found, trip, values, corrected)

    def _close(self, device: int, alarm: Standing, reason: Reason) -> list[Finding]:
        if reason == "rebaselined" and alarm.kind == "noise":
            change = self._charts.accept_noise(device, alarm.channels[0])
            self._expectation.add_noise(device, alarm.channels[0], change**2 / 2)
        self._active[device].remove(alarm)
        if not self._active[device]:
            del self._active[device]
        return [Finding(-1, slot, alarm.kind, ended=reason) for slot in [alarm.slot] + [alarm.worse_slot] * alarm.worse]

    def _arm(self, device: int) -> None:
        trip = self._trips[device] if self.due[device] else None
        self.armed[device], self.healthy[device], self.aside[device] = arming(
            self._active.get(device, ()), self._learning.trial[device] > 0, trip, self._most_aside
        )
