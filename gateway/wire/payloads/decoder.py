"""A batch of messages to a batch of readings, or of updates for the join. A bad message costs only itself."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np

from gateway.errors import BadMessageError
from gateway.records import Ints, Readings, Update, usable
from gateway.wire.messages import MAX_PAYLOAD, OVERSIZED, RETAINED, Messages
from gateway.wire.payloads.binding import Binding
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.reader import MessageReader, time_of
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.payloads.shortcut import shortcut_for
from gateway.wire.payloads.times import is_unset
from gateway.wire.topics import TopicCache

COUNTED = 0x8000  # among a kept message's flags: it gave no reading when it came, and was counted then

_as_row = struct.Struct("d").pack


@dataclass(frozen=True, slots=True)
class Rejection:
    topic: bytes
    reason: str
    detail: str


@dataclass(frozen=True, slots=True)
class Contents:
    """What a batch of messages held."""

    # In a joined stream these serve only to find repeats: a row stands for an update, and its value is a checksum.
    readings: Readings
    identity: Ints  # (n,) the time that the device stated; or if none, a negative number for its place in the message
    message: Ints  # (n,) the place of the row's message in the batch
    rejections: list[Rejection]
    updates: list[Update] | None  # for a joined stream
    retained: list[Update]  # last known values, for the join to start from
    unset_clocks: int  # rows that got the time of arrival, since their device's clock is not set


@dataclass(slots=True)
class _Batch:
    arrival: int  # advances by 1 µs with each message, since the join takes equal times for one scan
    devices: list[int] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)  # as `Contents.identity`
    arrivals: list[int] = field(default_factory=list)
    rows: list[bytes] = field(default_factory=list)  # of native float64
    updates: list[Update] = field(default_factory=list)
    retained: list[Update] = field(default_factory=list)


class Decoder:
    def __init__(
        self, settings: PayloadSettings, channels: Sequence[str], devices: DeviceRegistry, births: Births
    ) -> None:
        self._settings, self._devices, self._joined = settings, devices, settings.join is not None
        self._width = 1 if self._joined else len(channels)
        self._reader = MessageReader(settings, births)
        self._binding = Binding(channels, settings.mapping.channels)
        self._shortcut = shortcut_for(settings, self._binding, len(channels))
        # The device and the channels that `_read` found for a topic whose payload the shortcut could read.
        self._known = TopicCache[tuple[int, Sequence[int]]]()

    def decode(self, messages: Messages, now: int) -> Contents:
        batch, rejections = _Batch(now), []
        for topic, payload, flags, _ in messages.rows():
            batch.arrival += 1
            quick = None if flags & (RETAINED | OVERSIZED) else self._shortcut(payload)
            if quick and (known := self._known.get(topic)):
                (device, columns), (time, content) = known, quick
                if self._joined:
                    batch.updates.append((device, batch.arrival if time is None else time, columns, (content,)))
                batch.devices.append(device)
                batch.arrivals.append(batch.arrival)
                batch.marks.append(-1 if time is None else time)
                batch.rows.append(_as_row(crc32(payload, crc32(topic))) if self._joined else content)
                continue
            try:
                self._read(batch, topic, payload, flags, remember=bool(quick))
            except BadMessageError as error:
                if not flags & COUNTED:
                    rejections.append(Rejection(topic, error.reason, str(error)))

        mark = np.array(batch.marks, np.int64)
        timed, dated = mark >= 0, ~is_unset(mark)
        values = np.frombuffer(b"".join(batch.rows)).reshape(-1, self._width)
        if not self._joined:
            values = usable(values, self._settings.missing)
        readings = Readings(self._devices.names, np.array(batch.devices, np.int64), np.where(dated, mark, now), values)
        updates = batch.updates if self._joined else None
        message, unset_clocks = np.array(batch.arrivals, np.int64) - (now + 1), int((timed & ~dated).sum())
        return Contents(readings, mark, message, rejections, updates, batch.retained, unset_clocks)

    def _read(self, batch: _Batch, topic: bytes, payload: bytes, flags: int, remember: bool) -> None:
        """The general path. A message's good parts are taken even if it is rejected for another."""
        refuse_unread(flags, self._settings)
        problem, message_checksum = None, crc32(payload, crc32(topic)) if self._joined else 0
        parts, before = self._reader.read(topic, payload, batch.arrival, flags), len(batch.rows) + len(batch.retained)
        for number, (name, time, fields) in enumerate(parts):
            if fields is None and name not in self._devices:
                continue  # the death of a device that was never heard
            try:
                columns, values = self._binding.cells(fields) if self._joined and fields is not None else ((), ())
                row = _as_row(number << 32 | message_checksum) if self._joined else self._binding.row(fields or {})
                device = self._devices.index(name)  # only a good reading makes a device
            except BadMessageError as error:
                # A joined device that has shown some of the channels may well publish others besides.
                if not (self._joined and error.reason == "channels" and name in self._devices):
                    problem = error
                continue
            mark = ~number if time is None or time < 0 else time
            if self._joined:
                update = (device, time_of(time, batch.arrival), columns, values)
                (batch.retained if flags & RETAINED else batch.updates).append(update)
            if not flags & RETAINED:
                batch.devices.append(device)
                batch.arrivals.append(batch.arrival)
                batch.marks.append(mark)
                batch.rows.append(row)
            if remember:
                self._known.remember(topic, (device, columns))
        if problem:
            raise problem
        if all(fields is None for *_, fields in parts):
            raise BadMessageError("control", "a birth or a death, with no values")
        if len(batch.rows) + len(batch.retained) == before:
            raise BadMessageError("other_channel", "the model has none of these channels")


def refuse_unread(flags: int, settings: PayloadSettings) -> None:
    """Rejects a message for how it was delivered. Only a join has a use for a retained one."""
    if flags & OVERSIZED:
        raise BadMessageError("size", f"the message is larger than {MAX_PAYLOAD:,} bytes")
    if flags & RETAINED and not (settings.join and settings.join.max_age and settings.format != "sparkplug"):
        raise BadMessageError("retained", "a retained message is the broker's copy of an old reading")
