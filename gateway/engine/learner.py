"""The stage before there is a model: keeps the messages as they came, counts readings, and notices silence.

Nothing is bound to channels yet, since which there are is not known until every sensor has been heard. Once there
is a model, the messages go through its pipeline like any others.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np

from gateway.detect.monitor import Monitor
from gateway.detect.running import Gate
from gateway.detect.succession import Generation
from gateway.detect.unjudged import Unjudged
from gateway.engine.ingest import Batch
from gateway.engine.stage import Stage
from gateway.errors import BadMessageError
from gateway.records import MAX_CHANNELS, Arrays
from gateway.wire.messages import RETAINED, Messages
from gateway.wire.payloads.decoder import Rejection, refuse_unread
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.named import NamedReader, Row
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.routing import Router

MOST_BYTES = 48 << 20  # of messages; past it the oldest go
_OVERHEAD = 200  # bytes of memory for each


class Kept(NamedTuple):
    arrival: int
    flags: int
    packet_id: int
    topic: bytes
    payload: bytes

    @property
    def size(self) -> int:
        return _OVERHEAD + len(self.topic) + len(self.payload)


class RouteReader:
    """Reads each message as its route says."""

    def __init__(self, routes: Sequence[PayloadSettings]) -> None:
        self._routes, self._router = routes, Router([[route.pattern] for route in routes])
        self._readers = [NamedReader(route) for route in routes]

    def read(self, kept: Kept) -> list[Row]:
        route = self._router.destination(kept.topic)
        refuse_unread(kept.flags, self._routes[route])
        rows = list(self._readers[route].read(kept.topic, kept.payload, kept.arrival))
        return [row for row in rows if not all(map(math.isnan, row[2].values()))]


class Learner(Stage):
    def __init__(self, stream: int, devices: DeviceRegistry, name: str) -> None:
        super().__init__(
            stream, devices, Monitor(name, (), Generation("", Unjudged(0), None), Gate(None, None, ()), {})
        )
        self.kept: deque[Kept] = deque()
        self.count = 0  # of readings, near enough: the join decides in the end
        self.dropped = 0  # messages, since someone last asked
        self._bytes = 0
        self._reader = RouteReader([])
        self._rounds: dict[int, set[str]] = {}  # each device's channels since its last reading began
        self._fresh: list[Kept] = []  # since the last `settle`
        self._heard: list[tuple[int, int]] = []  # device and time

    @property
    def full(self) -> bool:
        return self._bytes > 0.9 * MOST_BYTES

    def open(self, routes: Sequence[PayloadSettings]) -> None:
        self._reader, self.count = RouteReader(routes), 0
        for kept in self.kept:
            try:
                self._count(kept)
            except BadMessageError:
                continue  # the settings have changed; the pipeline will count it as rejected
        self._heard = []

    def take(self, batches: Iterable[Batch]) -> list[Rejection]:
        rejections = []
        for messages, now in batches:
            for topic, payload, flags, packet_id in messages.rows():
                kept = Kept(now, flags, packet_id, topic, payload)
                try:
                    self._count(kept)
                except BadMessageError as error:
                    rejections.append(Rejection(topic, error.reason, str(error)))
                else:
                    self._fresh.append(kept)
                    self._keep([kept])
        return rejections

    def dump(self) -> Arrays:
        return super().dump() | _packed(self.kept)

    def load(self, arrays: Arrays) -> None:
        super().load(arrays)
        self._keep(_unpacked(arrays))

    def _count(self, kept: Kept) -> None:
        for name, time, values in self._reader.read(kept):
            device = self.devices.index(name)
            self._heard.append((device, time))
            if kept.flags & RETAINED:
                continue
            seen = self._rounds.get(device)
            if seen is None or not seen.isdisjoint(values) or len(seen) > MAX_CHANNELS:
                self._rounds[device] = set(values)
                self.count += 1
            else:
                seen.update(values)

    def _close_entry(self, now: int) -> tuple[Arrays, None]:
        if not self._fresh and not self._heard:
            return {}, None
        heard = np.array(self._heard, np.int64).reshape(-1, 2)
        if len(heard):
            self.monitor.hear(self.devices.names, heard[:, 0], heard[:, 1])
        entry = _packed(self._fresh) | {"heard": heard}
        self._fresh, self._heard = [], []
        return entry, None

    def _repeat(self, entry: Arrays) -> None:
        if "heard" in entry:
            self._fresh, self._heard = _unpacked(entry), [(device, time) for device, time in entry["heard"].tolist()]
            self._keep(self._fresh)
            self.dropped = 0  # they were counted with the entry

    def _keep(self, messages: list[Kept]) -> None:
        self.kept += messages
        self._bytes += sum(kept.size for kept in messages)
        while self._bytes > MOST_BYTES:
            self._bytes -= self.kept.popleft().size
            self.dropped += 1


def as_batches(messages: Iterable[Kept]) -> Iterator[Batch]:
    for arrival, together in groupby(messages, lambda kept: kept.arrival):
        batch = Messages()
        for kept in together:
            batch.append(kept.topic, kept.payload, kept.flags, kept.packet_id)
        yield batch, arrival


def _packed(messages: Sequence[Kept]) -> Arrays:
    heads = [(*kept[:3], len(kept.topic), len(kept.payload)) for kept in messages]
    content = b"".join(text for kept in messages for text in (kept.topic, kept.payload))
    return {"heads": np.array(heads, np.int64).reshape(-1, 5), "content": np.frombuffer(content, np.uint8)}


def _unpacked(arrays: Arrays) -> list[Kept]:
    heads, content = arrays["heads"], arrays["content"].tobytes()
    texts = (content[start:end] for start, end in pairwise(accumulate(heads[:, 3:].ravel().tolist(), initial=0)))
    return [
        Kept(arrival, flags, packet_id, next(texts), next(texts)) for arrival, flags, packet_id, *_ in heads.tolist()
    ]
