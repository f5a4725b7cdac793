"""Alarm events as they are published, and the log that owns every alarm from its raise to its clear."""

import hashlib
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import TypeAdapter

from gateway.detect.findings import Kind, Reason, Severity, Statistic
from gateway.records import Arrays

RECENT = 500  # cleared alarms that stay in memory, for the page and the metrics
_MOST_ACTIONS = 20  # for one alarm; the latest are kept


@dataclass(frozen=True, slots=True)
class Channel:
    name: str
    observed: float | None
    expected: float | None
    unit: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """One change of one alarm. A number that is not known (NaN) is published as null."""

    id: str = ""  # given by the log
    state: Literal["raised", "cleared"] = "raised"
    device: str
    kind: Kind
    severity: Severity
    time: str
    model: str
    q: float | None
    q_limit: float | None  # None while there is no model
    channels: tuple[Channel, ...]
    message: str
    statistic: Statistic | None = None
    reason: Reason | None = None

    def published(self) -> bytes:
        return EventJson.dump_json(self, exclude={"reason"} if self.reason is None else None)


@dataclass(frozen=True, slots=True)
class Action:
    """Something that a person did about a device's alarms."""

    what: Literal["shelve", "unshelve", "rebaseline", "forget"]
    user: str
    time: int
    channel: str | None = None  # if it applies to one alone
    until: int = 0  # the end of a shelf


@dataclass(frozen=True, slots=True)
class Alarm:
    """`began` and `ended` are by the gateway's clock. The events' own times may be those of replayed history."""

    raised: Event
    slot: str  # the detector's key for it, unique among the device's active alarms
    number: int  # of the device's alarms, from 1
    worse: bool = False  # it escalates another alarm
    began: int | None = None  # None if it is older than the log
    withheld: bool = False  # its raise has not been published, because the device is shelved
    actions: tuple[Action, ...] = ()
    cleared: Event | None = None
    ended: int | None = None


EventJson = TypeAdapter(Event)
_Checkpoint = TypeAdapter(tuple[list[Alarm], dict[str, int]])


class AlarmLog:
    """Devices go by name. The service has one log for all its models, which `store/alarms.py` keeps on disk."""

    def __init__(self, clock: Callable[[], int] = lambda: 0) -> None:
        self.clock = clock
        self.active: dict[str, dict[str, Alarm]] = {}  # by device and slot, oldest first
        self.recent: deque[Alarm] = deque(maxlen=RECENT)  # cleared, oldest first
        self.counts: dict[str, int] = {}  # by device, its alarms ever
        self.shelves: dict[str, Action] = {}  # by device
        self.raised: Counter[str] = Counter()  # by kind, in this run
        # What has changed. Each is emptied by its one reader.
        self.news: list[Alarm] = []  # raises and clears, for the alarm topic
        self.changed: set[str] = set()  # devices, for their states
        self.unsaved: dict[str, Alarm] = {}  # by id, for the disk
        self.unsaved_devices: set[str] = set()

    def of(self, device: str) -> list[Alarm]:
        """The device's active alarms, oldest first."""
        return list(self.active.get(device, {}).values())

    def raise_alarm(self, slot: str, event: Event, worse: bool = False) -> Event | None:
        """The event with its id, or None if the slot has an alarm already."""
        device = event.device
        if slot in self.active.get(device, {}):
            return None
        # The id follows from the device's own history, so a file and a live run of the same readings agree on it.
        number = self.counts[device] = self.counts.get(device, 0) + 1
        event = replace(event, id=hashlib.sha256(f"{device}\0{slot}\0{event.time}\0{number}".encode()).hexdigest()[:16])
        shelf = (self.shelves[device],) if device in self.shelves else ()
        self.news.append(self.put(Alarm(event, slot, number, worse, self.clock(), bool(shelf), shelf)))
        self.raised[event.kind] += 1
        return event

    def clear(self, alarm: Alarm, event: Event) -> None:
        self.news.append(self.put(replace(alarm, cleared=event, ended=self.clock())))

    def note(self, device: str, action: Action) -> None:
        """Records an action on the active alarms that it concerns. A shelf also applies to later ones."""
        for alarm in self.of(device):
            if action.channel is None or any(each.name == action.channel for each in alarm.raised.channels):
                self.put(replace(alarm, actions=(*alarm.actions, action)[-_MOST_ACTIONS:]))
        if action.what in ("shelve", "unshelve"):
            self.shelves[device] = action
            self._touch(device)

    def end_shelves(self) -> None:
        """Ends those whose time is up. What they withheld becomes news if it is still active."""
        now = self.clock()
        for device in [device for device, shelf in self.shelves.items() if shelf.until <= now]:
            del self.shelves[device]
            self._touch(device)
            self.news += [self.put(replace(alarm, withheld=False)) for alarm in self.of(device) if alarm.withheld]

    def put(self, alarm: Alarm) -> Alarm:
        """Adds an alarm, or replaces the one in its slot."""
        device = alarm.raised.device
        slots = self.active.setdefault(device, {})
        slots[alarm.slot] = self.unsaved[alarm.raised.id] = alarm
        if alarm.cleared:
            self.recent.append(slots.pop(alarm.slot))
            if not slots:
                del self.active[device]
        self._touch(device)
        return alarm

    def move(self, device: str, slots: list[str]) -> None:
        """Puts the device's active alarms, oldest first, in these slots."""
        if slots != list(self.active.get(device, ())):
            for alarm, slot in zip(self.active.pop(device).values(), slots, strict=True):
                self.put(replace(alarm, slot=slot))

    def ended(self, within: float = float("inf")) -> list[Alarm]:
        """Alarms cleared in the last `within` µs, newest first. Other threads may call this."""
        now = self.clock()
        return [alarm for alarm in reversed(list(self.recent)) if abs(now - (alarm.ended or 0)) < within]

    def dump(self, devices: Iterable[str]) -> Arrays:
        """A checkpoint of some devices' active alarms, from which a replay can start."""
        counts = {device: self.counts[device] for device in devices if device in self.counts}
        alarms = [alarm for device in counts for alarm in self.of(device)]
        return {"json": np.frombuffer(_Checkpoint.dump_json((alarms, counts)), np.uint8)}

    def load(self, arrays: Arrays) -> None:
        alarms, self.counts = _Checkpoint.validate_json(arrays["json"].tobytes())
        for alarm in alarms:
            self.put(alarm)

    def _touch(self, device: str) -> None:
        self.changed.add(device)
        self.unsaved_devices.add(device)
