"""A batch of messages to a batch of readings, or of updates for the join. A bad message costs only itself."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, Self
from zlib import crc32

import numpy as np

from gateway.errors import BadMessageError
from gateway.records import SECOND, Floats, Ints, Readings, Update, usable
from gateway.wire.messages import MAX_PAYLOAD, OVERSIZED, RETAINED, Messages
from gateway.wire.payloads.binding import Binding
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.named import Candidates
from gateway.wire.payloads.parts import flatten
from gateway.wire.payloads.reader import MessageReader, NamedPart, refuse_control, time_of
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.payloads.shortcut import UNREAD, Shortcut
from gateway.wire.payloads.times import is_unset
from gateway.wire.topics import TopicCache

COUNTED = 0x8000  # among a kept message's flags: it gave no reading when it came, and was counted then
_SAMPLE_EVERY = SECOND // 25
_MOST_UNKNOWN = 100  # names from one batch
_COLUMNS = 1 << 16  # more than there are, so that one number can hold a device and a column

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
    unknown: list[str]  # the names of numbers that nothing takes, once for each sighting in a sample of the messages

    @property
    def unset_clocks(self) -> int:
        """How many rows got the time of arrival because their device's clock is not set."""
        return int(np.count_nonzero((self.identity >= 0) & (self.identity != self.readings.time)))

    def take(self, rows: Ints) -> Self:
        updates = self.updates and list(map(self.updates.__getitem__, rows.tolist()))
        readings, identity, message = self.readings.take(rows), self.identity[rows], self.message[rows]
        return replace(self, readings=readings, identity=identity, message=message, updates=updates)


@dataclass(slots=True)
class _Batch:
    """What the general path finds in some messages."""

    now: int
    heads: list[tuple[int, int, int]] = field(default_factory=list)  # of each row: message, device and identity
    rows: list[bytes] = field(default_factory=list)  # of native float64
    only_fields: list[int] = field(default_factory=list)  # the rows of whole readings that have no channel
    updates: list[Update] = field(default_factory=list)
    retained: list[Update] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)

    def arrival(self, message: Any) -> Any:
        """For one place or an array of them. Each has its own, since the join takes equal times for one scan."""
        return self.now + 1 + message


