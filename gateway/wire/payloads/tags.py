"""JSON with a record for each tag, which may have its own time and quality."""

import re
from collections.abc import Callable
from datetime import tzinfo
from functools import lru_cache
from operator import itemgetter
from typing import Any

from gateway.errors import BadMessageError
from gateway.wire.payloads.parts import Fields, Part, in_time_order
from gateway.wire.payloads.paths import Find, finder, time_finder
from gateway.wire.payloads.settings import Mapping
from gateway.wire.payloads.times import parse_time

_LONGEST_TAG = 512


class TagReader:
    def __init__(self, mapping: Mapping, zone: tzinfo | None) -> None:
        self._zone, self._good, value = zone, mapping.good, finder(mapping.value or "value")
        self._tags = None if mapping.tag is None else _column(mapping.tag, finder(mapping.tag))
        self._qualities = None if mapping.quality is None else _column(mapping.quality, finder(mapping.quality))
        self._values = _column(mapping.value, lambda record: value(record) if type(record) is dict else record)
        self._stamps = _column(mapping.time, time_finder(mapping.time))
        self._split = _splitter(mapping.tag_pattern) if mapping.tag_pattern else None

    def parts(self, records: Fields, device: str | None, stamp: Any) -> list[Part]:
        """One for each device and time. `device` and `stamp` are for the records that do not give their own."""
        rows = list(records.values()) if isinstance(records, dict) else records
        tags = self._tags(rows) if self._tags else records if isinstance(records, dict) else range(len(rows))
        qualities = self._qualities(rows) if self._qualities else [None] * len(rows)
        groups: dict[tuple[str | None, Any], dict[str, Any]] = {}
        owner, group, fields = None, None, {}
        for tag, value, time, quality in zip(tags, self._values(rows), self._stamps(rows), qualities, strict=True):
            channel = tag if type(tag) is str else str(tag) if type(tag) is int else None
            if channel is not None and self._split:
                owner, channel = self._split(channel[:_LONGEST_TAG])
            if channel is None:
                continue
            if (owner, time) != group:  # neighbouring records mostly share these
                group, when = (owner, time), stamp if time is None else time
                fields = groups.setdefault((owner or device, repr(when) if type(when) in (list, dict) else when), {})
            fields[channel] = value if quality is None or quality in self._good else None
        if records and not groups:
            raise BadMessageError("channels", f"no record has a tag that fits the mapping; got {records!r:.200}")
        parts: list[Part] = []
        for (owner, time), fields in groups.items():
            parts.append((owner, None if time is None else parse_time(time, self._zone), fields))
        return in_time_order(parts)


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
