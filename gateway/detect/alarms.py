"""Alarm events as they are published, and the ledger of the active ones."""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import TypeAdapter

from gateway.detect.findings import Kind, Reason, Severity, Statistic
from gateway.records import Arrays


@dataclass(frozen=True, slots=True)
class Channel:
    name: str
    observed: float | None
    expected: float | None
    unit: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """One change of one alarm. A number that is not known (NaN) is published as null."""

    id: str = ""  # given by the ledger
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
        return _Event.dump_json(self, exclude={"reason"} if self.reason is None else None)


_Event = TypeAdapter(Event)
_Saved = TypeAdapter(tuple[dict[int, dict[str, Event]], dict[int, int]])


class Ledger:
    def __init__(self) -> None:
        self.active: dict[int, dict[str, Event]] = {}  # by device and slot, oldest first
        self.kinds: dict[int, set[Kind]] = {}  # of each device's active alarms, advisories aside
        self._raises: dict[int, int] = {}

    def open(self, device: int, slot: str, event: Event) -> Event:
        # The id follows from the device's own history, so it is the same after a crash and a redelivery.
        self._raises[device] = self._raises.get(device, 0) + 1
        seed = f"{event.device}\0{slot}\0{event.time}\0{self._raises[device]}"
        event = replace(event, id=hashlib.sha256(seed.encode()).hexdigest()[:16])
        self.active.setdefault(device, {})[slot] = event
        self._sum_up(device)
        return event

    def close(self, device: int, slot: str) -> Event:
        """Takes an alarm off the ledger and returns its raise."""
        raised = self.active[device].pop(slot)
        self._sum_up(device)
        if not self.active[device]:
            del self.active[device]
        return raised

    def dump(self) -> Arrays:
        return {"json": np.frombuffer(_Saved.dump_json((self.active, self._raises)), np.uint8)}

    def load(self, arrays: Arrays) -> None:
        self.active, self._raises = _Saved.validate_json(arrays["json"].tobytes())
        self.kinds = {}
        for device in self.active:
            self._sum_up(device)

    def _sum_up(self, device: int) -> None:
        self.kinds[device] = {event.kind for event in self.active[device].values() if event.severity != "advisory"}
        if not self.kinds[device]:
            del self.kinds[device]
