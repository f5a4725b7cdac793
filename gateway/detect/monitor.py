"""Watches every device of one model, and turns findings into alarm events."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gateway.detect import wording
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.method import Adaptive
from gateway.detect.alarms import Channel, Event, Ledger
from gateway.detect.findings import Finding, Kind, Method, Reason
from gateway.detect.running import Gate
from gateway.detect.settings import DetectionSettings
from gateway.detect.silence import Silence
from gateway.detect.succession import Generation, Succession, at_rows
from gateway.detect.textbook import Textbook
from gateway.pca.projection import Pca
from gateway.records import Arrays, Bools, Ints, Readings, nest, part, rfc3339
from gateway.units import units_of

Condition = Literal["learning", "normal", "alarm", "degraded", "silent", "stopped"]
_SILENT = "silent"  # its slot in the ledger


@dataclass(frozen=True, slots=True)
class Change:
    row: int  # of the batch; -1 if no reading caused it
    device: int
    event: Event


def method_for(ref: str, pca: Pca, baseline: Mapping[str, object] | None, settings: DetectionSettings) -> Method:
    if settings.method == "textbook":
        return Textbook(pca, theoretical=settings.limits == "jackson-mudholkar")
    return Adaptive(Baseline.parse(baseline, len(pca.mean), ref), pca, settings.sensitivity)


class Monitor:
    def __init__(
        self, ref: str, channels: Sequence[str], generation: Generation, gate: Gate, units: Mapping[str, str]
    ) -> None:
        self._units = units_of(channels, units)
        self.ref, self._channels, self.gate = ref, channels, gate
        self.methods = Succession(generation)
        self._silence = Silence()
        self._ledger = Ledger()
        self._names: Sequence[str] = ()
        self._changed: set[int] = set()
        self._known = 0
        self.forgotten: set[int] = set()  # until they report again

    def hear(self, names: Sequence[str], device: Ints, time: Ints) -> None:
        """Notes that devices have reported. `observe` does this too."""
        self._names = names
        newest = int(device.max()) + 1
        if newest > self._known:
            self._changed.update(range(self._known, newest))
            self._known = newest
        if self.forgotten and (back := self.forgotten.intersection(device.tolist())):
            self.forgotten -= back
            self._changed |= back
        self._silence.hear(device, time)

    def observe(self, readings: Readings, running: Bools | None) -> list[Change]:
        """The alarms that these readings raise and clear, in order of row. `running` is the gate's verdict on them."""
        self.hear(readings.names, readings.device, readings.time)
        findings, pca = self._judge(readings, running), self.methods.current.pca
        if not (findings and pca):
            return []
        changes, rows = [], [finding.row for finding in findings]
        for finding, row, q in zip(findings, rows, pca.project(readings.values[rows]).q.tolist(), strict=True):
            device, time = int(readings.device[row]), int(readings.time[row])
            if finding.ended:
                event = self._clear(device, finding.slot, finding.ended, time, q)
            else:
                channels = tuple(
                    Channel(self._channels[s.channel], s.observed, s.expected, self._units[s.channel])
                    for s in finding.suspects
                )
                message = wording.raised(self._names[device], finding.kind, channels, finding.worse)
                event = self._raise(device, finding.slot, finding.kind, time, q, channels, message, finding)
            changes.append(Change(row, device, event))
        return changes

    def tick(self, clock: float, now: int) -> list[Change]:
        """Raises and clears `silent` alarms. `clock` counts the seconds spent listening; `now` dates events.

        Call it about once a second, or after each chunk of a file with a clock that stands still.
        """
        fallen, back = self._silence.check(clock)
        changes = [Change(-1, d, self._clear(d, _SILENT, "recovered", now, None)) for d in back.tolist()]
        for device in fallen.tolist():
            message = wording.silent(self._names[device], self._silence.quiet_for(device, clock))
            changes.append(Change(-1, device, self._raise(device, _SILENT, "silent", now, None, (), message)))
        if self.methods.earlier:
            alarmed = {device for device, kinds in self.troubled().items() if kinds != {"silent"}}
            changes += self._write_off(self.methods.hand_over(alarmed), now)  # the old method's advisories
        return changes

    @contextmanager
    def past(self) -> Iterator[None]:
        """Readings observed meanwhile were heard when they came, and do not show that a device is back."""
        silence, forgotten, self._silence = self._silence, set(self.forgotten), Silence()
        yield
        self._silence, self.forgotten = silence, forgotten

    def take_over(self, old: "Monitor", now: int) -> list[Change]:
        """Continues from a monitor of the same channels, or from one that had no model."""
        self._names, self._known, self._silence, self._ledger = old._names, old._known, old._silence, old._ledger
        self.forgotten = old.forgotten
        self.gate.load(old.gate.dump())
        self._changed.update(range(self._known))
        return self._write_off(self.methods.follow(old.methods, self._known), now)

    def rebaseline(self, device: int, channel: int | None, now: int) -> list[Change]:
        """Takes what the device, or one of its channels, does now as normal."""
        self._changed.add(device)
        if channel is None:
            self.methods.relearn(device)
            return self._write_off([device], now)
        ended = self.methods.keeper(device).accept(device, channel)
        return [Change(-1, device, self._clear(device, each.slot, "rebaselined", now, None)) for each in ended]

    def forget(self, device: int, now: int) -> list[Change]:
        """Stops expecting a device. Call right after `tick`."""
        self.forgotten.add(device)
        self._changed.add(device)
        self._silence.forget(device)
        self.methods.relearn(device)
        return self._write_off([device], now, keep=None)

    def retire(self, now: int) -> list[Change]:
        """Clears every alarm, since nothing will watch these devices with this model again."""
        self._silence = Silence()
        return self._write_off(list(self._ledger.active), now, keep=None)

    def alarms(self, device: int) -> list[Event]:
        """The device's active alarms and advisories, oldest first."""
        return list(self._ledger.active.get(device, {}).values())

    def troubled(self) -> Mapping[int, set[Kind]]:
        """The kinds of each device's active alarms, advisories aside."""
        return self._ledger.kinds

    def condition(self, device: int) -> Condition:
        kinds = self._ledger.kinds.get(device, set())
        if "silent" in kinds:
            return "silent"
        if kinds:
            return "degraded" if kinds == {"missing"} else "alarm"
        if self.gate.stopped(device):
            return "stopped"
        return "learning" if self.methods.keeper(device).learning(device) else "normal"

    def take_changed(self) -> set[int]:
        """The devices that are new, or whose condition or alarms may have changed, since the last call."""
        changed, self._changed = self._changed, set()
        return changed | self.methods.take_changed() | self.gate.take_changed()

    def dump(self) -> Arrays:
        """Call right after `tick`."""
        return {"forgotten": np.array(sorted(self.forgotten), np.int64)} | nest(
            methods=self.methods.dump(),
            gate=self.gate.dump(),
            silence=self._silence.dump(),
            ledger=self._ledger.dump(),
        )

    def load(self, arrays: Arrays, names: Sequence[str]) -> None:
        """Restores a dump made with the same model and settings, and with these devices."""
        self._names, self._known, self._changed = names, len(names), set(range(len(names)))
        self.forgotten = set(arrays["forgotten"].tolist())
        self.methods.load(part(arrays, "methods"))
        self.gate.load(part(arrays, "gate"))
        self._silence.load(part(arrays, "silence"))
        self._ledger.load(part(arrays, "ledger"))

    def _judge(self, readings: Readings, running: Bools | None) -> list[Finding]:
        if running is None:
            return self.methods.judge(readings)
        rows = np.flatnonzero(running)
        return at_rows(self.methods.judge(readings.take(rows)), rows) if len(rows) else []

    def _write_off(self, devices: Iterable[int], now: int, keep: str | None = _SILENT) -> list[Change]:
        slots = [(device, slot) for device in devices for slot in self._ledger.active.get(device, {}) if slot != keep]
        return [Change(-1, device, self._clear(device, slot, "rebaselined", now, None)) for device, slot in slots]

    def _raise(
        self,
        device: int,
        slot: str,
        kind: Kind,
        time: int,
        q: float | None,
        channels: tuple[Channel, ...],
        text: str,
        finding: Finding | None = None,
    ) -> Event:
        self._changed.add(device)
        pca = self.methods.current.pca
        event = Event(
            device=self._names[device],
            kind=kind,
            severity="critical" if finding and finding.worse else wording.SEVERITY[kind],
            statistic=finding.statistic if finding else None,
            time=rfc3339(time),
            model=self.ref,
            q=q,
            q_limit=pca.q_limit if pca else None,
            channels=channels,
            message=text,
        )
        return self._ledger.open(device, slot, event)

    def _clear(self, device: int, slot: str, reason: Reason, time: int, q: float | None) -> Event:
        self._changed.add(device)
        raised, pca = self._ledger.close(device, slot), self.methods.current.pca
        return replace(
            raised,
            state="cleared",
            reason=reason,
            time=rfc3339(time),
            message=wording.cleared(raised, reason),
            model=self.ref,
            q=q,
            q_limit=pca.q_limit if pca else None,
        )
