"""From one model's messages to its readings: decodes them, drops repeats, and joins what arrives apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from gateway.engine.deduplicator import Deduplicator
from gateway.engine.join import Join
from gateway.records import MAX_CHANNELS, Arrays, JoinRule, Readings, nest, part
from gateway.wire.messages import QUEUED, REDELIVERED, UNORDERED, Messages
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.decoder import Contents, Decoder, Rejection
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings

Batch = tuple[int, Messages, int]  # the number of a route, its messages, and when they arrived


class Ingest:
    """Call `read` before the first messages."""

    def __init__(self, devices: DeviceRegistry, routes: Sequence[PayloadSettings] = ()) -> None:
        self._devices, self.routes, self._channels, self._fields = devices, routes, list[str](), list[str]()
        self.unknown: Counter[str] = Counter()  # sightings of values that are neither channels nor fields
        self.repeated = 0
        self.odd_times: Counter[str] = Counter()  # readings that got the time of arrival, and not their own
        self._deduplicator, self._join, self.births = Deduplicator(), Join(0, JoinRule()), Births()
        self._decoders: list[Decoder] = []

    def open(self, routes: Sequence[PayloadSettings]) -> None:
        self.routes = routes
        self._decoders = [Decoder(route, self._channels, self._devices, self.births, self._fields) for route in routes]
        self._join.rule = next((route.join for route in routes if route.join), JoinRule())

    def read(self, channels: Sequence[str], fields: Sequence[str]) -> None:
        """Says what to take from the messages."""
        known, self._channels, self._fields = [*self._channels, *self._fields], list(channels), list(fields)
        columns = [known.index(name) if name in known else -1 for name in (*channels, *fields)]
        self._join.change_channels(columns, len(fields))
        self.open(self.routes)

    def remember(self, readings: Readings) -> None:
        """Takes readings for delivered whose fingerprints are of state format 1."""
        self._deduplicator.admit(readings, readings.time, readings.time * 0, np.zeros(len(readings), bool))

    def keep(self, devices: list[int]) -> None:
        """Follows `DeviceRegistry.keep`."""
        self._join.keep(devices)
        self._deduplicator = Deduplicator()  # its fingerprints are of the old numbers
        self.open(self.routes)  # and so are those that the decoders remember

    def decode(self, batches: Iterable[Batch]) -> tuple[list[Readings], list[Rejection]]:
        parts: list[Readings] = []
        rejections: list[Rejection] = []
        for route, messages, now in batches:
            try:
                decoded = self._decoders[route].decode(messages, now)
            except Exception as error:  # a fault of the decoder's; the broker would bring its cause again at each start
                found, rejected = self._decode_apart(route, messages, now, error)
                parts, rejections = parts + found, rejections + rejected
                continue
            rejections += decoded.rejections
            self.unknown.update(
                name for name in decoded.unknown if name in self.unknown or len(self.unknown) < MAX_CHANNELS
            )
            if messages and messages.flags[0] & UNORDERED:
                decoded = decoded.take(decoded.readings.time.argsort(kind="stable"))
            if len(readings := self._admit(decoded, messages)):
                parts.append(readings.split(self._fields))
        return parts, rejections

    def end_rounds(self, clock: float | None) -> Readings:
        """What has waited long enough in the join, or with no clock all of it."""
        if clock is None:
            self._join.finish()
        else:
            self._join.tick(clock)
        return self._join.take(self._devices.names).split(self._fields)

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

    @property
    def _stored(self) -> dict[str, Join | Births | Deduplicator]:
        return {"join": self._join, "births": self.births, "repeats": self._deduplicator}

    def _decode_apart(
        self, route: int, messages: Messages, now: int, error: Exception
    ) -> tuple[list[Readings], list[Rejection]]:
        if len(messages) > 1:
            return self.decode((route, Messages().append(*row), now + at) for at, row in enumerate(messages.rows()))
        return [], [Rejection(messages.topics[0], "internal", f"a fault of pca-gateway: {error!r:.200}")]

    def _admit(self, decoded: Contents, messages: Messages) -> Readings:
        readings = decoded.readings
        self._join.seed(decoded.retained)
        if not len(readings):
            return readings
        flags, packet_ids = np.array([messages.flags, messages.packet_ids])[:, decoded.message]
        new = self._deduplicator.admit(readings, decoded.identity, packet_ids, flags & REDELIVERED != 0)
        self.repeated += len(new) - int(np.count_nonzero(new))
        self.odd_times["late"] += int(np.count_nonzero(new & (decoded.identity < 0) & (flags & QUEUED != 0)))
        self.odd_times["reboot"] += decoded.unset_clocks
        if decoded.updates is None:
            return readings.take(new)
        self._join.add(compress(decoded.updates, new.tolist()))
        return self._join.take(self._devices.names)
