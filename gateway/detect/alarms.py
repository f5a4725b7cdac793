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
MOST_COUNTED = 20_000  # devices with a count of their own; then those longest without an alarm lose theirs
MOST_SHELVES = 20  # for one device
_MOST_ACTIONS = 20  # for one alarm; the latest are kept
_EITHER_SENSOR = ("bias", "noise", "spike")  # if these name two channels, only one of them need be at fault

# The states of ISA-18.2. `normal` is that of an alarm that has cleared and needs nothing more of anyone.
AlarmState = Literal["unacknowledged", "acknowledged", "returned_unacknowledged", "shelved", "normal"]
WAITING: tuple[AlarmState, ...] = ("unacknowledged", "returned_unacknowledged")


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
    escalates: str | None = None  # the id of the fault's first alarm, if this one says that it has grown
    reason: Reason | None = None

    @property
    def fault(self) -> str:
        """The same for all the alarms of one fault: the id of the first."""
        return self.escalates or self.id

    def published(self) -> bytes:
        return EventJson.dump_json(self, exclude={"reason"} if self.reason is None else None)


@dataclass(frozen=True, slots=True)
class Action:
    """Something that a person did about a device's alarms."""

    what: Literal["ack", "shelve", "unshelve", "rebaseline", "forget"]
    user: str
    time: int
    channel: str | None = None  # if it applies to one alone
    until: int = 0  # the end of a shelf
    kind: Kind | None = None  # if a shelf applies to one alone
    note: str = ""

    def concerns(self, event: Event) -> bool:
        """A shelf for one sensor must not hide a fault of several, such as `process`, that happens to name it."""
        names = [channel.name for channel in event.channels]
        if self.kind not in (None, event.kind):
            return False
        if self.channel is None or names == [self.channel]:
            return True
        return self.channel in names and (self.what == "rebaseline" or event.kind in _EITHER_SENSOR)


@dataclass(frozen=True, slots=True)
class Alarm:
    """`began` and `ended` are by the gateway's clock. The events' own times may be those of replayed history."""

    raised: Event
    slot: str  # the detector's key for it, unique among the device's active alarms
    number: int  # of the device's alarms, from 1
    worse: bool = False  # it escalates another alarm
    began: int | None = None  # None if it is older than the log
    withheld: bool = False  # its raise has not been published, because it has been shelved from the start
    actions: tuple[Action, ...] = ()
    cleared: Event | None = None
    ended: int | None = None
    shelved: bool = False  # now, or when it cleared
    acknowledged: Action | None = None  # the latest

    @property
    def state(self) -> AlarmState:
        if not self.cleared:
            shelved = self.shelved or self.withheld
            return "shelved" if shelved else "acknowledged" if self.acknowledged else "unacknowledged"
        accepted = self.cleared.reason != "recovered" and any(a.what in ("rebaseline", "forget") for a in self.actions)
        dealt_with = self.acknowledged or accepted or self.shelved or self.withheld
        return "normal" if dealt_with or self.raised.severity == "advisory" else "returned_unacknowledged"

    def after(self, action: Action) -> "Alarm":
        acknowledged = action if action.what == "ack" else self.acknowledged
        return replace(self, actions=(*self.actions, action)[-_MOST_ACTIONS:], acknowledged=acknowledged)


EventJson = TypeAdapter(Event)
_Checkpoint = TypeAdapter(tuple[list[Alarm], dict[str, int]])


