"""A shortcut for a whole batch of plain JSON readings of one shape, which does each step for all of them at once.

It saves the calls that `shortcut.py` makes for each message, and so over a tenth of the service's CPU time.
"""

from bisect import bisect
from collections.abc import Sequence
from datetime import tzinfo
from itertools import chain, repeat, starmap
from types import NoneType
from typing import Any

import numpy as np
from pydantic_core import from_json

from gateway.errors import BadMessageError
from gateway.records import Floats, Ints
from gateway.wire.payloads.binding import PICK_ERRORS, Binding
from gateway.wire.payloads.paths import TIME_KEYS
from gateway.wire.payloads.times import EPOCH_UNIT_BOUNDS, EPOCH_UNITS, AmbiguousTime, parse_time

_EXACT = 2**53  # a float holds every whole number below this


def read_columns(payloads: list[bytes], binding: Binding, zone: tzinfo | None) -> tuple[Ints, Floats] | None:
    """The stated times, or -1, and the rows. None if the messages differ in shape, or any is unusual."""
    try:
        documents = list(map(from_json, payloads))
        if _types(documents) == {list}:
            return np.full(len(documents), -1), _values(documents, binding)
        inner = _column(documents, "values")
        holders = documents if _types(inner).isdisjoint((list, dict)) else inner
        return _times(documents, zone), _values(holders, binding)
    except (BadMessageError, ValueError, *PICK_ERRORS):
        return None


def _values(holders: list[Any], binding: Binding) -> Floats:
    if (kinds := _types(holders)) not in ({list}, {dict}):
        raise ValueError
    rows = holders if kinds == {list} else list(map(binding.pick, holders))
    try:
        values = np.frombuffer(b"".join(starmap(binding.pack, rows))).reshape(len(rows), -1)
    except PICK_ERRORS:
        if not _types(chain.from_iterable(rows)) <= {float, int, bool, NoneType}:
            raise
        values = np.array(rows, float)  # null becomes NaN
        binding.pack(*values[0])  # checks the length
    if binding.extras:
        return np.hstack([values, np.frombuffer(b"".join(map(binding.extra_row, holders))).reshape(len(rows), -1)])
    return values


def _times(documents: list[Any], zone: tzinfo | None) -> Ints:
    for key in TIME_KEYS:
        if (kinds := _types(stamps := _column(documents, key))) != {NoneType}:
            break
    else:
        return np.full(len(documents), -1)
    if kinds <= {float, int}:
        numbers = np.array(stamps, float)
        low, high = numbers.min(), numbers.max()
        unit = EPOCH_UNITS[band := bisect(EPOCH_UNIT_BOUNDS, high)]
        if low >= 0 and bisect(EPOCH_UNIT_BOUNDS, low) == band and unit >= 1 and high * unit < _EXACT:
            return np.array(np.rint(numbers * unit), np.int64)
    times = list(map(parse_time, stamps, repeat(zone)))
    if AmbiguousTime in _types(times):
        raise ValueError
    return np.array(times, np.int64)


def _column(documents: Sequence[Any], key: str) -> list[Any]:
    return list(map(dict.get, documents, repeat(key)))


def _types(values: Any) -> set[type]:
    return set(map(type, values))
