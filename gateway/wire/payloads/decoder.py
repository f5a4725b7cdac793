"""A batch of messages to a batch of readings, or of updates for the join. A bad message costs only itself."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np
from pydantic_core import from_json

from gateway.errors import BadMessageError
from gateway.records import Bools, Ints, Readings, Update, usable
from gateway.wire.messages import MAX_PAYLOAD, OVERSIZED, REDELIVERED, RETAINED, Messages
from gateway.wire.payloads.binding import PICK_ERRORS, Binding
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.documents import TIME_KEYS
from gateway.wire.payloads.positional import BINARY, layout
from gateway.wire.payloads.reader import MessageReader
from gateway.wire.payloads.roster import Roster
from gateway.wire.payloads.settings import Mapping, PayloadSettings
from gateway.wire.payloads.times import parse_time

_REMEMBERED_TOPICS = 100_000
# One payload's time and packed row, or None if it needs the general way.
Shortcut = Callable[[bytes], tuple[int | None, bytes] | None]


@dataclass(frozen=True, slots=True)
class Rejection:
    topic: bytes
    reason: str
    detail: str


@dataclass(frozen=True, slots=True)
class Decoded:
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
    marks: list[int] = field(default_factory=list)  # the time, or a negative number from `_mark`
    rows: list[bytes] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    retained: list[Update] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


class Decoder:
    def __init__(self, settings: PayloadSettings, channels: Sequence[str], roster: Roster, births: Births) -> None:
        self._roster, self._width, self._missing = roster, len(channels), settings.missing
        self._reader = MessageReader(settings, births)
        self._binding = Binding(channels, settings.mapping.channels)
        self._joined = settings.join is not None
        self._settings = settings
        self._shortcut = _shortcut(settings, self._binding, channels)
        self._devices: dict[bytes, int] = {}  # by topic, for the shortcut

    def decode(self, messages: Messages, now: int) -> Decoded:
        batch, shortcut, known = _Batch(now), self._shortcut, self._devices
        devices, marks, rows = batch.devices, batch.marks, batch.rows
        for topic, payload, flags, packet_id in messages.rows():
            try:
                device = known.get(topic)
                if device is None or flags & (RETAINED | OVERSIZED) or not (shortcut and (quick := shortcut(payload))):
                    self._read(batch, topic, payload, flags, packet_id)
                    continue
            except BadMessageError as error:
                batch.rejections.append(Rejection(topic, error.reason, str(error)))
                continue
            time, row = quick
            devices.append(device)
            marks.append(_mark(0, packet_id, flags) if time is None else time)
            rows.append(row)

        mark = np.array(marks, np.int64)
        timed = mark >= 0
        values = np.frombuffer(b"".join(rows)).reshape(-1, 1 if self._joined else self._width)
        if not self._joined:
            values = usable(values, self._missing)
        readings = Readings(self._roster.names, np.array(devices, np.int64), np.where(timed, mark, now), values)
        identity, may_repeat = np.where(timed, mark, mark >> 4), timed | (mark & REDELIVERED == 0)
        updates = batch.updates if self._joined else None
        return Decoded(readings, identity, may_repeat, batch.rejections, updates, batch.retained)

    def _read(self, batch: _Batch, topic: bytes, payload: bytes, flags: int, packet_id: int) -> None:
        refuse_unread(flags, self._settings)
        problem = None
        checksum = crc32(payload, crc32(topic)) if self._joined else 0
        batch.now += 1  # the join takes equal times for one scan
        for number, (name, time, fields) in enumerate(self._reader.read(topic, payload)):
            try:
                if not self._joined:
                    row = self._binding.row(fields or {})
                elif fields is not None or name in self._roster:
                    columns, values = ((), ()) if fields is None else self._binding.cells(fields)
                    row = _CHECKSUM(number << 32 | checksum)
                else:
                    continue
                device = self._roster.index(name)  # only a good reading makes a device
            except BadMessageError as error:
                # A joined device that has shown some of the channels may well publish others besides.
                if not (self._joined and error.reason == "channels" and name in self._roster):
                    problem = error
                continue
            own = time is not None and time >= 0
            if self._joined:
                update = (device, (time or 0) + (0 if own else batch.now), columns, values)
                (batch.retained if flags & RETAINED else batch.updates).append(update)
                if flags & RETAINED:
                    continue
            elif self._shortcut and len(topic) <= 256:
                if len(self._devices) >= _REMEMBERED_TOPICS:
                    self._devices.clear()
                self._devices[topic] = device
            batch.devices.append(device)
            batch.marks.append(time or 0 if own else _mark(number, packet_id, flags))
            batch.rows.append(row)
        if problem:
            raise problem


def refuse_unread(flags: int, settings: PayloadSettings) -> None:
    """Rejects a message for how it was delivered. Only a join has a use for a retained one."""
    if flags & OVERSIZED:
        raise BadMessageError("size", f"the message is larger than {MAX_PAYLOAD:,} bytes")
    if flags & RETAINED and not (settings.join and settings.join.max_age and settings.format != "sparkplug"):
        raise BadMessageError("retained", "a retained message is the broker's copy of an old reading")


_CHECKSUM = struct.Struct("d").pack


def _mark(number: int, packet_id: int, flags: int) -> int:
    """Stands in for the time of a reading that has none: its place in the message, and how that was delivered."""
    return ~(number << 20 | packet_id << 4 | flags & REDELIVERED)


def _shortcut(settings: PayloadSettings, binding: Binding, channels: Sequence[str]) -> Shortcut | None:
    """A quick way through the commonest payloads: one complete reading, from the device that the topic names."""
    pack, pick, zone = binding.pack, binding.pick, settings.zone

    def from_binary(payload: bytes) -> tuple[None, bytes] | None:
        return (None, pack(*form.unpack(payload))) if len(payload) == form.size else None

    def from_plain_json(payload: bytes) -> tuple[int | None, bytes] | None:
        try:
            document = from_json(payload)
            if type(document) is list:
                return None, pack(*document)
            values = document.get("values")
            row = pack(*(values if type(values) is list else pick(values or document)))
        except (ValueError, AttributeError, struct.error, *PICK_ERRORS):
            return None
        for key in TIME_KEYS:
            if (stamp := document.get(key)) is not None:
                return parse_time(stamp, zone), row
        return None, row

    if settings.join:
        return None
    if settings.format in BINARY:
        form = struct.Struct(layout(settings.format, settings.byte_order, len(channels)))
        return from_binary
    return from_plain_json if settings.format == "json" and settings.mapping == Mapping() else None
