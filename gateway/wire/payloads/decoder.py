"""A batch of messages to a batch of readings. A bad message costs only itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gateway.errors import BadMessageError
from gateway.records import Bools, Ints, Readings, usable
from gateway.wire.messages import MAX_PAYLOAD, OVERSIZED, REDELIVERED, RETAINED, Messages
from gateway.wire.payloads.formats import PARSERS
from gateway.wire.payloads.roster import Roster
from gateway.wire.topics import TopicPattern

_REMEMBERED_TOPICS = 100_000


@dataclass(frozen=True, slots=True)
class Rejection:
    topic: bytes
    reason: str
    detail: str


@dataclass(frozen=True, slots=True)
class Decoded:
    readings: Readings
    # What tells equal values apart (n,): the reading's own time, or for one that has none its packet id.
    identity: Ints
    # (n,) A reading with no time of its own can equal an earlier one and still be news, unless the broker
    # marks it as sent before.
    may_repeat: Bools
    rejections: list[Rejection]


class Decoder:
    def __init__(self, pattern: TopicPattern, format_name: str, channels: Sequence[str], roster: Roster) -> None:
        self._pattern, self._roster, self._width = pattern, roster, len(channels)
        self._parse = PARSERS[format_name](channels)
        self._devices: dict[bytes, int] = {}  # by topic

    def decode(self, messages: Messages, now: int) -> Decoded:
        parse, known = self._parse, self._devices
        devices: list[int] = []
        marks: list[int] = []  # the time, or a negative number made of the packet id and the REDELIVERED bit
        rows: list[bytes] = []
        rejections = []
        columns = zip(messages.topics, messages.payloads, messages.flags, messages.packet_ids, strict=True)
        for topic, payload, flags, packet_id in columns:
            try:
                if flags & (RETAINED | OVERSIZED):
                    raise _unread(flags)
                device = known.get(topic)
                if device is None:
                    name = self._device_name(topic)
                    time, row = parse(payload)
                    device = self._enrol(topic, name)  # only a good reading makes a device
                else:
                    time, row = parse(payload)
            except BadMessageError as error:
                rejections.append(Rejection(topic, error.reason, str(error)))
                continue
            devices.append(device)
            marks.append(~(packet_id << 4 | flags & REDELIVERED) if time is None else time)
            rows.append(row)

        mark = np.array(marks, np.int64)
        timed = mark >= 0
        values = usable(np.frombuffer(b"".join(rows)).reshape(-1, self._width))
        readings = Readings(self._roster.names, np.array(devices, np.int64), np.where(timed, mark, now), values)
        return Decoded(readings, np.where(timed, mark, mark >> 4), timed | (mark & REDELIVERED == 0), rejections)

    def _device_name(self, topic: bytes) -> str:
        try:
            return self._pattern.device(topic.decode())
        except UnicodeDecodeError:
            raise BadMessageError("topic", "the topic is not UTF-8") from None

    def _enrol(self, topic: bytes, name: str) -> int:
        device = self._roster.index(name)
        if len(self._devices) >= _REMEMBERED_TOPICS:
            self._devices.clear()
        if len(topic) <= 256:
            self._devices[topic] = device
        return device


def _unread(flags: int) -> BadMessageError:
    if flags & OVERSIZED:
        return BadMessageError("size", f"the message is larger than {MAX_PAYLOAD:,} bytes")
    return BadMessageError("retained", "a retained message is the broker's copy of an old reading")
