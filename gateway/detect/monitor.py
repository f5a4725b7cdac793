"""Watches every device of one model, and keeps their alarms in the log in step with what is found."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gateway.detect import events, wording
from gateway.detect.alarms import Alarm, AlarmLog, Event
from gateway.detect.events import Moment
from gateway.detect.findings import Finding, Kind, Reason, Size, Statistic
from gateway.detect.handover import Generation, Handover, at_rows
from gateway.detect.predicate import Predicate
from gateway.detect.rules import Breach, Rules
from gateway.detect.running import Gate
from gateway.detect.settings import Rule
from gateway.detect.silence import Silence
from gateway.detect.unjudged import Unjudged
from gateway.fields import measured_rows
from gateway.records import Arrays, Bools, Floats, Ints, Readings, nest, pack_texts, part, unpack_texts

Condition = Literal["learning", "normal", "alarm", "degraded", "silent", "stopped"]
_SILENT = "silent"  # the slot of that alarm
_MOST_GONE = 1000
BESIDE_THE_MODEL: set[Kind] = {"silent", "rule"}  # no method knows of these alarms, and no baseline can end them


@dataclass(frozen=True, slots=True)
class Change:
    row: int  # of the batch; -1 if no reading caused it
    device: int
    event: Event


class Monitor:
    """It starts with no model and a log of its own. `switch` gives it a model, and `align` the service's log."""

    def __init__(self, ref: str, units: Mapping[str, str]) -> None:
        self.ref, self.units = ref, units
        self.log = AlarmLog()
        self.gate = Gate(None, None, ())
        self.rules = Rules((), ())
        self.methods = Handover(Generation("", Unjudged(0), None))
        self.forgotten: set[int] = set()  # until they report again
        self._gone: list[str] = []  # the last names that `keep` has dropped; they learn a baseline if they return
        self.channels: Sequence[str] = ()
        self.clock = 0.0  # seconds spent listening, at the last `tick`
        self._silence = Silence()
        self._names: Sequence[str] = ()
        self._index: dict[str, int] = {}  # of the devices that have been heard
        self._changed: set[int] = set()

    def hear(self, device: Ints, time: Ints) -> None:
        """Notes that devices have just reported."""
        if self.forgotten and (back := self.forgotten.intersection(device.tolist())):
            self.forgotten -= back
            self._changed |= back
        self._silence.hear(device, time)

    def observe(self, readings: Readings, running: Bools, q: Floats | None = None, fresh: bool = True) -> list[Change]:
        """Judges the `running` readings, and tests the rules on all. Returns the changes in order of row.

        `q` is each reading's Q, which events quote. Readings that have waited for a model are not `fresh`: their
        devices were heard, and the rules tested, when they came.
        """
        self.meet(readings.names, int(readings.device.max()) + 1)
        if fresh and len(heard := readings.take(measured_rows(readings))):
            self.hear(heard.device, heard.time)
        rows, changes = np.flatnonzero(running), []
        breaches = self.rules.judge(readings, self.clock) if fresh else []
        findings = at_rows(self.methods.judge(readings.take(running)), rows) if len(rows) else []
        every: list[Breach | Finding] = [*breaches, *findings]
        for found in sorted(every, key=lambda each: each.row):
            device = int(readings.device[found.row])
            moment = self._moment(int(readings.time[found.row]), None if q is None else float(q[found.row]))
            if isinstance(found, Finding):
                changes += (self._clear if found.ended else self._raise)(device, found, moment)
            elif found.ended:
                changes += self._clear(device, Finding(found.row, found.check.slot, "rule"), moment)
            else:
                event = events.raised_by_rule(self._names[device], found, moment, self.units)
                changes += _changed(found.row, device, self.log.raise_alarm(found.check.slot, event))
        return changes

    def tick(self, clock: float, now: int, alive: Iterable[str] = ()) -> list[Change]:
        """Raises and clears `silent` alarms. `clock` counts the seconds spent listening; `now` dates events.

        Call it about once a second, or after each chunk of a file with a clock that stands still. The devices that
        are known to be `alive` are not silent, however long they have sent nothing.
        """
        known = (self._index[name] for name in alive if name in self._index)
        fallen, back = self._silence.check(clock, [device for device in known if device not in self.forgotten])
        changes, moment, self.clock = [], self._moment(now), clock
        for device in back.tolist():
            changes += self._clear(device, Finding(-1, _SILENT, "silent", ended="recovered"), moment)
        for device in fallen.tolist():
            text = wording.silent(self._names[device], self._silence.quiet_for(device, clock))
            changes += self._raise(device, Finding(-1, _SILENT, "silent"), moment, text)
        if self.methods.earlier:
            alarmed = {device for device, kinds in self.troubled().items() if kinds - BESIDE_THE_MODEL}
            changes += self._write_off(self.methods.hand_over(alarmed), now)  # the old method's advisories
        return changes

    def switch(self, ref: str, channels: Sequence[str], generation: Generation, gate: Gate, now: int) -> list[Change]:
        """Goes on with another model or other settings. An alarm stays unless its own channel has gone."""
        gate.load(self.gate.dump())
        old, self.methods = self.methods, Handover(generation)
        same_channels = list(channels) == list(self.channels)
        self.ref, self.gate = ref, gate
        self.set_channels(channels)
        self._changed.update(self._index.values())
        if old.current.pca is None:
            return self.align(self.log, now)
        changes = self._write_off(self.methods.follow(old, len(self._index)), now)
        if same_channels:
            return changes
        # A new sensor is watched at once. But only the old model can tell when a fault of the whole machine is over.
        whole = {device for device, kinds in self.troubled().items() if "process" in kinds}
        self.methods.take_at_once(device for device in self._index.values() if device not in whole)
        return changes + self.align(self.log, now)

    def set_channels(self, channels: Sequence[str]) -> None:
        """Those of the readings from now on. Only while there is no model can they change without a `switch`."""
        self.channels = channels
        self._bind_rules(self.rules.rules)

    def retune(self, ref: str, generation: Generation, gate: Gate) -> None:
        """Goes on with an equal model and other limits. What has been learned stays, so they apply at once."""
        generation.method.load(self.methods.current.method.dump())
        gate.load(self.gate.dump())
        self.ref, self.methods.current, self.gate = ref, generation, gate
        self._changed.update(self._index.values())

    def set_rules(self, rules: Sequence[Rule], now: int) -> list[Change]:
        """The alarms of a rule that has gone are cleared."""
        if list(rules) == self.rules.rules:
            return []
        self._bind_rules(rules)
        return self.align(self.log, now)

    def align(self, log: AlarmLog, now: int) -> list[Change]:
        """Takes `log` as the truth, and has the methods watch for the end of its active alarms and no others.

        An alarm whose end nothing could see is cleared: its device is forgotten, its channels are gone, or it is of
        another method than the device now has.
        """
        self.log = log
        return [change for device in self._index.values() for change in self._align(device, now)]

    def start_over(self, device: int) -> None:
        """Has the methods forget what they know of a device. Its alarms stay."""
        for generation in (*self.methods.earlier, self.methods.current):
            generation.method.start_over(device)
        self._align(device, 0)

    def rebaseline(self, device: int, channel: int | None, now: int) -> list[Change]:
        """Takes what the device, or one of its channels, does now as normal."""
        self._changed.add(device)
        if channel is None:
            self.methods.relearn(device)
            return self._write_off([device], now)
        own, name = self._channels_of(device), self.channels[channel]
        ended = self.methods.keeper(device).accept(device, own.index(name)) if name in own else []
        ends = [replace(end, row=-1, ended="rebaselined") for end in ended]
        return [change for end in ends for change in self._clear(device, end, self._moment(now))]

    def forget(self, device: int, now: int) -> list[Change]:
        """Stops expecting a device. Call right after `tick`."""
        self.forgotten.add(device)
        self._changed.add(device)
        self._silence.forget(device)
        self.methods.relearn(device)
        self.rules.align(device, ())
        return self._write_off([device], now, keep=set())

    def strays(self, clock: float) -> list[int]:
        """Devices that were heard for a moment and never again, unless a sensor of theirs has an alarm."""
        strays = self._silence.strays(clock).tolist()
        return [device for device in strays if _kinds(self._active(device)) <= {"silent"}]

    def keep(self, devices: Ints, names: Sequence[str]) -> None:
        """Drops all other devices, and numbers these anew, as `names` has them. Call right after `take_changed`."""
        for each in (self.methods, self.gate, self.rules, self._silence):
            each.keep(devices)
        self._gone = [*self._gone, *(self._names[device] for device in sorted(self.forgotten))][-_MOST_GONE:]
        known = len([name for name in names if name in self._index])
        self._names, self.forgotten = names, set()
        self._index = {name: device for device, name in enumerate(names[:known])}

    def predicates(self) -> list[Predicate]:
        """The running condition and those of the rules."""
        return list(filter(None, [self.gate.predicate, *(check.predicate for check in self.rules.checks.values())]))

    def alarms(self, device: int) -> list[Event]:
        """The raises of the device's active alarms and advisories, oldest first."""
        return [alarm.raised for alarm in self._active(device)]

    def sizes(self, device: int) -> dict[str, Size]:
        """By the alarm's id, for those that have one."""
        by_slot = self.methods.keeper(device).sizes(device)
        return {alarm.raised.id: by_slot[alarm.slot] for alarm in self._active(device) if alarm.slot in by_slot}

    def troubled(self) -> dict[int, set[Kind]]:
        """The kinds of each device's active alarms, advisories aside."""
        own = ((self._index[name], slots) for name, slots in self.log.active.items() if name in self._index)
        return {device: kinds for device, slots in own if (kinds := _kinds(slots.values()))}

    def condition(self, device: int) -> Condition:
        kinds = _kinds(self._active(device))
        if "silent" in kinds:
            return "silent"
        if kinds:
            return "degraded" if kinds == {"missing"} else "alarm"
        if self.gate.stopped(device):
            return "stopped"
        return "learning" if self.methods.keeper(device).learning(device) else "normal"

    def take_changed(self) -> set[int]:
        """The devices that are new, or whose condition or alarms may have changed, since the last call."""
        own = self.log.changed & self._index.keys()
        self.log.changed -= own
        changed, self._changed = self._changed | {self._index[name] for name in own}, set()
        return changed | self.methods.take_changed() | self.gate.take_changed()

    def dump(self) -> Arrays:
        """Call right after `tick`."""
        own: Arrays = {"forgotten": np.array(sorted(self.forgotten), np.int64), "gone": pack_texts(self._gone)}
        return own | nest(
            methods=self.methods.dump(),
            gate=self.gate.dump(),
            rules=self.rules.dump(),
            silence=self._silence.dump(),
            alarms=self.log.dump(self._index),
        )

    def load(self, arrays: Arrays, names: Sequence[str]) -> None:
        """Returns to a dump made with the same model, settings, rules and devices. The log is then one of its own."""
        self._index = {}
        self.meet(names, len(names))
        self.forgotten = set(arrays["forgotten"].tolist())
        self._gone = unpack_texts(arrays["gone"]) if "gone" in arrays else []
        self.methods.load(part(arrays, "methods"))
        self.gate.load(part(arrays, "gate"))
        self.rules.load(part(arrays, "rules"))
        self._silence.load(part(arrays, "silence"))
        log = AlarmLog()
        log.load(part(arrays, "alarms"))
        self.align(log, 0)

    def meet(self, names: Sequence[str], devices: int) -> None:
        """Takes the first `devices` of the names as its own."""
        self._names = names
        for device in range(len(self._index), devices):
            self._index[names[device]] = device
            self._changed.add(device)
            if names[device] in self._gone:
                self._gone.remove(names[device])
                self.methods.relearn(device)

    def _bind_rules(self, rules: Sequence[Rule]) -> None:
        old, self.rules = self.rules, Rules(rules, self.channels)
        self.rules.load(old.dump())

    def _align(self, device: int, now: int) -> list[Change]:
        name, method, changes = self._names[device], self.methods.keeper(device), []
        channels = [each if each in self.channels else "" for each in self._channels_of(device)]
        slots: dict[str, Finding | None] = {}  # of the alarms that stay, oldest first
        for alarm in self._active(device):
            if alarm.raised.kind in BESIDE_THE_MODEL:
                slot, finding = alarm.slot, None
                watched = slot == _SILENT or self.rules.covers(slot, name)
            else:
                finding = events.finding_of(alarm, channels)
                slot, watched = finding.slot if finding else "", finding is not None and method.owns(alarm.slot)
            if watched and device not in self.forgotten and slot not in slots:
                slots[slot] = finding
            else:
                changes.append(self._end(-1, device, alarm, "rebaselined", self._moment(now), alarm.raised.statistic))
        self.log.move(name, list(slots))
        method.align(device, [finding for finding in slots.values() if finding])
        self.rules.align(device, slots)
        self._silence.align(device, _SILENT in slots)
        return changes

    def _channels_of(self, device: int) -> Sequence[str]:
        """As the method that watches it numbers them."""
        return self.methods.generation(device).channels or self.channels

    def _active(self, device: int) -> list[Alarm]:
        return self.log.of(self._names[device]) if device < len(self._names) else []

    def _write_off(self, devices: Iterable[int], now: int, keep: set[Kind] = BESIDE_THE_MODEL) -> list[Change]:
        alarms = [(device, each) for device in devices for each in self._active(device) if each.raised.kind not in keep]
        return [self._end(-1, device, alarm, "rebaselined", self._moment(now)) for device, alarm in alarms]

    def _raise(self, device: int, finding: Finding, moment: Moment, text: str = "") -> list[Change]:
        channels = self._channels_of(device)
        event = events.raised_by_method(self._names[device], finding, moment, channels, self.units, text)
        return _changed(finding.row, device, self.log.raise_alarm(finding.slot, event, finding.worse))

    def _clear(self, device: int, finding: Finding, moment: Moment) -> list[Change]:
        """Ends the alarm in the finding's slot, if there is one, together with its escalations."""
        active, reason = self._active(device), finding.ended or "recovered"
        ending = [alarm for alarm in active if alarm.slot == finding.slot]
        ending += [alarm for alarm in active if ending and alarm.raised.escalates == ending[0].raised.id]
        return [self._end(finding.row, device, alarm, reason, moment, finding.statistic) for alarm in ending]

    def _end(
        self, row: int, device: int, alarm: Alarm, reason: Reason, moment: Moment, statistic: Statistic | None = None
    ) -> Change:
        gone = alarm.raised.kind != "process" and any(
            each.name not in self.channels for each in alarm.raised.channels[:1]
        )
        event = events.cleared(alarm.raised, reason, moment, statistic, watched=not (gone or device in self.forgotten))
        self.log.clear(alarm, event)
        return Change(row, device, event)

    def _moment(self, time: int, q: float | None = None) -> Moment:
        pca = self.methods.current.pca
        return Moment(time, self.ref, q, pca.q_limit if pca else None)


def _kinds(alarms: Iterable[Alarm]) -> set[Kind]:
    return {alarm.raised.kind for alarm in alarms if alarm.raised.severity != "advisory"}


def _changed(row: int, device: int, event: Event | None) -> list[Change]:
    return [Change(row, device, event)] if event else []
