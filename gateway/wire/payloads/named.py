"""A message's values by name, for when no model says which channels to look for."""

import math
from collections.abc import Iterator
from typing import Any

from gateway.errors import BadMessageError
from gateway.records import MAX_NAME, MAX_VALUE
from gateway.wire.payloads.parts import number
from gateway.wire.payloads.paths import TIME_KEYS
from gateway.wire.payloads.settings import PayloadSettings


class Candidates:
    """Picks the values that could be channels: not true or false, and with no other part to play in the mapping."""

    def __init__(self, settings: PayloadSettings) -> None:
        mapping, self._missing = settings.mapping, settings.missing
        # The keys of a record are not among the tags, so a tag may be called like one.
        self._roles = {*TIME_KEYS, *(() if mapping.value else mapping.roles), *mapping.ignore}
        self._quality = mapping.quality if mapping.quality and "{channel}" in mapping.quality else None
        self._renamed = {name: channel for channel, name in mapping.channels.items()}

    def among(self, flat: dict[str, Any]) -> dict[str, float]:
        """Under the model's names, with NaN for bad values."""
        return {name: self._number(value) for name, value in self._free(flat) if type(value) is not bool}

    def flags_among(self, flat: dict[str, Any]) -> list[str]:
        """Those that are left out only for being true or false."""
        return [name for name, value in self._free(flat) if type(value) is bool]

    def _free(self, flat: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        marks = {self._quality.replace("{channel}", name) for name in flat} if self._quality else ()
        for name, value in flat.items():
            if name not in self._roles and name not in marks and 0 < len(name) <= MAX_NAME:
                yield self._renamed.get(name, name), value

    def _number(self, raw: object) -> float:
        value = number(raw)
        return value if abs(value) <= MAX_VALUE and value not in self._missing else math.nan


def no_numbers(payload: bytes) -> BadMessageError:
    return BadMessageError("no_values", f"expected numbers such as 41.5; got {payload!r:.200}")
