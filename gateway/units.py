"""The unit of each channel, for sentences that give its values."""

import re
from collections.abc import Mapping, Sequence

_SQUARE = re.compile(r".*\S\s*\[([^][]{1,16})\]")
_ROUND = re.compile(r".*\S\s*\(([^()]{1,16})\)")
# Round brackets also hold places, as in "Bearing (DE)", so what is in them must look like a unit.
_UNIT = re.compile(
    r".*[°%µ²³/].*|[mkMh]?(A|V|W|Wh|VA|Pa|Hz|N|Nm|bar|g|m|s|l|L)|C|F|K|deg ?[CF]?"
    r"|rpm|RPM|psi[ag]?|barg|pp[mb]|dB|pH|gpm"
)


def units_of(channels: Sequence[str], given: Mapping[str, str]) -> list[str | None]:
    """What is `given` for each channel, or else what its name ends in, as in `flow [m³/h]`."""
    return [given.get(channel, _in_name(channel)) or None for channel in channels]


def _in_name(channel: str) -> str | None:
    if (match := _SQUARE.fullmatch(channel)) and not match[1].isdecimal():  # `temp[2]` is an element of an array
        return match[1].strip()
    match = _ROUND.fullmatch(channel)
    return match[1] if match and _UNIT.fullmatch(match[1]) else None
