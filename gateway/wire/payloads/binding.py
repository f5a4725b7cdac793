"""Binds a payload's values to a model's channels: by name wherever the payload has names."""

import math
import struct
from collections.abc import Mapping, Sequence
from operator import itemgetter

from gateway.errors import BadMessageError
from gateway.names import listed
from gateway.wire.payloads.parts import Fields, flatten, number


class Binding:
    """`renamed` gives, for a channel, the name that payloads use in its place."""

    def __init__(self, channels: Sequence[str], renamed: Mapping[str, str]) -> None:
        self._names = [renamed.get(channel, channel) for channel in channels]
        self._columns = {name: column for column, name in enumerate(self._names)}
        self._nested = any("." in name for name in self._names)
        self.pick = itemgetter(*self._names)
        # `struct` checks count and types in one call, and the rows of a batch join into an array as they are.
        self.pack = struct.Struct(f"{len(channels)}d").pack

    def row(self, fields: Fields) -> bytes:
        """A whole reading as native float64. A channel that it lacks is missing."""
        if self._nested and isinstance(fields, dict):
            fields = flatten(fields)
        try:
            return self.pack(*(fields if isinstance(fields, list) else self.pick(fields)))
        except (KeyError, struct.error, OverflowError):
            row = [math.nan] * len(self._names)
        columns, values = self.cells(fields)
        for column, value in zip(columns, values, strict=True):
            row[column] = value
        given = fields if isinstance(fields, list) else [fields.get(name) for name in self._names]
        if all(map(math.isnan, row)) and any(type(each) in (list, dict, bytes) for each in given):
            raise BadMessageError("value", f"expected numbers, got {given!r:.100}")
        return self.pack(*row)

    def cells(self, fields: Fields) -> tuple[Sequence[int], Sequence[float]]:
        """The channels that are there, and their values."""
        if isinstance(fields, list):
            if len(fields) != len(self._names):
                raise BadMessageError("length", f"expected {len(self._names)} values, got {len(fields)}")
            return range(len(fields)), list(map(number, fields))
        columns, values, known = [], [], self._columns
        for name, value in (flatten(fields) if self._nested else fields).items():
            if name in known:
                columns.append(known[name])
                values.append(value if type(value) is float else number(value))
        if not columns:
            seen = listed(f"{name!r:.60}" for name in flatten(fields))
            raise BadMessageError("channels", f"expected the channels {listed(map(repr, self._names))}; got {seen}")
        return columns, values
