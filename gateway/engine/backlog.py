"""Messages that wait, as they came, for a model that can decode them."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np

from gateway.engine.ingest import Batch
from gateway.records import Arrays
from gateway.wire.messages import Messages
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.routing import Router

FULL = 48 << 20  # bytes at which they can wait no longer; at twice that, the oldest go
_OVERHEAD = 200  # bytes of memory for each message


class Kept(NamedTuple):
    arrival: int
    flags: int
    packet_id: int
    topic: bytes
    payload: bytes

    @property
    def size(self) -> int:
        return _OVERHEAD + len(self.topic) + len(self.payload)


class Backlog:
    def __init__(self) -> None:
        self.kept: deque[Kept] = deque()
        self.dropped = 0  # messages; the service counts them as lost and resets this
        self._bytes = 0
        self._unjournalled: list[Kept] = []

    @property
    def full(self) -> bool:
        return self._bytes > FULL

    def add(self, kept: Kept) -> None:
        self._unjournalled.append(kept)
        self.dropped += self._keep([kept])

    def news(self) -> Arrays:
        """What has been added since the last call, for `load`."""
        news, self._unjournalled = self._unjournalled, []
        return _packed(news) if news else {}

    def dump(self) -> Arrays:
        return _packed(self.kept)

    def load(self, arrays: Arrays) -> None:
        """Takes a dump, or the news after one. What does not fit was counted when it was first dropped."""
        if "heads" in arrays:
            heads, content = arrays["heads"], arrays["content"].tobytes()
            texts = (content[a:b] for a, b in pairwise(accumulate(heads[:, 3:].ravel().tolist(), initial=0)))
            self._keep([Kept(head[0], head[1], head[2], next(texts), next(texts)) for head in heads.tolist()])

    def _keep(self, messages: list[Kept]) -> int:
        self.kept += messages
        self._bytes += sum(kept.size for kept in messages)
        before = len(self.kept)
        while self._bytes > 2 * FULL:
            self._bytes -= self.kept.popleft().size
        return before - len(self.kept)


def as_batches(messages: Iterable[Kept], routes: Sequence[PayloadSettings]) -> Iterator[Batch]:
    """Routes are looked up now, since the settings may have changed while the messages waited."""
    router = Router([route.pattern for route in routes])
    for (route, arrival), together in groupby(messages, lambda kept: (router.destination(kept.topic), kept.arrival)):
        batch = Messages()
        for kept in together:
            batch.append(kept.topic, kept.payload, kept.flags, kept.packet_id)
        yield route, batch, arrival


def _packed(messages: Sequence[Kept]) -> Arrays:
    heads = [(*kept[:3], len(kept.topic), len(kept.payload)) for kept in messages]
    content = b"".join(text for kept in messages for text in (kept.topic, kept.payload))
    return {"heads": np.array(heads, np.int64).reshape(-1, 5), "content": np.frombuffer(content, np.uint8)}
