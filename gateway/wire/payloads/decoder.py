"""A batch of messages to a batch of readings, or of updates for the join. A bad message costs only itself."""

import struct
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from zlib import crc32

import numpy as np

from gateway.errors import BadMessageError
from gateway.records import Bools, Ints, Readings, Update, usable
from gateway.wire.messages import MAX_PAYLOAD, OVERSIZED, REDELIVERED, RETAINED, Messages
from gateway.wire.payloads.binding import Binding
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.parts import Fields
from gateway.wire.payloads.reader import MessageReader
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.payloads.shortcut import lone_value_for, shortcut_for

_REMEMBERED_TOPICS = 100_000
_ORDINARY = frozenset(flags for flags in range(16) if not flags & RETAINED)


@dataclass(frozen=True, slots=True)
class Rejection:
    topic: bytes
    reason: str
    detail: str


@dataclass(frozen=True, slots=True)
class Contents:
    # With `updates`, a row stands for each of those, and its one value is a checksum of the message.
    readings: Readings
    # What tells equal values apart (n,): the reading's own time, or for one that has none its packet id.
    identity: Ints
    # (n,) A reading with no time of its own can equal an earlier one and still be news, unless the broker
    # marks it as sent before.
    may_repeat: Bools
    rejections: list[Rejection]
    updates: list[Update] | None = None  # for a stream that is joined
    retained: list[Update] = field(default_factory=list)  # last known values, for the join to start from


@dataclass(slots=True)
class _Batch:
    now: int
    devices: list[int] = field(default_factory=list)
    marks: "array[int]" = field(default_factory=lambda: array("q"))  # the time, or a negative number from `_mark`
    rows: list[bytes] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    retained: list[Update] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


