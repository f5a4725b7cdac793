"""A shortcut for the commonest payloads: one whole reading, or one value, of the device that the topic names.

It parses as the general path does, but goes from there straight to a row of numbers, and reads a batch's times
together. That halves the service's CPU time. Whatever is unusual it leaves unread, and the general path decides.
"""

import math
import struct
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import tzinfo
from typing import Any

import numpy as np
from pydantic_core import from_json

from gateway.errors import BadMessageError
from gateway.fields import coded
from gateway.records import Floats, Ints
from gateway.wire.payloads.binding import PICK_ERRORS, Binding
from gateway.wire.payloads.paths import time_finder
from gateway.wire.payloads.positional import BINARY, layout
from gateway.wire.payloads.settings import Mapping, PayloadSettings
from gateway.wire.payloads.tags import value_finder
from gateway.wire.payloads.times import EPOCH_UNIT_BOUNDS, EPOCH_UNITS, AmbiguousTime, parse_time

UNTIMED, UNREAD = -1, -2  # in place of a time
_EXACT = 2**53  # a float holds every whole number below this
_UNUSUAL = (ValueError, AttributeError, *PICK_ERRORS)

_pack_one = struct.Struct("d").pack


class Shortcut:
    def __init__(self, settings: PayloadSettings, binding: Binding, channels: int) -> None:
        mapping, self._binding, self._zone = settings.mapping, binding, settings.zone
        self._find_value, self._find_time = value_finder(mapping), time_finder(mapping.time)
        self._width = 1 if settings.join else channels + len(binding.extras)
        self._pack_extras = struct.Struct(f"{len(binding.extras)}d").pack
        self._rows: Callable[[Iterator[bytes], list[bytes], list[Any]], None] | None = None
        only_paths = Mapping(value=mapping.value, time=mapping.time, channels=mapping.channels)
        if settings.format in BINARY and not settings.join:
            self._form = struct.Struct(layout(settings.format, settings.byte_order, channels))
            self._rows = self._binary_rows
        elif settings.format == "json" and not settings.join and mapping in (Mapping(), Mapping(device="")):
            self._rows = self._json_rows
        elif settings.format == "json" and settings.pattern.has_channel and mapping == only_paths:
            self._rows = self._lone_values

    def read(self, payloads: list[bytes]) -> tuple[Ints, Floats]:
        """Each payload's time, and its row: the channels and then the fields, or on a {channel} topic the value."""
        if self._rows is None:
            return np.full(len(payloads), UNREAD), np.zeros((len(payloads), self._width))
        rows: list[bytes] = []  # of native float64
        stamps: list[Any] = []
        unread, remaining = [], iter(payloads)
        while len(rows) < len(payloads):
            try:
                self._rows(remaining, rows, stamps)
            except _UNUSUAL:
                unread.append(len(rows))
                rows.append(_pack_one(math.nan) * self._width)
                stamps.append(stamps[-1] if stamps else None)  # like the others, so that they are still read together
        times = _times(stamps, self._zone)
        times[unread] = UNREAD
        return times, np.frombuffer(b"".join(rows)).reshape(-1, self._width)

    # Each of these adds a row and a stamp for one payload after another, until one is unusual.

    def _json_rows(self, payloads: Iterator[bytes], rows: list[bytes], stamps: list[Any]) -> None:
        binding, pack, pick = self._binding, self._binding.pack, self._binding.pick
        for document in map(from_json, payloads):
            if type(document) is list:
                fields, stamp = document, None
            else:
                fields, stamp = document.get("values", document), document.get("ts") or self._find_time(document)
            values = fields if type(fields) is list else pick(fields)
            try:
                row = pack(*values)
            except struct.error:
                row = pack(*[math.nan if value is None else value for value in values])
            if binding.extras:
                row += self._pack_extras(*map(coded, map(binding.extras_in(fields).get, binding.extras)))
            rows.append(row)
            stamps.append(stamp)

    def _lone_values(self, payloads: Iterator[bytes], rows: list[bytes], stamps: list[Any]) -> None:
        find_value, find_time = self._find_value, self._find_time
        for document in map(from_json, payloads):
            rows.append(_pack_one(find_value(document)))
            stamps.append(find_time(document))

    def _binary_rows(self, payloads: Iterator[bytes], rows: list[bytes], stamps: list[Any]) -> None:
        pack, no_fields = self._binding.pack, _pack_one(math.nan) * len(self._binding.extras)
        for values in map(self._form.unpack, payloads):
            rows.append(pack(*values) + no_fields)
            stamps.append(None)


def _times(stamps: list[Any], zone: tzinfo | None) -> Ints:
    if set(map(type, stamps)) in ({float}, {int}, {float, int}):
        with suppress(OverflowError):
            numbers = np.array(stamps, float)
            low, high = numbers.min(), numbers.max()
            unit = EPOCH_UNITS[band := bisect(EPOCH_UNIT_BOUNDS, high)]
            if low >= 0 and bisect(EPOCH_UNIT_BOUNDS, low) == band and unit >= 1 and high * unit < _EXACT:
                return np.array(np.rint(numbers * unit), np.int64)
    times, last, time = [], None, UNTIMED
    for stamp in stamps:
        if stamp != last or type(stamp) is not type(last):  # the sensors of one scan mostly share theirs
            last, time = stamp, _time(stamp, zone)
        times.append(time)
    return np.array(times, np.int64)


def _time(stamp: Any, zone: tzinfo | None) -> int:
    try:
        time = UNTIMED if stamp is None else parse_time(stamp, zone)
    except BadMessageError:
        return UNREAD
    return UNREAD if type(time) is AmbiguousTime else time