class AlarmLog:
    """Devices go by name. The service has one log for all its models, which `store/alarms.py` keeps on disk."""

    def __init__(self, clock: Callable[[], int] = lambda: 0) -> None:
        self.clock = clock
        self.active: dict[str, dict[str, Alarm]] = {}  # by device and slot, oldest first
        self.recent: deque[Alarm] = deque(maxlen=RECENT)  # cleared, oldest first
        self.returned: dict[str, list[str]] = {}  # by device, the ids that are `returned_unacknowledged`, oldest first
        self.counts: dict[str, int] = {}  # by device, the number of its last alarm
        self.count_floor = 0  # the highest count that has been dropped. A new count starts here, so no id returns.
        self.shelves: dict[str, list[Action]] = {}  # by device, if it has any
        self.raised: Counter[str] = Counter()  # by kind, in this run
        # What has changed. Each is emptied by its one reader.
        self.news: list[Alarm] = []  # raises and clears, for the alarm topic
        self.changed: set[str] = set()  # devices, for their states
        self.unsaved: dict[str, Alarm] = {}  # by id, for the disk
        self.unsaved_devices: set[str] = set()

    def of(self, device: str) -> list[Alarm]:
        """The device's active alarms, oldest first."""
        return list(self.active.get(device, {}).values())

    def shelves_of(self, device: str) -> list[Action]:
        return self.shelves.get(device, [])

    def whole_shelf(self, device: str) -> Action | None:
        """The one for all of the device's alarms, and not for a channel or a kind."""
        return next((shelf for shelf in self.shelves_of(device) if not (shelf.channel or shelf.kind)), None)

    def raise_alarm(self, slot: str, event: Event, worse: bool = False) -> Event | None:
        """The event with its id, or None if the slot has an alarm already."""
        device = event.device
        if slot in self.active.get(device, {}):
            return None
        # The id follows from the device's own history, so a file and a live run of the same readings agree on it.
        number = self.counts[device] = self.counts.pop(device, self.count_floor) + 1
        if len(self.counts) > MOST_COUNTED:
            self._drop_count(next(iter(self.counts)))
        key = hashlib.sha256(f"{device}\0{slot}\0{event.time}\0{number}".encode()).hexdigest()[:16]
        event = replace(event, id=key, escalates=self._first_of_fault(event) if worse else None)
        shelves = tuple(shelf for shelf in self.shelves_of(device) if shelf.concerns(event))
        alarm = Alarm(event, slot, number, worse, self.clock(), bool(shelves), shelves, shelved=bool(shelves))
        self.news.append(self.put(alarm))
        self.raised[event.kind] += 1
        return event

    def clear(self, alarm: Alarm, event: Event) -> None:
        self.news.append(alarm := self.put(replace(alarm, cleared=event, ended=self.clock())))
        if alarm.state == "returned_unacknowledged":
            self.returned.setdefault(event.device, []).append(event.id)

    def acknowledge(self, alarms: Iterable[Alarm], action: Action) -> None:
        """They may be active, or cleared ones that only the disk still has."""
        for stored in alarms:
            device, key = stored.raised.device, stored.raised.id
            alarm = self.unsaved.get(key, stored).after(action)  # it may have cleared since the last commit
            if alarm.cleared:
                self.unsaved[key] = alarm
                self.drop_returned(device, key)
                self._touch(device)
            else:
                self.put(alarm)
        self.recent = deque([self.unsaved.get(each.raised.id, each) for each in self.recent], RECENT)

    def note(self, device: str, action: Action) -> None:
        """Records an action on the active alarms that it concerns. A shelf also applies to later ones.

        It replaces the shelf for the same channel and kind. An `unshelve` that names neither ends them all.
        """
        for alarm in self.of(device):
            if action.concerns(alarm.raised):
                self.put(alarm.after(action))
        scope = (action.channel, action.kind)
        others = [shelf for shelf in self.shelves_of(device) if (shelf.channel, shelf.kind) != scope]
        if action.what == "shelve":
            self.set_shelves(device, [*others, action])
        elif action.what == "unshelve":
            self.set_shelves(device, others if any(scope) else [])
        elif action.what == "forget":
            self.release(device)

    def end_shelves(self) -> None:
        """Ends those whose time is up."""
        now = self.clock()
        for device in [device for device, own in self.shelves.items() if any(each.until <= now for each in own)]:
            self.set_shelves(device, [shelf for shelf in self.shelves[device] if shelf.until > now])

    def set_shelves(self, device: str, shelves: list[Action]) -> None:
        """An active alarm that was withheld becomes news once no shelf covers it."""
        self.shelves[device] = shelves
        if not shelves:
            del self.shelves[device]
        for alarm in self.of(device):
            shelved = any(shelf.concerns(alarm.raised) for shelf in shelves)
            changed = self.put(replace(alarm, shelved=shelved, withheld=alarm.withheld and shelved))
            if alarm.withheld and not shelved:
                self.news.append(changed)
        self._touch(device)

    def release(self, device: str) -> None:
        """Frees what is kept for a device that has gone. Its past alarms stay in the log."""
        self._drop_count(device)
        self.shelves.pop(device, None)

    def drop_returned(self, device: str, key: str) -> None:
        if key in self.returned.get(device, ()):
            self.returned[device].remove(key)
            if not self.returned[device]:
                del self.returned[device]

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
        known = [device for device in devices if device in self.counts or device in self.active]
        counts = {device: self.counts[device] for device in known if device in self.counts}
        alarms = [alarm for device in known for alarm in self.of(device)]
        return {"json": np.frombuffer(_Checkpoint.dump_json((alarms, counts)), np.uint8)}

    def load(self, arrays: Arrays) -> None:
        alarms, self.counts = _Checkpoint.validate_json(arrays["json"].tobytes())
        for alarm in alarms:
            self.put(alarm)

    def _first_of_fault(self, event: Event) -> str | None:
        def subject(event: Event) -> tuple[Kind, list[str]]:
            return event.kind, [channel.name for channel in event.channels[:1]]

        earlier = (alarm.raised for alarm in self.of(event.device) if not alarm.worse)
        return next((first.id for first in earlier if subject(first) == subject(event)), None)

    def _drop_count(self, device: str) -> None:
        self.count_floor = max(self.count_floor, self.counts.pop(device, 0))
        self.unsaved_devices.add(device)

    def _touch(self, device: str) -> None:
        self.changed.add(device)
        self.unsaved_devices.add(device)
