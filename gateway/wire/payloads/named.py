"""A message's values by name, for when there is no model yet to say which channels to look for."""

import math
from collections.abc import Iterator

from gateway.records import MAX_NAME, MAX_VALUE
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.parts import flatten, number
from gateway.wire.payloads.paths import TIME_KEYS
from gateway.wire.payloads.reader import MessageReader
from gateway.wire.payloads.settings import PayloadSettings

Row = tuple[str, int, dict[str, float]]  # device, time, and values with NaN for bad ones


class NamedReader:
    def __init__(self, settings: PayloadSettings) -> None:
        mapping = settings.mapping
        self._reader, self._missing = MessageReader(settings, Births()), settings.missing
        self._roles = {*TIME_KEYS, mapping.time, mapping.device, mapping.quality}
        self._renamed = {name: channel for channel, name in mapping.channels.items()}

    def read(self, topic: bytes, payload: bytes, arrival: int) -> Iterator[Row]:
        for device, time, fields in self._reader.read(topic, payload):
            values = {
                self._renamed.get(name, name): self._number(value)
                for name, value in flatten(fields or {}).items()
                if name not in self._roles and type(value) is not bool and 0 < len(name) <= MAX_NAME
            }
            if values:
                yield device, time if time is not None and time >= 0 else arrival + (time or 0), values

    def _number(self, raw: object) -> float:
        value = number(raw)
        return value if abs(value) <= MAX_VALUE and value not in self._missing else math.nan
