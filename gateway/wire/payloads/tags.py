"""JSON with a record for each tag, which may have its own time and quality."""

import re
from collections.abc import Callable
from datetime import tzinfo
from functools import lru_cache
from operator import itemgetter
from typing import Any

from gateway.errors import BadMessageError
from gateway.wire.payloads import opcua
from gateway.wire.payloads.parts import Fields, Part, in_time_order
from gateway.wire.payloads.paths import Find, finder, joined_finder, time_finder
from gateway.wire.payloads.settings import Mapping
from gateway.wire.payloads.times import parse_time

_LONGEST_TAG = 512


def value_finder(mapping: Mapping) -> Find:
    """Gives a record's value. A record may also be a bare value."""
    if mapping.value in opcua.VALUE_PATHS:
        return opcua.data_value
    find = finder(key := mapping.value or "value")
    if "." not in key:
        return lambda record: record.get(key) if type(record) is dict else record
    return lambda record: find(record) if type(record) is dict else record


class TagReader:
    def __init__(self, mapping: Mapping, zone: tzinfo | None) -> None:
        self._zone, self._form, self._good = zone, mapping.time_format, mapping.good
        self._is_opcua = mapping.value in opcua.VALUE_PATHS
        self._tag = joined_finder(mapping.tag, ".") if mapping.tag else None
        self._tags = _column(mapping.tag, self._tag) if self._tag else None
        self._devices = _column(mapping.device, joined_finder(mapping.device, "/")) if mapping.device else None
        self._qualities = _column(mapping.quality, finder(mapping.quality)) if mapping.quality else None
        self._values = _column(None if self._is_opcua else mapping.value, value_finder(mapping))
        self._stamps = _column(mapping.time, time_finder(mapping.time))
        self._split = _splitter(mapping.tag_pattern) if mapping.tag_pattern else None

    def parts(self, records: Fields, reading: Any, device: Any, stamp: Any) -> list[Part]:
        """One for each device and time. `device` and `stamp` are the reading's; records may give their own."""
        if self._tag and type(self._tag(records)) in (str, int):
            records = [records]  # the message is one record
        rows = list(records.values()) if isinstance(records, dict) else records
        absent = [None] * len(rows)
        tags = self._tags(rows) if self._tags else records if isinstance(records, dict) else range(len(rows))
        values = absent if self._is_opcua and opcua.is_bad(reading) else self._values(rows)
        owners = self._devices(rows) if self._devices and device is None else absent
        qualities = self._qualities(rows) if self._qualities else absent
        groups: dict[tuple[Any, Any], dict[str, Any]] = {}
        for tag, value, owner, time, quality in zip(tags, values, owners, self._stamps(rows), qualities, strict=True):
            channel = tag if type(tag) is str else str(tag) if type(tag) is int else None
            if channel is not None and self._split:
                in_tag, channel = self._split(channel[:_LONGEST_TAG])
                owner = in_tag or owner
            if channel is None:
                continue
            key = _hashable(device if owner is None else owner), _hashable(stamp if time is None else time)
            groups.setdefault(key, {})[channel] = value if quality is None or quality in self._good else None
        if records and not groups:
            raise BadMessageError("channels", f"no record has a tag that fits the mapping; got {records!r:.200}")
        parts: list[Part] = []
        for (owner, time), fields in groups.items():
            parts.append((owner, None if time is None else parse_time(time, self._zone, self._form), fields))
        return in_time_order(parts)


def _hashable(value: Any) -> Any:
    """A list or an object is neither a name nor a time, and is refused as such later."""
    return () if type(value) is list or type(value) is dict else value


def _column(path: str | list[str] | None, find: Find) -> Callable[[list[Any]], list[Any]]:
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
