"""A message's values by name, for when there is no model yet to say which channels to look for."""

import math

from gateway.errors import BadMessageError
from gateway.records import MAX_NAME, MAX_VALUE
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.parts import flatten, number
from gateway.wire.payloads.paths import TIME_KEYS
from gateway.wire.payloads.reader import MessageReader, time_of
from gateway.wire.payloads.settings import PayloadSettings

Row = tuple[str, int, dict[str, float]]  # device, time, and values with NaN for bad ones


class NamedReader:
    def __init__(self, settings: PayloadSettings, births: Births) -> None:
        mapping = settings.mapping
        self._reader, self._missing = MessageReader(settings, births), settings.missing
        self._roles = {*TIME_KEYS, *mapping.roles, *mapping.ignore}
        self._quality = mapping.quality if mapping.quality and "{channel}" in mapping.quality else None
        self._renamed = {name: channel for channel, name in mapping.channels.items()}

    def read(self, topic: bytes, payload: bytes, arrival: int, flags: int = 0) -> list[Row]:
        """At least one row, or else an error that says why there is none."""
        rows, parts = [], self._reader.read(topic, payload, arrival, flags)
        for device, time, fields in parts:
            flat = flatten(fields or {})
            marks = {self._quality.replace("{channel}", name) for name in flat} if self._quality else ()
            values = {
                self._renamed.get(name, name): self._number(value)
                for name, value in flat.items()
                if name not in self._roles
                and name not in marks
                and type(value) is not bool
                and 0 < len(name) <= MAX_NAME
            }
            if values:
                rows.append((device, time_of(time, arrival), values))
        if all(fields is None for *_, fields in parts):
            raise BadMessageError("control", "a birth or a death, with no values")
        if not rows:
            raise BadMessageError("no_values", f"expected numbers; got {parts[-1][2]!r:.200}")
        return rows

    def _number(self, raw: object) -> float:
        value = number(raw)
        return value if abs(value) <= MAX_VALUE and value not in self._missing else math.nan
