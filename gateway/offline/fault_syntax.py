"""Reads the `--fault` options of `simulate`."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, get_args

from gateway.durations import parse_duration
from gateway.errors import UserError
from gateway.offline.pump import SlowFault
from gateway.offline.synthetic import FaultKind, SensorFault

FAULT_SYNTAX = "KIND[:channel=ch05,size=3,start=100,length=2h,device=sim01]"


def parse_fault(
    text: str, channels: Sequence[str], devices: Sequence[str], period: float, slow_kinds: Sequence[str]
) -> SensorFault | SlowFault:
    """`slow_kinds` are those that the machine can have. `period` is the seconds between a device's readings."""
    kind: Any
    kind, *options = re.split("[:,]", text)
    kinds = [*get_args(FaultKind), *slow_kinds]
    try:
        given = dict(option.split("=") for option in options)
        if kind in slow_kinds:
            seconds = partial(_seconds, period=period)
            fields = _read(given, device=devices.index, size=float, start=seconds, length=seconds)
            return SlowFault(kind, growth=fields.pop("size", None), **fields)
        if kind in kinds:
            readings = partial(_readings, period=period)
            fields = _read(
                given, channel=channels.index, device=devices.index, size=float, start=readings, length=readings
            )
            return SensorFault(kind, **fields)
    except (KeyError, ValueError):
        pass
    channel = f"one of {', '.join(channels)}" if slow_kinds else f"{channels[0]} to {channels[-1]}"
    advice = "A slow fault takes no channel." if slow_kinds else "Slow faults, such as wear, need --machine pump."
    raise UserError(
        f"Cannot read the fault {text!r}. Write {FAULT_SYNTAX}, where KIND is one of {', '.join(kinds)}, "
        f"the channel is {channel} and the device {devices[0]} to {devices[-1]}. "
        f"The start and the length are counts of readings, or times such as 90s, 8h or 7d. {advice}"
    )


def _read(given: dict[str, str], **readers: Callable[[str], Any]) -> dict[str, Any]:
    return {key: readers[key](value) for key, value in given.items()}


def _readings(text: str, period: float) -> int:
    """A count of readings, given as such or as a time."""
    return round(parse_duration(text) / period) if text[-1:].isalpha() else int(text)


def _seconds(text: str, period: float) -> float:
    """A time, given as such or as a count of readings."""
    return parse_duration(text) if text[-1:].isalpha() else int(text) * period
