"""Takes PUBLISH packets off an MQTT byte stream in bulk, and leaves every other packet for paho.

paho spends three `recv` calls, several locks and a properties object on each message, which is most of
what a reading would cost. Properties are skipped unread, so none can be malformed either.
"""

import numpy as np

from gateway.wire.messages import OVERSIZED, QOS, Messages

_PUBLISH = 3
_LONGEST_HEADER = 2 + 65_535 + 2  # topic length, topic, packet id


class MalformedStreamError(Exception):
    """The peer does not speak MQTT."""


class Splitter:
    def __init__(self, has_properties: bool, max_packet: int) -> None:
        self._has_properties, self._max_packet = has_properties, max_packet
        self._held: list[bytes] = []  # the start of an unfinished packet
        self._wanted = 0  # bytes that it still lacks, at least
        self._skip = 0  # bytes of an oversized packet still to come

    def feed(self, data: bytes, messages: Messages) -> bytes:
        """Adds the messages that `data` completes to `messages`, and returns the other complete packets."""
        if self._skip:
            self._skip, data = max(self._skip - len(data), 0), data[self._skip :]
        self._held.append(data)
        self._wanted -= len(data)
        if self._wanted > 0:
            return b""
        data = b"".join(self._held)
        others: list[bytes] = []
        try:
            used = self._split(data, messages, others)
        except IndexError:
            raise MalformedStreamError from None
        self._held = [data[used:]] if used < len(data) else []
        return b"".join(others)

    def _split(self, data: bytes, messages: Messages, others: list[bytes]) -> int:
        add_topic, add_payload = messages.topics.append, messages.payloads.append
        add_flags, add_id = messages.flags.append, messages.packet_ids.append
        has_properties, max_packet = self._has_properties, self._max_packet
        at, end = 0, len(data)
        self._wanted = 0
        while at + 1 < end:
            first, length, body = data[at], data[at + 1], at + 2
            if length > 127:
                if body < end and data[body] < 128:  # by far the usual case
                    length, body = length - 128 + (data[body] << 7), body + 1
                else:
                    length, body = _variable_length(data, at + 1)
            stop = body + length
            flags = first & 15
            if length > max_packet:
                if first >> 4 != _PUBLISH:
                    raise MalformedStreamError
                if end < min(stop, body + _LONGEST_HEADER):
                    break
                flags |= OVERSIZED
                self._skip = max(stop - end, 0)
            elif stop > end:
                self._wanted = stop - end
                break
            elif first >> 4 != _PUBLISH:
                others.append(data[at:stop])
                at = stop
                continue
            cursor = body + 2 + (data[body] << 8 | data[body + 1])
            topic, packet_id = data[body + 2 : cursor], 0
            if flags & QOS:
                packet_id = data[cursor] << 8 | data[cursor + 1]
                cursor += 2
            if flags & OVERSIZED:
                cursor = stop
            elif has_properties:
                cursor = sum(_variable_length(data, cursor)) if data[cursor] else cursor + 1
            if cursor > stop:
                raise MalformedStreamError
            add_topic(topic)
            add_payload(data[cursor:stop])
            add_flags(flags)
            add_id(packet_id)
            at = stop
        return at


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
