"""Timestamps as devices write them."""

import re
from bisect import bisect
from datetime import datetime, timedelta, tzinfo

from gateway.errors import BadMessageError
from gateway.records import EPOCH, SECOND

# An epoch time's size gives its unit: 1e11 is the year 5138 in seconds, and 1973 in milliseconds.
EPOCH_UNIT_BOUNDS = (1e11, 1e14, 1e17)
EPOCH_UNITS = (SECOND, 1000, 1, 0.001)  # in µs: seconds below the first bound, then ms, µs and ns
END_OF_TIME = 253_402_300_800 * SECOND  # the end of the year 9999

_MICROSECOND = timedelta(microseconds=1)
_EPOCH_IN_QUOTES = re.compile(r"(\d{10}|\d{13}|\d{16}|\d{19})(\.\d{1,9})?")
_EXPECTED = "epoch seconds, ms, µs or ns, or RFC 3339 such as 2026-03-10T08:00:00Z"


def parse_time(stamp: object, zone: tzinfo | None = None) -> int:
    """Microseconds since the epoch."""
    if (type(stamp) is float or type(stamp) is int) and 0 <= stamp < 1e20:
        unit = EPOCH_UNITS[bisect(EPOCH_UNIT_BOUNDS, stamp)]
        return round(stamp * unit) if unit >= 1 else int(stamp) // 1000  # a float cannot hold nanoseconds exactly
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
            if 0 <= (time := (moment - EPOCH) // _MICROSECOND) < END_OF_TIME:
                return time
    raise BadMessageError("time", f"cannot read the time {stamp!r:.60}; expected {_EXPECTED}")
