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
        self._extras_nested = any("." in name for name in self.extras)
        self._pack_extras = struct.Struct(f"{len(extras)}d").pack
        self._no_extras = self._pack_extras(*[math.nan] * len(extras))
        self._names = [renamed.get(channel, channel) for channel in channels]
        self._columns = {name: column for column, name in enumerate(self._names)}
        self._nested = any("." in name for name in self._names)
        self._paths = [
            [int(key) if key.isascii() and key.isdecimal() else key for key in name.split(".")] for name in self._names
        ]
        self._every = range(len(channels))
        # Every channel's value as it stands. This and `pack` may raise one of PICK_ERRORS.
        self.pick: Callable[[Any], Sequence[Any]] = self._by_path if self._nested else itemgetter(*self._names)
        # `struct` checks count and types in one call, and the rows of a batch join into an array as they are.
        self.pack = struct.Struct(f"{len(channels)}d").pack

    def row(self, fields: Fields) -> bytes:
        """A whole reading as native float64. A channel that it lacks is missing."""
        columns, values = self.cells(fields)
        if columns is self._every:
            row = array("d", values)
        else:
            row = array("d", [math.nan]) * len(self._names)
            for column, value in zip(columns, values, strict=True):
                row[column] = value
        if math.isnan(row[0]) and all(map(math.isnan, row)):
            given = fields if isinstance(fields, list) else [fields.get(name) for name in self._names]
            if any(type(each) in (list, dict, bytes) for each in given):
                raise BadMessageError("value", f"expected numbers, got {given!r:.100}")
        return row.tobytes()

    def extra_row(self, fields: Fields) -> bytes:
        """The rest of a whole reading's row."""
        if not isinstance(fields, dict):
            return self._no_extras
        flat = flatten(fields) if self._extras_nested else fields
        return self._pack_extras(*map(coded, map(flat.get, self.extras)))

    def extra_cells(self, fields: Fields) -> tuple[list[int], list[float]]:
        """The extras that are there, and their values as `coded` gives them."""
        columns, values = [], []
        if self.extras and isinstance(fields, dict):
            flat = flatten(fields) if self._extras_nested else fields
            for column, name in enumerate(self.extras, len(self._names)):
                if name in flat:
                    columns.append(column)
                    values.append(coded(flat[name]))
        return columns, values

    def cells(self, fields: Fields) -> tuple[Sequence[int], Sequence[float]]:
        """The channels that are there, and their values."""
        if isinstance(fields, list):
            if len(fields) != len(self._names):
                raise BadMessageError("length", f"expected {len(self._names)} values, got {len(fields)}")
            return self._every, list(map(number, fields))
        if self._nested or len(fields) >= len(self._names):
            try:
                return self._every, array("d", self.pack(*self.pick(fields)))
            except PICK_ERRORS:
                pass
        columns, values, known = [], [], self._columns
        for name, value in (flatten(fields) if self._nested else fields).items():
            if name in known:
                columns.append(known[name])
                values.append(value if type(value) is float else number(value))
        if not columns:
            seen = listed(f"{name!r:.60}" for name in flatten(fields))
            raise BadMessageError("channels", f"expected the channels {listed(map(repr, self._names))}; got {seen}")
        return columns, values

    def _by_path(self, fields: Any) -> Sequence[Any]:
        values = []
        for path in self._paths:
            node = fields
            for key in path:
                node = node[key]
            values.append(node)
        return values
