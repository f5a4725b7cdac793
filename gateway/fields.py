"""Fields: values that come with a reading but are no channel of its model, such as a flag or the name of a mode.

They travel as numbers like the channels. True, on or yes is 1, and their opposites are 0. Any other text is a code that
no sensor gives.
"""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from gateway.records import SECOND, Bools, Floats, Readings, group_by_device

_FIRST_CODE, _CODE_STEP = 2.0**90, 2.0**40  # floats are exact in these steps, and the codes stay below MAX_VALUE

_WORDS = {"": math.nan, "false": 0.0, "off": 0.0, "no": 0.0, "true": 1.0, "on": 1.0, "yes": 1.0}


def coded(value: object) -> float:
    """A value of a payload or a cell as a number. What is empty, or neither a number nor a text, is NaN."""
    if isinstance(value, str):
        return _code(value.strip()[:256])
    try:  # this runs for each reading, where `suppress` would cost more than all the rest
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan


def is_text(value: float) -> bool:
    return value >= _FIRST_CODE


def numbers_only(values: Floats) -> Floats:
    """With NaN in place of texts."""
    return np.where(values < _FIRST_CODE, values, np.nan)


def with_channels(readings: Readings, own: Sequence[str], wanted: Sequence[str]) -> Readings:
    """Readings of the channels `own` in others. A field can become a channel, and a channel that goes, a field."""
    if list(own) == list(wanted):
        return readings
    chosen = readings.columns([own.index(name) if name in own else 0 for name in wanted])
    for at, name in enumerate(wanted):
        if name not in own:
            chosen.values[:, at] = numbers_only(readings.field_values(name))
            if chosen.held is not None:
                chosen.held[:, at] = False
    fields = {**readings.fields, **dict(zip(own, readings.values.T, strict=True))}
    return replace(chosen, fields={name: column for name, column in fields.items() if name not in wanted})


def measured_rows(readings: Readings) -> Bools:
    """False for a row that only brings a field. The rules see it, but it is no reading of the model's."""
    if readings.held is None or not readings.fields:
        return np.ones(len(readings), bool)
    measured: Bools = np.count_nonzero(readings.held, axis=1) < readings.held.shape[1]
    return measured


def fold_field_rows(readings: Readings) -> Readings:
    """Without the rows that only bring a field, which a fit would take for repeated readings.

    Their fields go to the device's reading just before if they came with it, and to its next if that lacks them.
    It overwrites the fields of `readings`.
    """
    if (measured := measured_rows(readings)).all():
        return readings
    groups = group_by_device(readings.device)
    order, own, count = groups.order, measured[groups.order], len(readings)
    following = np.minimum.accumulate(np.where(own | groups.last, np.arange(count), count)[::-1])[::-1]
    rows, before, after = order[~own], order[groups.latest(own)[~own]], order[following[~own]]
    late, early = (np.abs(readings.time[rows] - readings.time[each]) for each in (before, after))
    came_with = (late <= SECOND) & ((late < early) | ~measured[after])
    for values in readings.fields.values():
        known = ~np.isnan(values[rows])
        for target, chosen in ((after, known & np.isnan(values[after])), (before, known & came_with)):
            chosen &= measured[target]
            values[target[chosen]] = values[rows[chosen]]
    return readings.take(measured)


@lru_cache(1024)
def _code(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    if (text := text.casefold()) in _WORDS:
        return _WORDS[text]
    digest = hashlib.sha256(text.encode(errors="replace")).digest()
    return _FIRST_CODE + int.from_bytes(digest[:6]) * _CODE_STEP
