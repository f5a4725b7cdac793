"""Watches every device of one model, and turns findings into alarm events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.detect import wording
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.method import Adaptive
from gateway.detect.alarms import Channel, Event, Ledger
from gateway.detect.findings import Kind, Method, Reason
from gateway.detect.settings import DetectionSettings
from gateway.detect.silence import Silence
from gateway.detect.textbook import Textbook
from gateway.pca.projection import Pca, Projection
from gateway.records import Arrays, Readings, nest, part, rfc3339

Condition = Literal["learning", "normal", "alarm", "degraded", "silent"]
_SILENT = "silent"  # its slot in the ledger


@dataclass(frozen=True, slots=True)
class Change:
    row: int  # of the batch; -1 if no reading caused it
    device: int
    event: Event


class Monitor:
    def __init__(
        self,
        ref: str,
        channels: Sequence[str],
        pca: Pca,
        baseline: Mapping[str, object] | None,
        settings: DetectionSettings,
    ) -> None:
        self._ref, self._channels, self._pca = ref, channels, pca
        self._method: Method = (
            Textbook(pca, theoretical=settings.limits == "jackson-mudholkar")
            if settings.method == "textbook"
            else Adaptive(Baseline.parse(baseline, len(channels), ref), pca, settings.sensitivity)
        )
        self._silence = Silence()
        self._ledger = Ledger()
        self._names: Sequence[str] = ()
        self._changed: set[int] = set()
        self._known = 0

    def observe(self, readings: Readings, projection: Projection) -> list[Change]:
        """The alarms that these readings raise and clear, in order of row."""
        self._names = readings.names
        newest = int(readings.device.max()) + 1
        if newest > self._known:
            self._changed.update(range(self._known, newest))
            self._known = newest
        self._silence.hear(readings)
        changes = []
        for finding in self._method.judge(readings, projection):
            row = finding.row
            device, time, q = int(readings.device[row]), int(readings.time[row]), float(projection.q[row])
            if finding.ended:
                event = self._clear(device, finding.slot, finding.ended, time, q)
            else:
                channels = tuple(
                    Channel(name=self._channels[s.channel], observed=s.observed, expected=s.expected)
                    for s in finding.suspects
                )
                message = wording.raised(self._names[device], finding.kind, channels)
                event = self._raise(device, finding.slot, finding.kind, time, q, channels, message)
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
        return changes

    def take_over(self, old: "Monitor", now: int) -> list[Change]:
        """Continues from a monitor with another model or other settings."""
        self._names, self._known, self._silence, self._ledger = (
            old._names,
            old._known,
            old._silence,
            old._ledger,
        )
        self._changed.update(range(self._known))
        open_slots = [(device, slot) for device, slots in self._ledger.active.items() for slot in slots]
        return [
            Change(-1, device, self._clear(device, slot, "rebaselined", now, None))
            for device, slot in open_slots
            if slot != _SILENT
        ]

    def alarms(self, device: int) -> list[Event]:
        """The device's active alarms and advisories, oldest first."""
        return list(self._ledger.active.get(device, {}).values())

    def condition(self, device: int) -> Condition:
        slots = self._ledger.active.get(device, {})
        if _SILENT in slots:
            return "silent"
        kinds = {event.kind for event in slots.values() if event.severity != "advisory"}
        if kinds:
            return "degraded" if kinds == {"missing"} else "alarm"
        return "learning" if self._method.learning(device) else "normal"

    def take_changed(self) -> set[int]:
        """The devices that are new, or whose condition or alarms changed, since the last call."""
        changed, self._changed = self._changed, set()
        return changed | self._method.take_changed()

    def dump(self) -> Arrays:
        """Call right after `tick`."""
        return nest(method=self._method.dump(), silence=self._silence.dump(), ledger=self._ledger.dump())

    def load(self, arrays: Arrays, names: Sequence[str]) -> None:
        """Restores a dump made with the same model and settings, and with these devices."""
        self._names, self._known = names, len(names)
        self._method.load(part(arrays, "method"))
        self._silence.load(part(arrays, "silence"))
        self._ledger.load(part(arrays, "ledger"))

    def _raise(
        self,
        device: int,
        slot: str,
        kind: Kind,
        time: int,
        q: float | None,
        channels: tuple[Channel, ...],
        text: str,
    ) -> Event:
        self._changed.add(device)
        event = Event(
            device=self._names[device],
            kind=kind,
            severity=wording.SEVERITY[kind],
            time=rfc3339(time),
            model=self._ref,
            q=q,
            q_limit=self._pca.q_limit,
            channels=channels,
            message=text,
        )
        return self._ledger.open(device, slot, event)

    def _clear(self, device: int, slot: str, reason: Reason, time: int, q: float | None) -> Event:
        self._changed.add(device)
        raised = self._ledger.close(device, slot)
        update = {"state": "cleared", "reason": reason, "time": rfc3339(time), "q": q, "model": self._ref}
        return raised.model_copy(update=update | {"message": wording.cleared(raised, reason)})
