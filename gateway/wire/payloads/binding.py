"""Binds a payload's values to a model's channels: by name wherever the payload has names."""

import math
import struct
from array import array
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from gateway.errors import BadMessageError
from gateway.fields import coded
from gateway.names import listed
from gateway.wire.payloads.parts import Fields, flatten, number

PICK_ERRORS = (LookupError, TypeError, OverflowError, struct.error)


class Binding:
    """`renamed` gives, for a channel, the name that payloads use in its place.

    `extras` are wanted besides the channels, and may be text. Their columns come after those of the channels.
    """

    def __init__(self, channels: Sequence[str], renamed: Mapping[str, str], extras: Sequence[str] = ()) -> None:
        self.extras = [renamed.get(name, name) for name in extras]
        self._names = [renamed.get(channel, channel) for channel in channels]
        self._columns = {name: column for column, name in enumerate(self._names)}
        self._nested, self._extras_nested = (any("." in name for name in each) for each in (self._names, self.extras))
        self._paths = [
            [int(key) if key.isascii() and key.isdecimal() else key for key in name.split(".")] for name in self._names
        ]
        # Every channel's value as it stands. This and `pack` may raise one of PICK_ERRORS.
        self.pick: Callable[[Any], Sequence[Any]] = self._by_path if self._nested else itemgetter(*self._names)
        # `struct` checks count and types in one call, and the rows of a batch join into an array as they are.
        self.pack = struct.Struct(f"{len(channels)}d").pack

    def cells(self, fields: Fields) -> tuple[Sequence[int], Sequence[float]]:
        """The columns that are there, the channels' first, and their values."""
        columns, values = self._channel_cells(fields)
        if self.extras:
            flat = self.extras_in(fields)
            found = {at: coded(flat[name]) for at, name in enumerate(self.extras, len(self._names)) if name in flat}
            columns, values = [*columns, *found], [*values, *found.values()]
        if not columns:
            seen = listed(f"{name!r:.60}" for name in flatten(fields))
            raise BadMessageError("channels", f"expected the channels {listed(map(repr, self._names))}; got {seen}")
        return columns, values

    def row(self, fields: Fields, columns: Sequence[int], values: Sequence[float]) -> bytes:
        """The `cells` of a whole reading, as native float64. What it lacks is missing."""
        row = array("d", [math.nan]) * (len(self._names) + len(self.extras))
        for column, value in zip(columns, values, strict=True):
            row[column] = value
        if all(map(math.isnan, row[: len(self._names)])):
            given = fields if isinstance(fields, list) else [fields.get(name) for name in self._names]
            if any(type(each) in (list, dict, bytes) for each in given):
                raise BadMessageError("value", f"expected numbers, got {given!r:.100}")
        return row.tobytes()

    def extras_in(self, fields: Fields) -> dict[str, Any]:
        """The payload's values under the names that the extras go by."""
        if isinstance(fields, list):
            return {}
        return flatten(fields) if self._extras_nested else fields

    def _channel_cells(self, fields: Fields) -> tuple[Sequence[int], Sequence[float]]:
        every = range(len(self._names))
        if not fields:
            return (), ()
        if isinstance(fields, list):
            if len(fields) != len(every):
                raise BadMessageError("length", f"expected {len(every)} values, got {len(fields)}")
            return every, list(map(number, fields))
        if self._nested or len(fields) >= len(every):
            try:
                return every, array("d", self.pack(*self.pick(fields)))
            except PICK_ERRORS:
                pass
        flat = flatten(fields) if self._nested else fields
        names = [name for name in flat if name in self._columns]
        return [self._columns[name] for name in names], [number(flat[name]) for name in names]

    def _by_path(self, fields: Any) -> Sequence[Any]:
        values = []
        for path in self._paths:
            node = fields
            for key in path:
                node = node[key]
            values.append(node)
        return values
