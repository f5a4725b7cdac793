"""InfluxDB line protocol: measurement,tag=text field=1.5,count=3i 1773129600000000000"""

import re
from functools import lru_cache
from typing import Any

from gateway.errors import BadMessageError
from gateway.wire.payloads.parts import Part
from gateway.wire.payloads.times import parse_time

# Possessive, so that no line makes them backtrack.
_KEY = r"(?:[^\\ ,=\n]++|\\.)++"
_VALUE = r'"(?:[^"\\]++|\\.)*+"|[^ ,"\s]++'
_LINE = re.compile(
    r'[ \t]*+(?:#.*+|((?:[^\\ \n]++|\\.)++) ++((?:[^\\ "\r\n]++|\\.|"(?:[^"\\]++|\\.)*+")++)(?: ++(\d{1,19}+))?)?\s*+'
)
_FIELD = re.compile(rf"({_KEY})=({_VALUE})(?:,|$)")
_TAG = re.compile(rf",({_KEY})=({_KEY})")
_ESCAPE = re.compile(r"\\([ ,=\\])")
_BOOLEANS = dict.fromkeys(("t", "true"), True) | dict.fromkeys(("f", "false"), False)
_EXPECTED = "expected line protocol, as in pump,asset=p7 flow=41.5"


def parse_influx(payload: bytes, device_tag: str | None, device_in_topic: bool) -> list[Part]:
    """With neither a tag nor a topic to name the device, all of a line's tags do, so that sources never mix."""
    text, at = payload.decode(errors="replace"), 0
    parts: list[Part] = []
    owners: dict[str, str] = {}  # the series that each field came in
    while at < len(text):
        line = _LINE.match(text, at)
        if not line or ((end := line.end()) < len(text) and "\n" not in text[max(line.end(2), at) : end]):
            raise BadMessageError("influx", f"{_EXPECTED}; got {text[at : at + 60]!r}")
        at, (series, pairs, stamp) = end, line.groups()
        if series is None:
            continue
        device, fields = None, _fields(pairs)
        if device_tag:
            if (device := tags_of(series).get(device_tag)) is None:
                raise BadMessageError("device_name", f"expected the tag {device_tag} in {series!r:.200}")
        elif not device_in_topic:
            device = "/".join(tags_of(series).values()) or None
        if device is None and owners.setdefault(next(iter(fields)), series) != series:
            raise BadMessageError("device_name", "the message holds several devices; name their tag in mapping.device")
        parts.append((device, parse_time(int(stamp)) if stamp else None, fields))
    return parts


def tags_of(series: str) -> dict[str, str]:
    return _tags(series) if len(series) <= 256 else _tags.__wrapped__(series)


@lru_cache(maxsize=4096)
def _tags(series: str) -> dict[str, str]:
    return {_ESCAPE.sub(r"\1", key): _ESCAPE.sub(r"\1", value) for key, value in sorted(_TAG.findall(series))}


def _fields(pairs: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    try:
        if '"' not in pairs and "\\" not in pairs:  # splitting is several times as quick as `_FIELD`
            for pair in pairs.split(","):
                key, _, value = pair.partition("=")
                fields[key] = float(value) if value[-1].isdigit() else _typed(value)
            return fields
        at = 0
        while at < len(pairs) and (field := _FIELD.match(pairs, at)):
            fields[_ESCAPE.sub(r"\1", field[1])], at = _typed(field[2]), field.end()
        if at == len(pairs):
            return fields
    except (ValueError, IndexError):
        pass
    raise BadMessageError("influx", f"{_EXPECTED}; got the fields {pairs!r:.60}")


def _typed(value: str) -> float | str:
    if value[0] == '"':
        return value[1:-1]
    return _BOOLEANS[value.lower()] if value.lower() in _BOOLEANS else float(value.rstrip("iu"))
