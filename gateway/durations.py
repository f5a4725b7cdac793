"""Lengths of time, as users write and read them."""

import re

MINUTE, HOUR, DAY = 60, 3600, 86_400
_UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY}


def parse_duration(text: str) -> float:
    """The seconds in `90s`, `15m`, `8h` or `7d`."""
    if not (match := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([smhd])", text)):
        raise ValueError(f"{text!r} is not a duration, such as 90s, 15m, 8h or 7d")
    return float(match[1]) * _UNITS[match[2]]


def span(seconds: float) -> str:
    """Such as "5.5 hours"."""
    units = [(DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")]
    size, name = next(((size, name) for size, name in units if seconds >= 2 * size), (1, "second"))
    count = f"{seconds / size:,.0f}" if seconds >= 10 * size else f"{seconds / size:.2g}"
    return f"{count} {name}{'s' * (count != '1')}"
