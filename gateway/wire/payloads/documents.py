"""JSON payloads, read through one declarative mapping."""

import re
from collections.abc import Callable, Iterable
from datetime import tzinfo
from functools import lru_cache
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

from gateway.errors import BadMessageError
from gateway.names import listed
from gateway.wire.payloads.parts import Fields, Part, flatten, in_time_order
from gateway.wire.payloads.settings import Mapping
from gateway.wire.payloads.times import parse_time

TIME_KEYS = ("ts", "time", "timestamp")
Find = Callable[[Any], Any]
_LONGEST_TAG = 512
_SWITCH = {"true": True, "false": False}


def load_json(payload: bytes) -> Any:
    try:
        return from_json(payload)
    except ValueError as error:
        # Firmware often sends the NUL that ends its string, and Windows a byte-order mark.
        if (trimmed := payload.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0")) != payload and b"\xbb\xbf" not in trimmed:
            return load_json(trimmed)
        raise BadMessageError("json", f"not JSON ({error}); for another form, set --format") from None


def finder(path: str) -> Find:
    """Gives what lies at a path such as params.em:0.total or Power.1, or None. A key may itself hold dots."""
    key, dotted, rest = path.partition(".")
    inner = finder(rest) if dotted else None

    def find(node: Any) -> Any:
        if type(node) is dict:
            if inner is None or path in node:
                return node.get(path)
            node = node.get(key)
        elif type(node) is list and key.isdecimal() and int(key) < len(node):
            node = node[int(key)]
        else:
            return None
        return inner(node) if inner else node

    return find if path else lambda node: node


def value_finder(mapping: Mapping) -> Find:
    return finder(mapping.value or "value")


def time_finder(mapping: Mapping) -> Find:
    return _default_time if mapping.time is None else finder(mapping.time) if mapping.time else lambda _: None


class JsonParser:
    """`single` says that the topic names the channel, so that a payload may be one bare value."""

    def __init__(self, mapping: Mapping, zone: tzinfo | None, single: bool) -> None:
        self._mapping, self._zone, self._single = mapping, zone, single
        self._readings, self._device, self._values, self._tag, self._quality = (
            None if path is None else finder(path)
            for path in (mapping.readings, mapping.device, mapping.values, mapping.tag, mapping.quality)
        )
        self._value, self._time = value_finder(mapping), time_finder(mapping)
        self._tags, self._marks = (
            _column(path, find) if find else None
            for path, find in ((mapping.tag, self._tag), (mapping.quality, self._quality))
        )
        self._numbers = _column(mapping.value, lambda row: self._value(row) if type(row) is dict else row)
        self._stamps = _column(mapping.time, self._time)
        self._split = _splitter(mapping.tag_pattern) if mapping.tag_pattern else None

    def __call__(self, topic: str, payload: bytes) -> list[Part]:
        if self._single and payload.lstrip()[:1] not in (b"{", b"[", b'"'):
            return [(None, None, {"": _bare(payload)})]
        document = load_json(payload)
        readings = self._readings(document) if self._readings else None
        if type(readings) is not list:
            several = type(document) is list and document and type(document[0]) in (dict, list)
            readings = document if several and not (self._tag and not self._mapping.values) else [readings or document]
        parts: list[Part] = []
        for reading in readings:
            self._add_reading(parts, reading, document)
        return parts

    def _add_reading(self, parts: list[Part], reading: Any, document: Any) -> None:
        if type(reading) is not dict and type(reading) is not list:
            if not self._single:
                raise BadMessageError("shape", f"expected an object or a list of numbers; got {reading!r:.60}")
            parts.append((None, None, {"": reading}))
            return
        values = self._values(reading) if self._values else reading
        if type(values) is not dict and type(values) is not list:
            if reading is not document:
                return  # such as a keep-alive in a list of readings
            found = listed(map(str, reading)) if type(reading) is dict else "a list"
            raise BadMessageError("channels", f"expected values at {self._mapping.values}; got {found:.400}")
        device = self._name(reading, document) if self._device else None
        if (stamp := self._time(reading)) is None and reading is not document:
            stamp = self._time(document)
        if self._mapping.value and not self._single:
            parts += self._records(values, device, stamp)
            return
        fields: Fields = values
        if self._single and type(values) is dict:
            if (value := self._value(values)) is not None or self._mapping.value or "value" in values:
                fields = {"": value}
        elif not self._values and type(values) is dict and type(values.get("values")) in (list, dict):
            fields = values["values"]
        if self._quality and (mark := self._quality(reading)) is not None and mark not in self._mapping.good:
            fields = [None] * len(fields) if isinstance(fields, list) else dict.fromkeys(flatten(fields))
        parts.append(self._part(device, stamp, fields))

    def _records(self, records: Fields, device: str | None, stamp: Any) -> list[Part]:
        """A record for each tag, perhaps with its own time and quality, as one part for each device and time."""
        rows = list(records.values()) if isinstance(records, dict) else records
        keys: Iterable[Any] = records if isinstance(records, dict) else range(len(rows))
        tags, values, stamps = self._tags(rows) if self._tags else list(keys), self._numbers(rows), self._stamps(rows)
        if self._marks:
            marks, good = self._marks(rows), self._mapping.good
            if marks.count(good[0]) < len(marks):
                values = [x if mark is None or mark in good else None for x, mark in zip(values, marks, strict=True)]
        if rows and not self._split and stamps.count(stamps[0]) == len(rows) and set(map(type, tags)) == {str}:
            return [self._part(device, stamp if stamps[0] is None else stamps[0], dict(zip(tags, values, strict=True)))]

        groups: dict[tuple[str | None, Any], dict[str, Any]] = {}
        for tag, value, own in zip(tags, values, stamps, strict=True):
            if type(tag) is str or type(tag) is int:
                owner, channel = self._split(str(tag)[:_LONGEST_TAG]) if self._split else (None, str(tag))
                when = stamp if own is None else own
                if channel is not None:
                    key = owner or device, repr(when) if type(when) in (list, dict) else when
                    groups.setdefault(key, {})[channel] = value
        if rows and not groups:
            raise BadMessageError("channels", f"no record has a tag that fits the mapping; got {records!r:.200}")
        return in_time_order([self._part(owner, when, fields) for (owner, when), fields in groups.items()])

    def _part(self, device: str | None, stamp: Any, fields: Fields) -> Part:
        return device, None if stamp is None else parse_time(stamp, self._zone), fields

    def _name(self, reading: Any, document: Any) -> str:
        assert self._device
        if (name := self._device(reading)) is None:
            name = self._device(document)
        if type(name) is not str and type(name) is not int:
            raise BadMessageError(
                "device_name", f"expected a device's name at {self._mapping.device}, got {name!r:.60}"
            )
        return str(name)


def _column(path: str | None, find: Find) -> Callable[[list[Any]], list[Any]]:
    """`find` for a list of records; several times as quick where `path` is a key that they all have."""
    by_key = itemgetter(path)

    def column(records: list[Any]) -> list[Any]:
        try:
            return list(map(by_key, records))
        except (KeyError, TypeError):
            return list(map(find, records))

    return column


def _splitter(pattern: str) -> Callable[[str], tuple[str | None, str | None]]:
    """Gives a tag's device, if the pattern has one, and its channel; or neither, if it does not fit."""
    escaped = re.escape(pattern).replace(r"\*", ".*")
    expression = re.compile(re.sub(r"\\\{(device|channel)\\\}", r"(?P<\1>.+?)", escaped))

    @lru_cache(maxsize=1 << 16)
    def split(tag: str) -> tuple[str | None, str | None]:
        names = match.groupdict() if (match := expression.fullmatch(tag)) else {}
        return names.get("device"), names.get("channel")

    return split


def _default_time(node: Any) -> Any:
    if type(node) is dict:
        for key in TIME_KEYS:
            if (stamp := node.get(key)) is not None:
                return stamp
    return None


def _bare(payload: bytes) -> float | str:
    try:
        return float(payload.rstrip(b"\0"))
    except ValueError:
        text = payload.decode(errors="replace")
    if text.strip().lower() in _SWITCH:
        return _SWITCH[text.strip().lower()]
    # Taking 41,5 or 41.5 bar for missing would hide a sensor that works.
    if text.lstrip("+- ")[:1].isdigit():
        raise BadMessageError("value", f"expected a number such as 41.5, got {text!r:.60}")
    return text
