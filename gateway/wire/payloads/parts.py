"""What every format gives: values by name, before they are bound to a model's channels."""

import math
from collections.abc import Callable
from typing import Any

from gateway.records import MAX_NAME, numbered_channels

# Values as the payload has them: by name, and perhaps nested, or else a list in the model's order.
Fields = dict[str, Any] | list[Any]
# The device and the time, each if the payload states it, and the values; None if the device has died.
Part = tuple[str | None, int | None, Fields | None]
Parser = Callable[[str, bytes], list[Part]]  # of a topic and a payload

# Why a message that is in good order gives no reading. These are counted apart from the rejected ones.
IGNORED = ("control", "historical", "keep_alive", "other_channel")


def flatten(fields: Fields) -> dict[str, Any]:
    """Each value under its path, as in ENERGY.Power.0. Values with only a position are ch01, ch02 and so on."""
    if isinstance(fields, list):
        return dict(zip(numbered_channels(len(fields)), fields, strict=True))
    flat: dict[str, Any] = {}
    _add(flat, "", fields.items())
    return flat


def _add(flat: dict[str, Any], prefix: str, items: Any) -> None:
    if len(prefix) > 2 * MAX_NAME:
        return
    for key, value in items:
        kind = type(value)
        if kind is dict:
            _add(flat, f"{prefix}{key}.", value.items())
        elif kind is list:
            _add(flat, f"{prefix}{key}.", enumerate(value))
        else:
            flat[f"{prefix}{key}"] = value


def number(value: Any) -> float:
    """A number in quotes is a number. Null and status text are missing, never 0."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def in_time_order(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: part[1] or 0) if len(parts) > 1 else parts
