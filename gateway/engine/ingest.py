"""From one model's messages to its readings: decodes them, drops repeats, and joins what arrives apart."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from gateway.engine.deduplicator import Deduplicator
from gateway.engine.join import Join
from gateway.records import Arrays, JoinRule, Readings, nest, part
from gateway.wire.messages import UNORDERED, Messages
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.decoder import Contents, Decoder, Rejection
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings

Batch = tuple[int, Messages, int]  # the number of a route, its messages, and when they arrived


class Ingest:
    def __init__(self, channels: Sequence[str], devices: DeviceRegistry) -> None:
        self._channels, self._devices = channels, devices
        self.repeated = 0
        self._deduplicator, self._join, self._births = Deduplicator(), Join(len(channels), JoinRule()), Births()
        self._stored: dict[str, Join | Births | Deduplicator]
        self._stored = {"join": self._join, "births": self._births, "repeats": self._deduplicator}
        self._decoders: list[Decoder] = []

    def open(self, routes: Sequence[PayloadSettings]) -> None:
        self._decoders = [Decoder(route, self._channels, self._devices, self._births) for route in routes]
        self._join.rule = next((route.join for route in routes if route.join), JoinRule())

    def change_channels(self, channels: Sequence[str], columns: list[int]) -> None:
        """`columns` gives each one's place among the old, or -1. Call `open` afterwards."""
        self._channels = channels
        self._join.change_channels(columns)

    def take(self, batches: Iterable[Batch]) -> tuple[list[Readings], list[Rejection]]:
        parts, rejections = [], []
        for route, messages, now in batches:
            decoded = self._decoders[route].decode(messages, now)
            rejections += decoded.rejections
            if messages and messages.flags[0] & UNORDERED:
                decoded = _by_time(decoded)
            if len(readings := self._admit(decoded)):
                parts.append(readings)
        return parts, rejections

    def end_rounds(self, clock: float | None) -> Readings:
        """What has waited long enough in the join, or with no clock all of it."""
        if clock is None:
            self._join.finish()
        else:
            self._join.tick(clock)
        return self._join.take(self._devices.names)

    def news(self) -> Arrays:
        """What has changed since the last call, for the journal."""
        return self.dump(everything=False)

    def dump(self, everything: bool = True) -> Arrays:
        """The join's state is stored, not replayed, so the journal holds whole readings whatever their source."""
        return nest(**{name: each.dump(everything) for name, each in self._stored.items()})

    def load(self, arrays: Arrays) -> None:
        """Takes a dump, or the news after one."""
        for name, each in self._stored.items():
            if own := part(arrays, name):
                each.load(own)

    def _admit(self, decoded: Contents) -> Readings:
        readings = decoded.readings
        self._join.seed(decoded.retained)
        if not len(readings):
            return readings
        new = self._deduplicator.admit(readings, decoded.identity, decoded.may_repeat)
        self.repeated += int(np.count_nonzero(~new))
        if decoded.updates is None:
            return readings.take(new)
        self._join.add(compress(decoded.updates, new.tolist()))
        return self._join.take(self._devices.names)


def _by_time(decoded: Contents) -> Contents:
    order = np.argsort(decoded.readings.time, kind="stable")
    return replace(
        decoded,
        readings=decoded.readings.take(order),
        identity=decoded.identity[order],
        may_repeat=decoded.may_repeat[order],
        updates=decoded.updates and [decoded.updates[row] for row in order],
    )
