"""Fields: values that come with a reading but are no channel of its model, such as a flag or the name of a mode.

They travel as numbers like the channels. True or on is 1, false or off is 0, and a text is a code that no sensor gives.
"""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from gateway.records import Floats, Readings

_FIRST_CODE, _CODE_STEP = 2.0**90, 2.0**40  # floats are exact in these steps, and the codes stay below MAX_VALUE

_WORDS = {"": math.nan, "false": 0.0, "off": 0.0, "true": 1.0, "on": 1.0}


def coded(value: object) -> float:
    """A value of a payload or a cell as a number. What is empty, or neither a number nor a text, is NaN."""
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)  # type: ignore[arg-type]
    return _code(value.strip().casefold()[:256]) if isinstance(value, str) else math.nan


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


@lru_cache(1024)
def _code(text: str) -> float:
    if text in _WORDS:
        return _WORDS[text]
    digest = hashlib.sha256(text.encode(errors="replace")).digest()
    return _FIRST_CODE + int.from_bytes(digest[:6]) * _CODE_STEP