class Decoder:
    def __init__(
        self, settings: PayloadSettings, channels: Sequence[str], devices: DeviceRegistry, births: Births
    ) -> None:
        self._registry, self._width, self._missing = devices, len(channels), settings.missing
        self._reader = MessageReader(settings, births)
        self._binding = Binding(channels, settings.mapping.channels)
        self._joined = settings.join is not None
        self._settings = settings
        self._shortcut = shortcut_for(settings, self._binding, len(channels))
        self._lone_value = lone_value_for(settings)
        # By topic, what the general way has found, for the shortcuts.
        self._devices: dict[bytes, int] = {}
        self._columns: dict[bytes, Sequence[int]] = {}

    def decode(self, messages: Messages, now: int) -> Contents:
        batch = _Batch(now)
        if not self._take_quickly(batch, messages.topics, messages.payloads, messages.flags, messages.packet_ids):
            for topic, payload, flags, packet_id in messages.rows():
                if not (topic in self._devices and self._take_one(batch, topic, payload, flags, packet_id)):
                    try:
                        self._read(batch, topic, payload, flags, packet_id)
                    except BadMessageError as error:
                        batch.rejections.append(Rejection(topic, error.reason, str(error)))

        mark = np.frombuffer(batch.marks, np.int64)
        timed = mark >= 0
        values = np.frombuffer(b"".join(batch.rows)).reshape(-1, 1 if self._joined else self._width)
        if not self._joined:
            values = usable(values, self._missing)
        time, identity, may_repeat = mark, mark, timed
        if np.count_nonzero(timed) < len(timed):
            time, identity = np.where(timed, mark, now), np.where(timed, mark, mark >> 4)
            may_repeat = timed | (mark & REDELIVERED == 0)
        readings = Readings(self._registry.names, np.fromiter(batch.devices, np.int64, len(mark)), time, values)
        updates = batch.updates if self._joined else None
        return Contents(readings, identity, may_repeat, batch.rejections, updates, batch.retained)

    def _take_quickly(
        self,
        batch: _Batch,
        topics: Sequence[bytes],
        payloads: Sequence[bytes],
        flags: Sequence[int],
        packet_ids: Sequence[int],
    ) -> bool:
        """Takes all of these messages, or none."""
        if not (self._shortcut and topics and _ORDINARY.issuperset(flags)):
            return False
        try:
            devices = list(map(self._devices.__getitem__, topics))
        except KeyError:
            return False
        if not (quick := self._shortcut(payloads)):
            return False
        batch.devices += devices
        batch.marks.extend(quick[0] or map(_mark, repeat(0), packet_ids, flags))
        batch.rows.append(quick[1])
        return True

    def _take_one(self, batch: _Batch, topic: bytes, payload: bytes, flags: int, packet_id: int) -> bool:
        if not self._lone_value:
            return self._take_quickly(batch, (topic,), (payload,), (flags,), (packet_id,))
        if flags not in _ORDINARY or not (found := self._lone_value(payload)):
            return False
        device, (time, value) = self._devices[topic], found
        batch.now += 1
        batch.updates.append((device, batch.now if time is None else time, self._columns[topic], (value,)))
        batch.devices.append(device)
        batch.marks.append(_mark(0, packet_id, flags) if time is None else time)
        batch.rows.append(_CHECKSUM(crc32(payload, crc32(topic))))
        return True

    def _read(self, batch: _Batch, topic: bytes, payload: bytes, flags: int, packet_id: int) -> None:
        if flags not in _ORDINARY:
            refuse_unread(flags, self._settings)
        problem, number = None, -1
        checksum = crc32(payload, crc32(topic)) if self._joined else 0
        batch.now += 1  # the join takes equal times for one scan
        for name, time, fields in self._reader.read(topic, payload):
            number += 1
            try:
                if not self._joined:
                    row = self._binding.row(fields or {})
                elif fields is not None or name in self._registry:
                    columns, values = ((), ()) if fields is None else self._binding.cells(fields)
                    row = _CHECKSUM(number << 32 | checksum)
                else:
                    continue
                device = self._registry.index(name)  # only a good reading makes a device
            except BadMessageError as error:
                # A joined device that has shown some of the channels may well publish others besides.
                if not (self._joined and error.reason == "channels" and name in self._registry):
                    problem = error
                continue
            own = time is not None and time >= 0
            if self._joined:
                update = (device, (time or 0) + (0 if own else batch.now), columns, values)
                (batch.retained if flags & RETAINED else batch.updates).append(update)
                if flags & RETAINED:
                    continue
                if self._lone_value and _is_lone_number(fields, self._reader.channel(topic)):
                    self._remember(topic, device, columns)
            elif self._shortcut:
                self._remember(topic, device, ())
            batch.devices.append(device)
            batch.marks.append(time or 0 if own else _mark(number, packet_id, flags))
            batch.rows.append(row)
        if problem:
            raise problem

    def _remember(self, topic: bytes, device: int, columns: Sequence[int]) -> None:
        if len(self._devices) >= _REMEMBERED_TOPICS:
            self._devices.clear()
            self._columns.clear()
        if len(topic) <= 256:
            self._devices[topic], self._columns[topic] = device, columns


def refuse_unread(flags: int, settings: PayloadSettings) -> None:
    """Rejects a message for how it was delivered. Only a join has a use for a retained one."""
    if flags & OVERSIZED:
        raise BadMessageError("size", f"the message is larger than {MAX_PAYLOAD:,} bytes")
    if flags & RETAINED and not (settings.join and settings.join.max_age and settings.format != "sparkplug"):
        raise BadMessageError("retained", "a retained message is the broker's copy of an old reading")


def _is_lone_number(fields: Fields | None, channel: str | None) -> bool:
    return isinstance(fields, dict) and len(fields) == 1 and type(fields.get(channel or "")) in (int, float)


_CHECKSUM = struct.Struct("d").pack


def _mark(number: int, packet_id: int, flags: int) -> int:
    """Stands in for the time of a reading that has none: its place in the message, and how that was delivered."""
    return ~(number << 20 | packet_id << 4 | flags & REDELIVERED)
