"""Watches every device of one model, and turns the findings of its detection method into alarms in the log."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gateway.detect import wording
from gateway.detect.alarms import Alarm, AlarmLog, Channel, Event
from gateway.detect.findings import Band, Finding, Kind, Reason, Size, Statistic, Suspect
from gateway.detect.handover import Generation, Handover, at_rows
from gateway.detect.running import Gate
from gateway.detect.silence import Silence
from gateway.detect.unjudged import Unjudged
from gateway.records import Arrays, Bools, Floats, Ints, Readings, nest, part, rfc3339
from gateway.units import units_of

Condition = Literal["learning", "normal", "alarm", "degraded", "silent", "stopped"]
_SILENT = "silent"  # the slot of that alarm, which no method knows of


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
        self.methods = Handover(Generation("", Unjudged(0), None))
        self.forgotten: set[int] = set()  # until they report again
        self.channels: Sequence[str] = ()
        self._silence = Silence()
        self._names: Sequence[str] = ()
        self._index: dict[str, int] = {}  # of the devices that have been heard
        self._changed: set[int] = set()

    def hear(self, names: Sequence[str], device: Ints, time: Ints) -> None:
        """Notes that devices have just reported."""
        self._meet(names, int(device.max()) + 1)
        if self.forgotten and (back := self.forgotten.intersection(device.tolist())):
            self.forgotten -= back
            self._changed |= back
        self._silence.hear(device, time)

    def observe(self, readings: Readings, running: Bools, q: Floats | None = None) -> list[Change]:
        """Judges the `running` readings. Returns the alarms that they raise and clear, in order of row.

        `q` is each reading's Q, which events quote.
        """
        self._meet(readings.names, int(readings.device.max()) + 1)
        rows, changes = np.flatnonzero(running), []
        for finding in at_rows(self.methods.judge(readings.take(running)), rows) if len(rows) else []:
            device, time = int(readings.device[finding.row]), int(readings.time[finding.row])
            own_q = None if q is None else float(q[finding.row])
            changes += (self._clear if finding.ended else self._raise)(device, finding, time, own_q)
        return changes

    def tick(self, clock: float, now: int, alive: Iterable[str] = ()) -> list[Change]:
        """Raises and clears `silent` alarms. `clock` counts the seconds spent listening; `now` dates events.

        Call it about once a second, or after each chunk of a file with a clock that stands still. The devices that
        are known to be `alive` are not silent, however long they have sent nothing.
        """
        known = (self._index[name] for name in alive if name in self._index)
        fallen, back = self._silence.check(clock, [device for device in known if device not in self.forgotten])
        changes = []
        for device in back.tolist():
            changes += self._clear(device, Finding(-1, _SILENT, "silent", ended="recovered"), now)
        for device in fallen.tolist():
            text = wording.silent(self._names[device], self._silence.quiet_for(device, clock))
            changes += self._raise(device, Finding(-1, _SILENT, "silent"), now, None, text)
        if self.methods.earlier:
            alarmed = {device for device, kinds in self.troubled().items() if kinds != {"silent"}}
            changes += self._write_off(self.methods.hand_over(alarmed), now)  # the old method's advisories
        return changes

    def switch(self, ref: str, channels: Sequence[str], generation: Generation, gate: Gate, now: int) -> list[Change]:
        """Goes on with another model or other settings. Channels may change only while there was no real model."""
        gate.load(self.gate.dump())
        old, self.methods = self.methods, Handover(generation)
        self.ref, self.channels, self.gate = ref, channels, gate
        self._changed.update(self._index.values())
        if old.current.pca is None:
            return self.align(self.log, now)
        return self._write_off(self.methods.follow(old, len(self._index)), now)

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
        ended = self.methods.keeper(device).accept(device, channel)
        return [each for end in ended for each in self._clear(device, replace(end, row=-1, ended="rebaselined"), now)]

    def forget(self, device: int, now: int) -> list[Change]:
        """Stops expecting a device. Call right after `tick`."""
        self.forgotten.add(device)
        self._changed.add(device)
        self._silence.forget(device)
        self.methods.relearn(device)
        return self._write_off([device], now, keep=None)

    def strays(self, clock: float) -> list[int]:
        """Devices that were heard for a moment and never again, unless a sensor of theirs has an alarm."""
        return [device for device in self._silence.strays(clock).tolist() if self._kinds(device) <= {"silent"}]

    def keep(self, devices: Ints, names: Sequence[str]) -> None:
        """Drops all other devices, and numbers these anew, as `names` has them. Call right after `take_changed`."""
        for each in (self.methods, self.gate, self._silence):
            each.keep(devices)
        known = len([name for name in names if name in self._index])
        self._names, self.forgotten = names, set()
        self._index = {name: device for device, name in enumerate(names[:known])}

    def alarms(self, device: int) -> list[Event]:
        """The raises of the device's active alarms and advisories, oldest first."""
        return [alarm.raised for alarm in self._active(device)]

    def sizes(self, device: int) -> dict[str, Size]:
        """By the alarm's id, for those that have one."""
        by_slot = self.methods.keeper(device).sizes(device)
        return {alarm.raised.id: by_slot[alarm.slot] for alarm in self._active(device) if alarm.slot in by_slot}

    def band(self, readings: Readings) -> Band:
        """For the latest reading of each of some devices, or a mean of its last few. A stopped device has none."""
        band = self.methods.band(readings)
        stopped = [self.gate.stopped(device) for device in readings.device.tolist()]
        band.expected[stopped] = band.half_width[stopped] = np.nan
        return band

    def troubled(self) -> dict[int, set[Kind]]:
        """The kinds of each device's active alarms, advisories aside."""
        devices = (self._index[name] for name in self.log.active if name in self._index)
        return {device: kinds for device in devices if (kinds := self._kinds(device))}

    def condition(self, device: int) -> Condition:
        kinds = self._kinds(device)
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
        return {"forgotten": np.array(sorted(self.forgotten), np.int64)} | nest(
            methods=self.methods.dump(),
            gate=self.gate.dump(),
            silence=self._silence.dump(),
            alarms=self.log.dump(self._index),
        )

    def load(self, arrays: Arrays, names: Sequence[str]) -> None:
        """Returns to a dump made with the same model, settings and devices. The log is then one of its own."""
        self._index = {}
        self._meet(names, len(names))
        self.forgotten = set(arrays["forgotten"].tolist())
        self.methods.load(part(arrays, "methods"))
        self.gate.load(part(arrays, "gate"))
        self._silence.load(part(arrays, "silence"))
        log = AlarmLog()
        log.load(part(arrays, "alarms"))
        self.align(log, 0)

    def _meet(self, names: Sequence[str], devices: int) -> None:
        self._names = names
        for device in range(len(self._index), devices):
            self._index[names[device]] = device
            self._changed.add(device)

    def _align(self, device: int, now: int) -> list[Change]:
        columns, method = {name: at for at, name in enumerate(self.channels)}, self.methods.keeper(device)
        changes, watched = [], []
        for alarm in self._active(device):
            finding = _finding_of(alarm, columns)
            foreign = alarm.slot != _SILENT and not method.owns(alarm.slot)
            if device in self.forgotten or foreign or (alarm.raised.channels and not finding.suspects):
                changes.append(
                    self._end(-1, device, alarm, "rebaselined", self._evidence(now, None, finding.statistic))
                )
            else:
                watched.append(finding)
        self.log.move(self._names[device], [finding.slot for finding in watched])
        method.align(device, [finding for finding in watched if finding.slot != _SILENT])
        self._silence.align(device, any(finding.slot == _SILENT for finding in watched))
        return changes

    def _active(self, device: int) -> list[Alarm]:
        return self.log.of(self._names[device]) if device < len(self._names) else []

    def _kinds(self, device: int) -> set[Kind]:
        return {event.kind for event in self.alarms(device) if event.severity != "advisory"}

    def _write_off(self, devices: Iterable[int], now: int, keep: str | None = _SILENT) -> list[Change]:
        alarms = [(device, alarm) for device in devices for alarm in self._active(device) if alarm.slot != keep]
        return [self._end(-1, device, alarm, "rebaselined", self._evidence(now)) for device, alarm in alarms]

    def _raise(self, device: int, finding: Finding, time: int, q: float | None, text: str = "") -> list[Change]:
        name, units = self._names[device], units_of([self.channels[s.channel] for s in finding.suspects], self.units)
        channels = tuple(
            Channel(self.channels[suspect.channel], suspect.observed, suspect.expected, unit)
            for suspect, unit in zip(finding.suspects, units, strict=True)
        )
        event = Event(
            device=name,
            kind=finding.kind,
            severity="critical" if finding.worse else wording.SEVERITY[finding.kind],
            channels=channels,
            message=text or wording.raised(name, finding.kind, channels, finding.worse),
            **self._evidence(time, q, finding.statistic),
        )
        raised = self.log.raise_alarm(finding.slot, event, finding.worse)
        return [Change(finding.row, device, raised)] if raised else []

    def _clear(self, device: int, finding: Finding, time: int, q: float | None = None) -> list[Change]:
        """Ends the alarm in the finding's slot, if there is one, together with its escalations."""
        active = self._active(device)
        ending = [alarm for alarm in active if alarm.slot == finding.slot]
        ending += [alarm for alarm in active if ending and alarm.raised.escalates == ending[0].raised.id]
        evidence = self._evidence(time, q, finding.statistic)
        return [self._end(finding.row, device, alarm, finding.ended or "recovered", evidence) for alarm in ending]

    def _end(self, row: int, device: int, alarm: Alarm, reason: Reason, evidence: dict[str, Any]) -> Change:
        message = wording.cleared(alarm.raised, reason)
        event = replace(alarm.raised, state="cleared", reason=reason, message=message, **evidence)
        self.log.clear(alarm, event)
        return Change(row, device, event)

    def _evidence(self, time: int, q: float | None = None, statistic: Statistic | None = None) -> dict[str, Any]:
        """The fields of an event that describe the moment, and not the fault."""
        pca = self.methods.current.pca
        if statistic and not math.isfinite(statistic.value + statistic.limit + (statistic.seconds or 0)):
            statistic = None  # JSON cannot hold it
        q_limit = pca.q_limit if pca else None
        return {"time": rfc3339(time), "model": self.ref, "q": q, "q_limit": q_limit, "statistic": statistic}


def _finding_of(alarm: Alarm, columns: Mapping[str, int]) -> Finding:
    event = alarm.raised
    suspects = tuple(
        Suspect(columns[each.name], *(math.nan if value is None else value for value in (each.observed, each.expected)))
        for each in event.channels
        if each.name in columns
    )
    slot, (kind, _, number) = alarm.slot, alarm.slot.partition(":")
    # These alarms outlive a provisional model, and their slots number a channel, which the next model may move.
    if kind in ("stuck", "missing") and number and suspects and number not in [str(each.channel) for each in suspects]:
        slot = f"{kind}:{suspects[0].channel}"
    return Finding(-1, slot, event.kind, suspects, statistic=event.statistic, worse=alarm.worse)
