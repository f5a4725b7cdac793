"""One payload to one reading, for each `--format`."""

import math
import struct
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

from gateway.errors import BadMessageError
from gateway.wire.payloads.times import parse_time

# The reading's time, if it states one, and its values as native float64. `struct` checks count and types in
# one call, and the rows of a batch join into an array without another pass.
Parser = Callable[[bytes], tuple[int | None, bytes]]

_TIME_KEYS = ("ts", "time", "timestamp")


def json_parser(channels: Sequence[str]) -> Parser:
    pack = struct.Struct(f"{len(channels)}d").pack
    by_name = itemgetter(*channels)
    named_values = "values" in channels
    expected = f'{{"ts": ..., "values": [{len(channels)} numbers]}}, or the keys {_listed(channels)}'

    def pick(document: dict[str, Any]) -> Sequence[Any]:
        try:
            return by_name(document)  # type: ignore[no-any-return]
        except KeyError:
            if document.keys().isdisjoint(channels):
                raise BadMessageError("channels", f"expected {expected}; got {_listed(list(document))}") from None
            return [document.get(channel) for channel in channels]

    def pack_with_gaps(values: Sequence[Any]) -> bytes:
        if len(values) != len(channels):
            raise BadMessageError("length", f"expected {len(channels)} values, got {len(values)}")
        for channel, value in zip(channels, values, strict=True):
            if not isinstance(value, float | int | None):
                raise BadMessageError("value", f"expected a number or null for {channel}, got {value!r:.60}")
        return pack(*(math.nan if value is None or abs(value) > 1e308 else value for value in values))

    def parse(payload: bytes) -> tuple[int | None, bytes]:
        try:
            document = from_json(payload)
        except ValueError as error:
            raise BadMessageError("json", f"not JSON ({error}); expected {expected}") from None
        time = None
        if type(document) is dict:
            values = document.get("values")
            if named_values or type(values) is not list:
                values = pick(document)
            for key in _TIME_KEYS:
                if (stamp := document.get(key)) is not None:
                    time = parse_time(stamp)
                    break
        elif type(document) is list:
            values = document
        else:
            raise BadMessageError("shape", f"expected {expected}; got {document!r:.60}")
        try:
            return time, pack(*values)
        except (struct.error, OverflowError):
            return time, pack_with_gaps(values)

    return parse


def float32_parser(channels: Sequence[str]) -> Parser:
    layout = struct.Struct(f"<{len(channels)}f")
    pack = struct.Struct(f"{len(channels)}d").pack

    def parse(payload: bytes) -> tuple[None, bytes]:
        if len(payload) != layout.size:
            raise BadMessageError("length", f"expected {layout.size} bytes of float32, got {len(payload)}")
        return None, pack(*layout.unpack(payload))

    return parse


PARSERS: dict[str, Callable[[Sequence[str]], Parser]] = {"json": json_parser, "float32": float32_parser}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:20]) + (", ..." if len(names) > 20 else "")
