"""The `json` encoding: scores alone, readable by anything."""

import json
import zlib
from decimal import Decimal
from typing import Annotated

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import to_json
from typing_extensions import TypedDict

from gateway.errors import explain
from gateway.records import SECOND, Floats
from gateway.wire.frames.frame import (
    HASH_DIGITS,
    MAX_CELLS,
    MAX_READINGS,
    MAX_SCORE,
    Header,
    Labels,
    check_width,
    damaged,
    oversized,
    unknown_format,
)

_OPENING = b'{"format_version":1,'


class _Reading(TypedDict):
    device: str
    ts: Annotated[Decimal, Field(ge=-(10**12), le=10**12)]  # a double cannot hold every microsecond
    scores: list[Annotated[float, Field(ge=-MAX_SCORE, le=MAX_SCORE)] | None]


class _Document(TypedDict):
    model: Annotated[str, Field(pattern=r"^[^@]+@v[0-9]{1,10}$")]
    model_hash: Annotated[str, Field(pattern=f"^[0-9a-f]{{{HASH_DIGITS}}}$")]
    stream: int
    first: int
    readings: list[_Reading]


_DOCUMENT = TypeAdapter(_Document)


def write(header: Header, labels: Labels, scores: Floats) -> bytes:
    names = [to_json(name) for name in labels.names]
    # One call writes every number; splitting at the brackets gives each reading its own.
    numbers = to_json(scores.tolist(), inf_nan_mode="null")[2:-2].split(b"],[")
    readings = b",".join(
        b'{"device":%b,"ts":%b,"scores":[%b]}' % (names[device], _seconds(time), row)
        for device, time, row in zip(labels.device.tolist(), labels.time.tolist(), numbers, strict=True)
    )
    place = (header.model_ref.encode(), header.model_hash.encode(), header.stream, header.first)
    content = _OPENING + b'"model":"%b","model_hash":"%b","stream":%d,"first":%d,"readings":[%b]' % (*place, readings)
    return content + _closing(content)


def read(frame: bytes) -> tuple[Header, Labels, Floats]:
    document = _parse(frame)
    readings = document["readings"]
    name, _, version = document["model"].partition("@v")
    header = Header(name, int(version), document["model_hash"], document["stream"], document["first"], len(readings))
    header.checked()
    k = len(readings[0]["scores"])
    check_width(header.count, k)
    if any(len(reading["scores"]) != k for reading in readings):
        raise damaged("its readings have different numbers of scores")
    names: dict[str, int] = {}
    device = np.array([names.setdefault(reading["device"], len(names)) for reading in readings])
    time = np.array([round(reading["ts"] * SECOND) for reading in readings])
    scores = np.array([reading["scores"] for reading in readings], np.float64)
    return header, Labels(list(names), device, time).checked(), scores


def _parse(frame: bytes) -> _Document:
    if not frame.startswith(_OPENING):
        raise unknown_format("format")
    size = len(_closing(b""))
    if frame[-size:] != _closing(frame[:-size]):
        raise damaged("its checksum is wrong")
    # Counted before parsing, which takes a hundred bytes for each item. Names may hold commas too.
    if frame.count(b",") > MAX_CELLS + 132 * MAX_READINGS:
        raise oversized("it has too many values")
    try:
        return _DOCUMENT.validate_python(json.loads(frame, parse_float=Decimal))
    except ValidationError as error:
        raise damaged(explain(error)) from None
    except (ValueError, ArithmeticError, RecursionError):
        raise damaged("it is not valid JSON") from None


def _seconds(time: int) -> bytes:
    digits = b"%d.%06d" % divmod(abs(time), SECOND)
    return b"-" * (time < 0) + digits.rstrip(b"0").rstrip(b".")


def _closing(content: bytes) -> bytes:
    return b',"crc32":"%08x"}' % zlib.crc32(content)
