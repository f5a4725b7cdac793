"""Shortcuts for the commonest payloads: one complete reading, or one value, of the device that the topic names.

They parse with the same functions as the general path, and skip its lists of parts and its binding by name. That
saves about a third of the service's CPU time. At anything unusual they give None, and the general path decides.
"""

import struct
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from gateway.errors import BadMessageError
from gateway.wire.payloads.binding import PICK_ERRORS, Binding
from gateway.wire.payloads.documents import load_json, plain_fields
from gateway.wire.payloads.paths import time_finder
from gateway.wire.payloads.positional import BINARY, layout
from gateway.wire.payloads.settings import Mapping, PayloadSettings
from gateway.wire.payloads.tags import value_finder
from gateway.wire.payloads.times import SURELY_SET, AmbiguousTime, parse_time

# Gives a payload's time, if it states one, and its content: a row of native float64, or on a {channel} topic a number.
Shortcut = Callable[[bytes], tuple[int | None, Any] | None]


def is_plain_json(settings: PayloadSettings) -> bool:
    return settings.format == "json" and not settings.join and settings.mapping in (Mapping(), Mapping(device=""))


def shortcut_for(settings: PayloadSettings, binding: Binding, width: int) -> Shortcut:
    mapping, zone, pack, pick = settings.mapping, settings.zone, binding.pack, binding.pick
    no_extras = binding.extra_row([])
    find_value, find_time = value_finder(mapping), time_finder(mapping.time)

    def binary_row(payload: bytes) -> tuple[None, bytes] | None:
        return (None, pack(*form.unpack(payload)) + no_extras) if len(payload) == form.size else None

    def json_row(payload: bytes) -> tuple[int | None, bytes] | None:
        try:
            document = load_json(payload)
            fields, stamp = plain_fields(document), find_time(document)
            row = pack(*(fields if type(fields) is list else pick(fields)))
            if no_extras:
                row += binding.extra_row(fields)
            time = None if stamp is None else parse_time(stamp, zone)
            return None if type(time) is AmbiguousTime else (time, row)
        except (BadMessageError, *PICK_ERRORS):
            return None

    last_stamp, last_time = None, None  # the sensors of one scan mostly share theirs

    def lone_number(payload: bytes) -> tuple[int | None, float] | None:
        nonlocal last_stamp, last_time
        try:
            if payload[:1] != b"{":
                return None, float(payload)
            document = from_json(payload)
            value, stamp = find_value(document), find_time(document)
            if stamp != last_stamp:
                time = None if stamp is None else parse_time(stamp, zone)
                if time is not None and (type(time) is AmbiguousTime or time < SURELY_SET):
                    return None
                last_stamp, last_time = stamp, time
            return (last_time, float(value)) if type(value) is float or type(value) is int else None
        except (BadMessageError, ValueError, OverflowError):
            return None

    if settings.format in BINARY and not settings.join:
        form = struct.Struct(layout(settings.format, settings.byte_order, width))
        return binary_row
    if is_plain_json(settings):
        return json_row
    only_paths = Mapping(value=mapping.value, time=mapping.time, channels=mapping.channels)
    if settings.format == "json" and settings.pattern.has_channel and mapping == only_paths:
        return lone_number
    return lambda _: None
