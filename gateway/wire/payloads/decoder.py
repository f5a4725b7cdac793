"""A batch of messages to a batch of readings, or of updates for the join. A bad message costs only itself."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from zlib import crc32

import numpy as np

from gateway.errors import BadMessageError
from gateway.records import SECOND, Floats, Ints, Readings, Update, usable
from gateway.wire.messages import MAX_PAYLOAD, OVERSIZED, RETAINED, Messages
from gateway.wire.payloads.binding import Binding
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.columns import read_columns
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.named import Candidates
from gateway.wire.payloads.parts import Fields, flatten
from gateway.wire.payloads.reader import MessageReader, NamedPart, refuse_control, time_of
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.payloads.shortcut import is_plain_json, shortcut_for
from gateway.wire.payloads.times import is_unset
from gateway.wire.topics import TopicCache

COUNTED = 0x8000  # among a kept message's flags: it gave no reading when it came, and was counted then
_SAMPLED = 0x10000  # among a message's flags: it is searched for values that the model lacks
_NO_SHORTCUT = RETAINED | OVERSIZED | _SAMPLED
_LEAST_FOR_COLUMNS, _SKIPPED = 24, 20  # messages in a batch; batches that go without, after it has failed
_SAMPLE_EVERY = SECOND // 25
_MOST_UNKNOWN = 100  # names from one batch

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
    unknown: list[str]  # the names of numbers that nothing takes, once for each sighting in a sample of the messages


@dataclass(slots=True)
class _Batch:
    arrival: int  # advances by 1 µs with each message, since the join takes equal times for one scan
    devices: list[int] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)  # as `Contents.identity`
    arrivals: list[int] = field(default_factory=list)
    rows: list[bytes] = field(default_factory=list)  # of native float64
    updates: list[Update] = field(default_factory=list)
    retained: list[Update] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    only_fields: list[int] = field(default_factory=list)  # the rows of whole readings that have no channel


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
        self._width = 1 if self._joined else len(channels) + len(fields)
        self._reader = MessageReader(settings, births)
        self._binding = Binding(channels, settings.mapping.channels, fields)
        self._no_channels = _as_row(math.nan) * len(channels)
        self._shortcut = shortcut_for(settings, self._binding, len(channels))
        # The device and the channels that `_read` found for a topic whose payload the shortcut could read.
        self._known = TopicCache[tuple[int, Sequence[int]]]()
        self._plain_json, self._zone, self._to_skip = is_plain_json(settings), settings.zone, 0
        self._candidates, self._taken, self._sampled_at = Candidates(settings), {*channels, *fields}, 0

    def decode(self, messages: Messages, now: int) -> Contents:
        sampled = None  # the message to search for values that the model lacks
        if messages and abs(now - self._sampled_at) >= _SAMPLE_EVERY:
            self._sampled_at, sampled = now, now % len(messages)  # in effect at random, so each device gets its turn
        if len(messages) >= _LEAST_FOR_COLUMNS and self._plain_json:
            self._to_skip -= 1
            if self._to_skip < 0 and (contents := self._decode_columns(messages, now, sampled)):
                return contents
        return self._decode_each(messages, now, sampled)

    def _decode_columns(self, messages: Messages, now: int, sampled: int | None) -> Contents | None:
        known = list(map(self._known.get, messages.topics))
        if None in known or any(flags & _NO_SHORTCUT for flags in set(messages.flags)):
            return None
        if not (columns := read_columns(messages.payloads, self._binding, self._zone)):
            self._to_skip = _SKIPPED  # odd messages seldom come alone, and each try parses the batch twice
            return None
        (mark, values), devices = columns, np.array(list(map(itemgetter(0), known)), np.int64)  # type: ignore[arg-type]
        batch = _Batch(now)
        if sampled is not None:
            parts = self._reader.read(messages.topics[sampled], messages.payloads[sampled], now, 0)
            batch.unknown = self._unknown_in(parts)
        return self._contents(batch, now, devices, mark, values, np.arange(len(messages)))

    def _decode_each(self, messages: Messages, now: int, sampled: int | None) -> Contents:
        batch, all_flags = _Batch(now), messages.flags
        if sampled is not None:
            all_flags = all_flags.copy()
            all_flags[sampled] |= _SAMPLED
        for topic, payload, flags in zip(messages.topics, messages.payloads, all_flags, strict=True):
            batch.arrival += 1
            quick = None if flags & _NO_SHORTCUT else self._shortcut(payload)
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
                    batch.rejections.append(Rejection(topic, error.reason, str(error)))
        devices, mark, arrivals = (np.array(each, np.int64) for each in (batch.devices, batch.marks, batch.arrivals))
        values = np.frombuffer(b"".join(batch.rows)).reshape(-1, self._width)
        return self._contents(batch, now, devices, mark, values, arrivals - (now + 1))

    def _contents(self, batch: _Batch, now: int, devices: Ints, mark: Ints, values: Floats, message: Ints) -> Contents:
        timed, dated = mark >= 0, ~is_unset(mark)
        if not self._joined:
            values = usable(values, self._settings.missing)
        held = None
        if batch.only_fields:  # that is how they differ from readings whose values are all bad
            held = np.zeros(values.shape, bool)
            held[batch.only_fields] = True
        return Contents(
            readings=Readings(self._devices.names, devices, np.where(dated, mark, now), values, held),
            identity=mark,
            message=message,
            rejections=batch.rejections,
            updates=batch.updates if self._joined else None,
            retained=batch.retained,
            unset_clocks=int(np.count_nonzero(timed & ~dated)),
            unknown=batch.unknown[:_MOST_UNKNOWN],
        )

    def _read(self, batch: _Batch, topic: bytes, payload: bytes, flags: int, remember: bool) -> None:
        """The general path. A message's good parts are taken even if it is rejected for another."""
        refuse_unread(flags, self._settings)
        problem, taken, checksum = None, 0, crc32(payload, crc32(topic)) if self._joined else 0
        parts = self._reader.read(topic, payload, batch.arrival, flags)
        for number, (name, time, fields) in enumerate(parts):
            if fields is None and name not in self._devices:
                continue  # the death of a device that was never heard
            try:
                columns, values, row = self._bind(fields)
                device = self._devices.index(name)  # only a good reading makes a device
            except BadMessageError as error:
                # A joined device that has shown some of the channels may well publish others besides.
                if not (self._joined and error.reason == "channels" and name in self._devices):
                    problem = error
                continue
            taken += 1
            if self._joined:
                update = (device, time_of(time, batch.arrival), columns, values)
                (batch.retained if flags & RETAINED else batch.updates).append(update)
            elif columns:
                batch.only_fields.append(len(batch.rows))
            if not flags & RETAINED:
                batch.devices.append(device)
                batch.arrivals.append(batch.arrival)
                batch.marks.append(~number if time is None or time < 0 else time)
                batch.rows.append(_as_row(number << 32 | checksum) if self._joined else row)
            if remember:
                self._known.remember(topic, (device, columns))
        if (flags & _SAMPLED or not taken) and not problem and len(batch.unknown) < _MOST_UNKNOWN:
            batch.unknown += self._unknown_in(parts)
        if problem:
            raise problem
        refuse_control(parts)
        if not taken:
            raise BadMessageError("other_channel", "the model has none of these channels")

    def _bind(self, fields: Fields | None) -> tuple[Sequence[int], Sequence[float], bytes]:
        """An update's columns and values, or else a whole reading's row. That has columns only if it is all fields."""
        if fields is None:
            return (), (), b""
        binding = self._binding
        try:
            if not self._joined:
                row = binding.row(fields or {})
                return (), (), row + binding.extra_row(fields) if binding.extras else row
            columns, values = binding.cells(fields)
        except BadMessageError as error:
            if error.reason != "channels" or not (extra := binding.extra_cells(fields))[0]:
                raise
            return *extra, self._no_channels + binding.extra_row(fields)
        if binding.extras and (extra := binding.extra_cells(fields))[0]:
            return [*columns, *extra[0]], [*values, *extra[1]], b""
        return columns, values, b""

    def _unknown_in(self, parts: list[NamedPart]) -> list[str]:
        named = (self._candidates.among(flatten(fields)) for *_, fields in parts if isinstance(fields, dict))
        numbers = (name for values in named for name, value in values.items() if not math.isnan(value))
        return [name for name in dict.fromkeys(numbers) if name not in self._taken]


def refuse_unread(flags: int, settings: PayloadSettings) -> None:
    """Rejects a message for how it was delivered. Only a join has a use for a retained one."""
    if flags & OVERSIZED:
        raise BadMessageError("size", f"the message is larger than {MAX_PAYLOAD:,} bytes")
    if flags & RETAINED and not (settings.join and settings.join.max_age and settings.format != "sparkplug"):
        raise BadMessageError("retained", "a retained message is the broker's copy of an old reading")
