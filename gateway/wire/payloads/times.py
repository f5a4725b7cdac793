"""Timestamps as devices write them."""

from datetime import datetime, timedelta

from gateway.errors import BadMessageError
from gateway.records import EPOCH, SECOND

_MICROSECOND = timedelta(microseconds=1)
_END = 253_402_300_800 * SECOND  # of the year 9999
_EXPECTED = "epoch seconds, ms, µs or ns, or RFC 3339 such as 2026-03-10T08:00:00Z"


def parse_time(stamp: object) -> int:
    """Microseconds since the epoch. A number's size gives its unit: 1e11 is the year 5138 in seconds, 1973 in ms."""
    if (type(stamp) is float or type(stamp) is int) and 0 <= stamp < 1e20:
        if stamp < 1e11:
            return round(stamp * SECOND)
        if stamp < 1e14:
            return round(stamp * 1000)
        return round(stamp) if stamp < 1e17 else int(stamp) // 1000
    if isinstance(stamp, str):
        try:
            moment = datetime.fromisoformat(stamp.upper())
        except ValueError:
            pass
        else:
            if moment.tzinfo is None:
                raise BadMessageError("time", f"the time {stamp!r} has no zone; expected {_EXPECTED}")
            if 0 <= (time := (moment - EPOCH) // _MICROSECOND) < _END:
                return time
    raise BadMessageError("time", f"cannot read the time {stamp!r:.60}; expected {_EXPECTED}")
