"""Quick ways through the commonest payloads: one complete reading, or one value, of what the topic names.

They give up at anything unusual, and the general way then decides.
"""

import struct
from array import array
from collections.abc import Callable, Sequence
from itertools import starmap

import orjson

from gateway.errors import BadMessageError
from gateway.wire.payloads.binding import PICK_ERRORS, Binding
from gateway.wire.payloads.documents import TIME_KEYS, time_finder, value_finder
from gateway.wire.payloads.positional import BINARY, layout
from gateway.wire.payloads.settings import Mapping, PayloadSettings
from gateway.wire.payloads.times import parse_time, parse_times

# The payloads' times, if they state any, and their values as rows of native float64.
Shortcut = Callable[[Sequence[bytes]], "tuple[array[int] | None, bytes] | None"]
# A payload's time, if it states one, and its one value.
LoneValue = Callable[[bytes], tuple[int | None, float] | None]


def shortcut_for(settings: PayloadSettings, binding: Binding, width: int) -> Shortcut | None:
    """It takes a whole batch in one tight loop."""
    pack, pick, zone = binding.pack, binding.pick, settings.zone
    usual_key, find_time = TIME_KEYS[0], time_finder(settings.mapping)

    def from_binary(payloads: Sequence[bytes]) -> tuple[None, bytes] | None:
        try:
            return None, b"".join(starmap(pack, map(form.unpack, payloads)))
        except struct.error:
            return None

    def from_plain_json(payloads: Sequence[bytes]) -> "tuple[array[int] | None, bytes] | None":
        stamps, rows = [], []
        try:
            for document in map(orjson.loads, payloads):
                stamp = None
                if type(values := document) is not list:
                    if type(values := document.get("values")) is not list:
                        values = pick(values or document)
                    if (stamp := document.get(usual_key)) is None:
                        stamp = find_time(document)
                stamps.append(stamp)
                rows.append(pack(*values))
            untimed = stamps[0] is None and stamps.count(None) == len(stamps)
            return None if untimed else parse_times(stamps, zone), b"".join(rows)
        except (ValueError, AttributeError, BadMessageError, *PICK_ERRORS):
            return None

    if settings.join:
        return None
    if settings.format in BINARY:
        form = struct.Struct(layout(settings.format, settings.byte_order, width))
        return from_binary
    return from_plain_json if settings.format == "json" and settings.mapping == Mapping() else None


def lone_value_for(settings: PayloadSettings) -> LoneValue | None:
    mapping, zone = settings.mapping, settings.zone
    find_value, find_time = value_finder(mapping), time_finder(mapping)

    def lone_value(payload: bytes) -> tuple[int | None, float] | None:
        try:
            if not payload.startswith(b"{"):
                return None, float(payload)
            document = orjson.loads(payload)
            if type(value := find_value(document)) is not float and type(value) is not int:
                return None
            return None if (stamp := find_time(document)) is None else parse_time(stamp, zone), value
        except (ValueError, BadMessageError):
            return None

    plain = mapping == Mapping(value=mapping.value, time=mapping.time, channels=mapping.channels)
    return lone_value if settings.format == "json" and settings.pattern.has_channel and plain else None
