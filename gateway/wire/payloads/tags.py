"""JSON with a record for each tag, which may have its own time and quality."""

import re
from collections.abc import Callable, Iterable
from datetime import tzinfo
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any

from gateway.errors import BadMessageError
from gateway.wire.payloads.documents import Find, finder, time_finder, value_finder
from gateway.wire.payloads.parts import Fields, Part, in_time_order
from gateway.wire.payloads.schemas import Record, record_decoder
from gateway.wire.payloads.settings import Mapping
from gateway.wire.payloads.times import parse_time

_LONGEST_TAG = 512


class TagReader:
    def __init__(self, mapping: Mapping, zone: tzinfo | None) -> None:
        self._zone, self._good, value = zone, mapping.good, value_finder(mapping)
        self.load = record_decoder(mapping)
        self._tags, self._marks = (
            None if path is None else _column(path, finder(path)) for path in (mapping.tag, mapping.quality)
        )
        self._values = _column(mapping.value, lambda row: value(row) if type(row) is dict else row)
        self._stamps = _column(mapping.time, time_finder(mapping))
        self._split = _splitter(mapping.tag_pattern) if mapping.tag_pattern else None

    def parts(self, records: Any, device: str | None, stamp: Any, decoded: bool) -> list[Part]:
        """One for each device and time. `device` and `stamp` are for the records that do not give their own.

        `decoded` says that they come from `load`.
        """
        groups: dict[tuple[str | None, Any], Part] = {}
        split, good, owner, time = self._split, self._good, None, None
        fields: Any = None  # those of `owner` at `time`
        for record in records if decoded else self._each(records):
            if type(channel := record.tag) is not str:
                if type(channel) is not int:
                    continue
                channel = str(channel)
            if split:
                named, channel = split(channel[:_LONGEST_TAG])
                if channel is None:
                    continue
                if named != owner:
                    owner, fields = named, None
            if fields is None or record.time != time:
                when = stamp if (time := record.time) is None else time
                key = owner or device, repr(when) if type(when) in (list, dict) else when
                if not (part := groups.get(key)):
                    part = groups[key] = key[0], None if when is None else parse_time(when, self._zone), {}
                fields = part[2]
            fields[channel] = record.value if record.quality is None or record.quality in good else None
        if records and not groups:
            raise BadMessageError("channels", f"no record has a tag that fits the mapping; got {records!r:.200}")
        return in_time_order([*groups.values()])

    def _each(self, records: Fields) -> Iterable[Record]:
        rows = list(records.values()) if isinstance(records, dict) else records
        tags = self._tags(rows) if self._tags else records if isinstance(records, dict) else range(len(rows))
        marks = self._marks(rows) if self._marks else repeat(None)
        return map(Record, tags, self._values(rows), self._stamps(rows), marks)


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
