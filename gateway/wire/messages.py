"""A batch of MQTT messages, held as columns so that the hot path makes no object for each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

# Bits of `Messages.flags`. The first three are those of MQTT's fixed header.
RETAINED = 0x01
QOS = 0x06
REDELIVERED = 0x08
OVERSIZED = 0x100  # the payload was skipped unread
UNORDERED = 0x200  # set on a whole batch, whose order of arrival means nothing
QUEUED = 0x400  # it waited at the broker while the gateway was away

MAX_PAYLOAD = 1 << 20  # bytes in a message of readings


@dataclass(slots=True)
class Messages:
    topics: list[bytes] = field(default_factory=list)
    payloads: list[bytes] = field(default_factory=list)
    flags: list[int] = field(default_factory=list)
    packet_ids: list[int] = field(default_factory=list)  # 0 at QoS 0

    def __len__(self) -> int:
        return len(self.topics)

    def append(self, topic: bytes, payload: bytes, flags: int = 0, packet_id: int = 0) -> Self:
        self.topics.append(topic)
        self.payloads.append(payload)
        self.flags.append(flags)
        self.packet_ids.append(packet_id)
        return self

    def extend(self, later: Self) -> None:
        for row in later.rows():
            self.append(*row)

    def rows(self) -> Iterator[tuple[bytes, bytes, int, int]]:
        return zip(self.topics, self.payloads, self.flags, self.packet_ids, strict=True)

    def extract(self, topic: bytes) -> list[tuple[bytes, int]]:
        """Removes the messages on `topic` and returns their payloads and packet ids."""
        found = []
        while topic in self.topics:
            at = self.topics.index(topic)
            found.append((self.payloads[at], self.packet_ids[at]))
            del self.topics[at], self.payloads[at], self.flags[at], self.packet_ids[at]
        return found
