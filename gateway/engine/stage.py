"""What the service asks of one model's devices, whether the model exists yet or is still being learned.

A stage's whole state follows from a `dump` and the journal entries that `settle` has returned since. That is how
the service recovers from a crash without writing per-device state at every commit.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gateway.detect.monitor import Change, Monitor
from gateway.engine.ingest import Batch
from gateway.records import Arrays, Floats, Readings, nest, pack_texts, part, unpack_texts
from gateway.wire.payloads.decoder import Rejection
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings

EVERY_CHANNEL, FORGET = -1, -2


@dataclass(frozen=True, slots=True)
class Scored:
    """One reading or more, with what the model made of each."""

    readings: Readings
    scores: Floats
    q: Floats
    t2: Floats

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.scores, part.q, part.t2) for part in parts), strict=True)
        return cls(Readings.concatenate([part.readings for part in parts]), *map(np.concatenate, columns))


@dataclass(frozen=True, slots=True)
class Settled:
    """What has happened since the last `settle`."""

    entry: Arrays  # for the journal; empty if nothing changed
    changes: list[Change]
    scored: Scored | None


class Stage(ABC):
    def __init__(self, stream: int, devices: DeviceRegistry, monitor: Monitor) -> None:
        self.stream, self.devices, self.monitor = stream, devices, monitor
        self.clock = 0.0  # seconds spent listening
        self.changes: list[Change] = []  # since the last `settle`
        # Device, and a channel to re-baseline or one of the codes. `settle` carries them out, so a replay can too.
        self.orders: list[tuple[int, int]] = []
        self._named = 0  # devices whose names are in the journal or the dump

    @abstractmethod
    def open(self, routes: Sequence[PayloadSettings]) -> None:
        """Says how messages are to be read. Call it after any replay."""

    @abstractmethod
    def take(self, batches: Iterable[Batch]) -> list[Rejection]: ...

    def settle(self, now: int) -> Settled:
        """Checks for silent devices, and closes a journal entry."""
        entry, scored = self._close_entry(now)
        changes, self.changes = self.changes + self.monitor.tick(self.clock, now), []
        if self.orders:
            for device, order in self.orders:
                if order == FORGET:
                    changes += self.monitor.forget(device, now)
                else:
                    changes += self.monitor.rebaseline(device, None if order == EVERY_CHANNEL else order, now)
            entry["orders"], self.orders = np.array(self.orders), []
        if fresh := self.devices.names[self._named :]:
            entry["names"], self._named = pack_texts(fresh), len(self.devices.names)
        if entry or changes:
            entry["clocks"] = np.array([self.clock, now], np.float64)
        return Settled(entry, changes, scored)

    def replay(self, entry: Arrays) -> None:
        """Repeats a journal entry. Its alarms were stored with it, so they are not returned again."""
        if "names" in entry:
            self.devices.restore(unpack_texts(entry["names"]))
        self.clock, now = entry["clocks"].tolist()
        self.orders = [(device, order) for device, order in entry.get("orders", np.zeros(0)).tolist()]
        self._repeat(entry)
        self.settle(int(now))

    def dump(self) -> Arrays:
        """Call right after `settle`."""
        return {"names": pack_texts(self.devices.names), "clock": np.array(self.clock)} | nest(
            monitor=self.monitor.dump()
        )

    def load(self, arrays: Arrays) -> None:
        self.devices.restore(unpack_texts(arrays["names"]))
        self._named, self.clock = len(self.devices.names), float(arrays["clock"])
        self.monitor.load(part(arrays, "monitor"), self.devices.names)

    @abstractmethod
    def _close_entry(self, now: int) -> tuple[Arrays, Scored | None]: ...

    @abstractmethod
    def _repeat(self, entry: Arrays) -> None: ...
