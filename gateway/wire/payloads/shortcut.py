"""A quick way through the commonest payloads: each one complete reading, from the device that its topic names.

It takes a whole batch in one tight loop. It gives up at anything unusual, and the general way then decides.
"""

import struct
from array import array
from collections.abc import Callable, Sequence
from itertools import starmap

import orjson

from gateway.errors import BadMessageError
from gateway.wire.payloads.binding import PICK_ERRORS, Binding
from gateway.wire.payloads.documents import TIME_KEYS, default_time
from gateway.wire.payloads.positional import BINARY, layout
from gateway.wire.payloads.settings import Mapping, PayloadSettings
from gateway.wire.payloads.times import parse_times

# The payloads' times, if they state any, and their values as rows of native float64.
Shortcut = Callable[[Sequence[bytes]], "tuple[array[int] | None, bytes] | None"]


def shortcut_for(settings: PayloadSettings, binding: Binding, width: int) -> Shortcut | None:
    pack, pick, zone, usual_key = binding.pack, binding.pick, settings.zone, TIME_KEYS[0]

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
                        stamp = default_time(document)
                stamps.append(stamp)
                rows.append(pack(*values))
            untimed = stamps[0] is None and stamps.count(None) == len(stamps)
            return None if untimed else parse_times(stamps, zone), b"".join(rows)
        except (ValueError, AttributeError, struct.error, BadMessageError, *PICK_ERRORS):
            return None

    if settings.join:
        return None
    if settings.format in BINARY:
        form = struct.Struct(layout(settings.format, settings.byte_order, width))
        return from_binary
    return from_plain_json if settings.format == "json" and settings.mapping == Mapping() else None
