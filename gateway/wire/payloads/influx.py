"""InfluxDB line protocol: measurement,tag=text field=1.5,count=3i 1773129600000000000"""

import re
from collections.abc import Iterator
from typing import Any

from gateway.errors import BadMessageError
from gateway.names import listed
from gateway.records import MAX_CHANNELS
from gateway.wire.payloads.parts import Part
from gateway.wire.payloads.settings import Mapping
from gateway.wire.payloads.times import parse_time
from gateway.wire.topics import TopicCache

MEASUREMENT = "_measurement"  # how a mapping names it, as InfluxDB's queries do

# Possessive, so that no line makes them backtrack.
_KEY = r"(?:[^\\ ,=\n]++|\\.)++"
_VALUE = r'"(?:[^"\\]++|\\.)*+"|[^ ,"\s]++'
_LINE = re.compile(
    r'[ \t]*+(?:#.*+|((?:[^\\ \n]++|\\.)++) ++((?:[^\\ "\r\n]++|\\.|"(?:[^"\\]++|\\.)*+")++)(?: ++(-?\d{1,19}+))?)?\s*+'
)
_FIELD = re.compile(rf"({_KEY})=({_VALUE})(?:,|$)")
_TAG = re.compile(rf",({_KEY})=({_KEY})")
_ESCAPE = re.compile(r"\\([ ,=\\])")
_BOOLEANS = dict.fromkeys(("t", "true"), True) | dict.fromkeys(("f", "false"), False)
_EXPECTED = "expected line protocol, as in pump,asset=p7 flow=41.5"


def lines_of(payload: bytes) -> Iterator[tuple[str, int | None, dict[str, Any]]]:
    """Each line's series, which is its measurement and tags; its time; and its fields."""
    text, at = payload.decode(errors="replace"), 0
    while at < len(text):
        line = _LINE.match(text, at)
        if not line or ((end := line.end()) < len(text) and "\n" not in text[max(line.end(2), at) : end]):
            raise BadMessageError("influx", f"{_EXPECTED}; got {text[at : at + 60]!r}")
        at, (series, pairs, stamp) = end, line.groups()
        if series is not None:
            yield series, parse_time(int(stamp)) if stamp else None, _fields(pairs)


def tags_of(series: str) -> dict[str, str]:
    """The measurement is among them, under MEASUREMENT."""
    pairs = [(MEASUREMENT, re.split(r"(?<!\\),", series, maxsplit=1)[0]), *sorted(_TAG.findall(series))]
    return {_ESCAPE.sub(r"\1", key): _ESCAPE.sub(r"\1", value) for key, value in pairs}


def channels_of(fields: dict[str, Any], measurement: str, prefix: str = "") -> dict[str, Any]:
    """A line's only number is often just called `value`. Its measurement then names it."""
    if "value" in fields and sum(type(each) is not str for each in fields.values()) == 1:
        return {f"{measurement}.{prefix}".strip("."): fields["value"]}
    return {f"{prefix}.{key}": value for key, value in fields.items()} if prefix else fields


class InfluxParser:
    """With neither a mapping nor a topic to name the device, all of a line's tags do, so that sources never mix."""

    def __init__(self, mapping: Mapping, device_in_topic: bool) -> None:
        self._device_tags = [mapping.device] if isinstance(mapping.device, str) else mapping.device or []
        self._name_by, self._by_topic = mapping.name_by, device_in_topic or mapping.device == ""
        self._names = TopicCache[tuple[str | None, str, str]]()  # by series, as `_read_series` gives them
        self._latest = TopicCache[tuple[int | None, dict[str, str]]]()  # by device: a time, and each channel's series

    def parse(self, topic: str, payload: bytes) -> list[Part]:
        parts: list[Part] = []
        for series, time, fields in lines_of(payload):
            key = series.encode()
            device, measurement, prefix = self._names.get(key) or self._names.remember(key, self._read_series(series))
            fields = channels_of(fields, measurement, prefix)
            self._refuse_merge(f"{topic} {device}".encode(), time, dict.fromkeys(fields, series), bool(parts))
            parts.append((device, time, fields))
        return parts

    def _read_series(self, series: str) -> tuple[str | None, str, str]:
        """The device; the measurement, unless the prefix has it; and the prefix of the channels' names."""
        tags = tags_of(series)
        prefix = ".".join(tags.pop(key) for key in self._name_by if key in tags)
        if absent := [key for key in self._device_tags if key and key not in tags]:
            raise BadMessageError("device_name", f"expected the tag {absent[0]} in {series!r:.200}")
        named = [tags[key] for key in self._device_tags if key]
        measurement = tags.pop(MEASUREMENT, "")
        return "/".join(named if named or self._by_topic else tags.values()) or None, measurement, prefix

    def _refuse_merge(self, device: bytes, time: int | None, series: dict[str, str], follows_a_line: bool) -> None:
        """Two series that give one channel at one time are different sensors. At different times, a tag has changed."""
        then, earlier = self._latest.get(device, (-1, {}))
        if then != time or (time is None and not follows_a_line) or len(earlier) > MAX_CHANNELS:
            self._latest.remember(device, (time, series))
            return
        for channel, own in series.items():
            other = earlier.setdefault(channel, own)
            if other != own and (keys := sorted({key for key, _ in tags_of(own).items() ^ tags_of(other).items()})):
                raise BadMessageError(
                    "device_name",
                    f"{own!r:.100} and {other!r:.100} would be merged; add {listed(keys):.200} to mapping.device "
                    "if they are devices, or to mapping.name_by if they are channels",
                )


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
