"""Takes PUBLISH packets off an MQTT byte stream in bulk, and leaves every other packet for paho.

paho spends three `recv` calls, several locks and a properties object on each message, which is most of
what a reading would cost. Properties are skipped unread, so none can be malformed either.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from gateway.wire.messages import OVERSIZED, QOS, Messages

_PUBLISH = 0x30
_LONGEST_HEADER = 2 + 65_535 + 2  # topic length, topic, packet id
# A packet's first bytes give its type, its length and its topic's, so all that begin alike have one layout.
_KEY, _MOST_LAYOUTS = 5, 16_384


class MalformedStreamError(Exception):
    """The peer does not speak MQTT."""


class Splitter:
    def __init__(self, has_properties: bool, max_packet: int) -> None:
        self._has_properties, self._max_packet = has_properties, max_packet
        self._held: list[bytes] = []  # the start of an unfinished packet
        self._wanted = 0  # bytes that it still lacks, at least
        self._skip = 0  # bytes of an oversized packet still to come
        self._layouts: dict[bytes, tuple[Callable[[bytes, int], tuple[Any, ...]], int]] = {}  # a reader and a size

    def feed(self, data: bytes, messages: Messages) -> bytes:
        """Adds the messages that `data` completes to `messages`, and returns the other complete packets."""
        if self._skip:
            self._skip, data = max(self._skip - len(data), 0), data[self._skip :]
        self._held.append(data)
        self._wanted -= len(data)
        if self._wanted > 0:
            return b""
        data = b"".join(self._held)
        fields: list[Any] = []  # of each message: first byte, topic, packet id, properties' first byte, the rest
        others: list[bytes] = []
        used = self._split(data, fields, others)
        _add(messages, fields)
        self._held = [data[used:]] if used < len(data) else []
        return b"".join(others)

    def _split(self, data: bytes, fields: list[Any], others: list[bytes]) -> int:
        """Returns how many bytes are done with."""
        at, layouts = 0, self._layouts
        self._wanted = 0
        while at + 1 < len(data):
            try:
                while True:
                    unpack, size = layouts[data[at : at + _KEY]]
                    fields += unpack(data, at)
                    at += size
            except (KeyError, struct.error):  # a new kind of packet, or the end of the data
                if at + 1 >= len(data) or not (size := self._take_one(data, at, fields, others)):
                    break
                at += size
        return at

    def _take_one(self, data: bytes, at: int, fields: list[Any], others: list[bytes]) -> int:
        """Returns the size of the packet at `at`, or 0 if more of it must come first."""
        first, (length, body) = data[at], _variable_length(data, at + 1)
        stop, publish = body + length, first & 0xF0 == _PUBLISH
        if oversized := length > self._max_packet:
            if not publish:
                raise MalformedStreamError
            if len(data) < min(stop, body + _LONGEST_HEADER):
                return 0
            self._skip = max(stop - len(data), 0)
        elif stop > len(data):
            self._wanted = stop - len(data)
            return 0
        elif not publish:
            others.append(data[at:stop])
            return stop - at

        topic = int.from_bytes(data[body : body + 2])
        # A field that the packet lacks is read as empty.
        packet_id, properties = "H" if first & QOS else "0s", "B" if self._has_properties else "0s"
        head = f">B{body + 1 - at}x{topic}s{packet_id}"
        if (payload := stop - at - struct.calcsize(head + properties)) < 0:
            raise MalformedStreamError
        if oversized:
            fields += first | OVERSIZED, *struct.unpack_from(head, data, at)[1:], 0, b""
            return stop - at
        layout = struct.Struct(f"{head}{properties}{payload}s")
        fields += layout.unpack_from(data, at)
        if body + 2 <= at + _KEY:
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            self._layouts[data[at : at + _KEY]] = layout.unpack_from, layout.size
        return layout.size


def _add(messages: Messages, fields: list[Any]) -> None:
    firsts, topics, packet_ids, properties, payloads = (fields[column::5] for column in range(5))
    if any(properties):
        payloads = list(map(_past_properties, properties, payloads))
    messages.topics += topics
    messages.payloads += payloads
    messages.flags += [first ^ _PUBLISH for first in firsts]
    messages.packet_ids += packet_ids if all(packet_ids) else [each or 0 for each in packet_ids]


def _past_properties(first: int, rest: bytes) -> bytes:
    """The payload, given the first byte of the properties' length and all that follows it."""
    start = first if first < 128 else sum(_variable_length(bytes([first]) + rest[:3], 0)) - 1
    if start > len(rest):
        raise MalformedStreamError
    return rest[start:]


def pubacks(packet_ids: list[int]) -> bytes:
    """One PUBACK for each id, in order."""
    return (np.array(packet_ids, np.uint32) | 0x4002_0000).astype(">u4").tobytes()


def _variable_length(data: bytes, at: int) -> tuple[int, int]:
    """MQTT's variable byte integer, and the position after it. If it is cut short, that lies past the end."""
    value = 0
    for count, byte in enumerate(data[at : at + 4]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, at + count + 1
    if at + 4 <= len(data):
        raise MalformedStreamError
    return 0, len(data) + 1