class Decoder:
    """`fields` are as in `fields.py`. Their columns come after the channels', in readings and updates alike."""

    def __init__(
        self,
        settings: PayloadSettings,
        channels: Sequence[str],
        devices: DeviceRegistry,
        births: Births,
        fields: Sequence[str] = (),
    ) -> None:
        self._settings, self._devices, self._joined = settings, devices, settings.join is not None
        self._reader = MessageReader(settings, births)
        self._binding = Binding(channels, settings.mapping.channels, fields)
        self._channels = len(channels)
        self._shortcut = Shortcut(settings, self._binding, len(channels))
        # For a topic that the shortcut can read, the device and the first column that the general path found.
        self._sources = TopicCache[int]()
        self._candidates, self._taken, self._sampled_at = Candidates(settings), {*channels, *fields}, 0

    def decode(self, messages: Messages, now: int) -> Contents:
        """The shortcut makes a row for every message. The general path's rows replace those that are of no use."""
        count, batch, (stated, values) = len(messages), _Batch(now), self._shortcut.read(messages.payloads)
        sources = np.fromiter(map(self._sources.get, messages.topics, repeat(-1)), np.int64, count)
        place, (device, column), is_read = np.arange(count), np.divmod(sources, _COLUMNS), stated != UNREAD
        if self._joined:
            time = np.where(is_unset(stated), batch.arrival(place), stated).tolist()
            batch.updates += zip(device.tolist(), time, zip(column.tolist()), zip(values[:, 0].tolist()), strict=True)
            checksums = np.fromiter(map(crc32, messages.payloads), np.int64, count)
            values = _fingerprint(0, column, checksums).astype(float)[:, None]
        usual, sampled = is_read & (sources >= 0), self._sample(count, now)
        if any(flags & (RETAINED | OVERSIZED) for flags in set(messages.flags)):
            usual &= np.array(messages.flags) & (RETAINED | OVERSIZED) == 0
        if sampled is not None and usual[sampled]:
            self._note_unknown(batch, self._reader.read(messages.topics[sampled], messages.payloads[sampled], now, 0))
        if usual.all():
            return self._contents(batch, place, device, stated, values)
        for at, remember in zip(place[~usual].tolist(), is_read[~usual].tolist(), strict=True):
            try:
                self._read(batch, messages, at, remember, at == sampled)
            except BadMessageError as error:
                if not messages.flags[at] & COUNTED:
                    batch.rejections.append(Rejection(messages.topics[at], error.reason, str(error)))
        found = np.array(batch.heads, np.int64).reshape(-1, 3).T
        message, device, identity = np.hstack([[place, device, stated], found])
        values = np.append(values, np.frombuffer(b"".join(batch.rows))).reshape(-1, values.shape[1])
        rows = np.append(place[usual], np.arange(count, len(values)))
        return self._contents(batch, message, device, identity, values).take(rows[message[rows].argsort(kind="stable")])

    def _sample(self, count: int, now: int) -> int | None:
        """Now and then, the place of a message to search for values that the model lacks."""
        if not count or abs(now - self._sampled_at) < _SAMPLE_EVERY:
            return None
        self._sampled_at = now
        return now % count  # in effect at random, so each device gets its turn

    def _contents(self, batch: _Batch, message: Ints, device: Ints, identity: Ints, values: Floats) -> Contents:
        held = None
        if not self._joined:
            values = usable(values, self._settings.missing)
        if batch.only_fields:  # that is how they differ from readings whose values are all bad
            held = np.zeros(values.shape, bool)
            held[-len(batch.rows) :][batch.only_fields] = True
        time = np.where(is_unset(identity), batch.now, identity)
        return Contents(
            readings=Readings(self._devices.names, device, time, values, held),
            identity=identity,
            message=message,
            rejections=batch.rejections,
            updates=batch.updates if self._joined else None,
            retained=batch.retained,
            unknown=batch.unknown[:_MOST_UNKNOWN],
        )

    def _read(self, batch: _Batch, messages: Messages, at: int, remember: bool, sampled: bool) -> None:
        """The general path. A message's good parts are taken even if it is rejected for another."""
        topic, payload, flags = messages.topics[at], messages.payloads[at], messages.flags[at]
        refuse_unread(flags, self._settings)
        problem, taken, arrival = None, 0, batch.arrival(at)
        checksum = crc32(payload) if self._joined else 0
        parts = self._reader.read(topic, payload, arrival, flags)
        for number, (name, time, fields) in enumerate(parts):
            if fields is None and name not in self._devices:
                continue  # the death of a device that was never heard
            try:
                columns, values = ((), ()) if fields is None else self._binding.cells(fields)
                row = b"" if fields is None or self._joined else self._binding.row(fields, columns, values)
                device = self._devices.index(name)  # only a good reading makes a device
            except BadMessageError as error:
                # A joined device that has shown some of the channels may well publish others besides.
                if not (self._joined and error.reason == "channels" and name in self._devices):
                    problem = error
                continue
            taken, column = taken + 1, columns[0] if columns else 0
            if self._joined:
                update = (device, time_of(time, arrival), columns, values)
                (batch.retained if flags & RETAINED else batch.updates).append(update)
            elif column >= self._channels:
                batch.only_fields.append(len(batch.rows))
            if not flags & RETAINED:
                batch.heads.append((at, device, ~number if time is None or time < 0 else time))
                batch.rows.append(_as_row(_fingerprint(number, column, checksum)) if self._joined else row)
            if remember:
                self._sources.remember(topic, device * _COLUMNS + column)
        if problem:
            raise problem
        if (sampled or not taken) and len(batch.unknown) < _MOST_UNKNOWN:
            self._note_unknown(batch, parts)
        refuse_control(parts)
        if not taken:
            raise BadMessageError("other_channel", "the model has none of these channels")

    def _note_unknown(self, batch: _Batch, parts: list[NamedPart]) -> None:
        named = (self._candidates.among(flatten(fields)) for *_, fields in parts if isinstance(fields, dict))
        numbers = (name for values in named for name, value in values.items() if not math.isnan(value))
        batch.unknown += [name for name in dict.fromkeys(numbers) if name not in self._taken]


def _fingerprint(part: int, column: Any, checksum: Any) -> Any:
    """Tells a device's updates apart, by their place in the message, first column and payload. It takes arrays too."""
    return (part * _COLUMNS + column) << 32 | checksum


def refuse_unread(flags: int, settings: PayloadSettings) -> None:
    """Rejects a message for how it was delivered. Only a join has a use for a retained one."""
    if flags & OVERSIZED:
        raise BadMessageError("size", f"the message is larger than {MAX_PAYLOAD:,} bytes")
    if flags & RETAINED and not (settings.join and settings.join.max_age and settings.format != "sparkplug"):
        raise BadMessageError("retained", "a retained message is the broker's copy of an old reading")
