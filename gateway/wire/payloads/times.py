"""Timestamps as devices write them."""

import re
import struct
from array import array
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from typing import Any

import numpy as np

from gateway.errors import BadMessageError
from gateway.records import EPOCH, SECOND

_MICROSECOND = timedelta(microseconds=1)
_EPOCH_IN_QUOTES = re.compile(r"(\d{10}|\d{13}|\d{16}|\d{19})(\.\d{1,9})?")
_FIRST_MS, _FIRST_US = 1e11, 1e14
_END = 253_402_300_800 * SECOND  # of the year 9999
_EXACT = 2.0**53  # microseconds that a float holds exactly
_FEW = 8
_EXPECTED = "epoch seconds, ms, µs or ns, or RFC 3339 such as 2026-03-10T08:00:00Z"


def parse_time(stamp: object, zone: tzinfo | None = None) -> int:
    """Microseconds since the epoch. A number's size gives its unit: 1e11 is the year 5138 in seconds, 1973 in ms."""
    if (type(stamp) is float or type(stamp) is int) and 0 <= stamp < 1e20:
        if stamp < _FIRST_MS:
            return round(stamp * SECOND)
        if stamp < _FIRST_US:
            return round(stamp * 1000)
        return round(stamp) if stamp < 1e17 else int(stamp) // 1000
    if isinstance(stamp, str):
        if _EPOCH_IN_QUOTES.fullmatch(stamp):
            return parse_time(float(stamp) if "." in stamp else int(stamp))
        try:
            moment = datetime.fromisoformat(stamp.upper())
        except ValueError:
            pass
        else:
            if moment.tzinfo is None:
                if zone is None:
                    raise BadMessageError("time", f"the time {stamp!r:.60} has no zone; set --timezone")
                moment = moment.replace(tzinfo=zone)
            if 0 <= (time := (moment - EPOCH) // _MICROSECOND) < _END:
                return time
    raise BadMessageError("time", f"cannot read the time {stamp!r:.60}; expected {_EXPECTED}")


def parse_times(stamps: list[Any], zone: tzinfo | None) -> "array[int]":
    """`parse_time` of each, but quicker where many are all seconds or all milliseconds."""
    if len(stamps) > _FEW:
        with suppress(struct.error):
            numbers = np.frombuffer(struct.pack(f"{len(stamps)}d", *stamps))
            low, high = numbers[numbers.argmin()], numbers[numbers.argmax()]
            unit = SECOND if low < _FIRST_MS else 1000
            if low > 1 and high < _EXACT / unit:  # `true` passes for 1
                return array("q", np.rint(numbers * unit).astype(np.int64).tobytes())
    return array("q", [parse_time(stamp, zone) for stamp in stamps])
