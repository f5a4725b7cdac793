"""The usual shapes of JSON, which msgspec decodes in half to two thirds of the time that `load_json` takes.

A decoder skips nothing and bounds the nesting, so what it accepts, `load_json` reads alike. It raises ValueError at
anything else, such as NaN, and `load_json` then decides.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, defstruct, json

from gateway.wire.payloads.documents import TIME_KEYS
from gateway.wire.payloads.settings import Mapping

_Scalar = float | int | str | bool | None
_USUAL_DEPTH = 8
_MOST_DIGITS = 4000  # in a row; `load_json` has a limit a little higher, and msgspec none for a float
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


class Record(Struct, gc=False, forbid_unknown_fields=True):
    """What a payload says of one tag."""

    tag: Any
    value: Any
    time: Any
    quality: Any


def shallow_decoder() -> Callable[[bytes], Any]:
    shape: Any = _Scalar
    for _ in range(_USUAL_DEPTH):
        shape = _Scalar | dict[str, shape] | list[shape]
    return _decoder(shape)


def record_decoder(mapping: Mapping) -> Callable[[bytes], Any] | None:
    """For a list of records that hold only the mapping's keys. Each becomes a `Record`, with no dict in between."""
    keys = {"tag": mapping.tag, "value": mapping.value, "time": mapping.time or None, "quality": mapping.quality}
    given = [key for key in keys.values() if key is not None] + list(TIME_KEYS if mapping.time is None else ())
    flat = all(map(str.isidentifier, given)) and len(set(given)) == len(given) and "." not in (mapping.values or "")
    if not (flat and mapping.tag and mapping.readings is None):
        return None
    # A role that the mapping leaves out can only be None, under a key that is none of the others.
    fields: Any = [(role, _Scalar if key else None, None) for role, key in keys.items()]
    record: Any = defstruct("Record", fields, bases=(Record,), rename=lambda role: keys[role] or f".{role}")
    return _decoder(dict[str, _Scalar | list[record]] if mapping.values else list[record])


def _decoder(shape: Any) -> Callable[[bytes], Any]:
    decoder = json.Decoder(shape)

    def decode(payload: bytes) -> Any:
        if len(payload) > _MOST_DIGITS and b"0" * _MOST_DIGITS in payload.translate(_AS_ZEROS):
            raise ValueError("a number may be too long")
        return decoder.decode(payload)

    return decode
