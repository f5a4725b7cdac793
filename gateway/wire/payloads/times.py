"""Timestamps as devices write them, and what their clocks get wrong."""

import re
from bisect import bisect
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from gateway.errors import BadMessageError
from gateway.records import EPOCH, SECOND

# An epoch time's size gives its unit: 1e11 is the year 5138 in seconds, and 1973 in milliseconds.
EPOCH_UNIT_BOUNDS = (1e11, 1e14, 1e17)
EPOCH_UNITS = (SECOND, 1000, 1, 0.001)  # in µs: seconds below the first bound, then ms, µs and ns
END_OF_TIME = 253_402_300_800 * SECOND  # the end of the year 9999
SURELY_SET = 978_307_200 * SECOND  # 2001

_YEAR_1990 = 631_152_000 * SECOND
_EVE_OF_2000 = 946_598_400 * SECOND  # east of UTC, the year begins on this day
_SLACK = 300 * SECOND  # by which a message may be late, or a clock be off
_MICROSECOND = timedelta(microseconds=1)
_EPOCH_IN_QUOTES = re.compile(r"(\d{10}|\d{13}|\d{16}|\d{19})(\.\d{1,9})?|0")
_EXPECTED = "epoch seconds, ms, µs or ns, or RFC 3339 such as 2026-03-10T08:00:00Z; or set mapping.time_format"


def is_unset(time: Any) -> Any:
    """For a time or an array of them. A clock that nobody has set counts from 1970, 1980 or 2000."""
    return (time < _YEAR_1990) | ((time >= _EVE_OF_2000) & (time < SURELY_SET))


class AmbiguousTime(int):
    """The first passing of a local time that comes twice, because the clocks go back."""

    second: int


def parse_time(stamp: object, zone: tzinfo | None = None, form: str | None = None) -> int:
    """Microseconds since the epoch, and never negative. `form` is as for `strptime`."""
    if form is None:
        if (type(stamp) is float or type(stamp) is int) and -1e20 < stamp < 1e20:
            if stamp < 0:
                return round(stamp * SECOND) % _YEAR_1990
            unit = EPOCH_UNITS[bisect(EPOCH_UNIT_BOUNDS, stamp)]
            return round(stamp * unit) if unit >= 1 else int(stamp) // 1000  # a float cannot hold nanoseconds exactly
        if isinstance(stamp, str) and _EPOCH_IN_QUOTES.fullmatch(stamp):
            return parse_time(float(stamp) if "." in stamp else int(stamp))
    try:
        moment = datetime.strptime(str(stamp), form) if form else datetime.fromisoformat(str.upper(stamp))  # type: ignore[arg-type]
        time = _microseconds(moment) if moment.tzinfo else _local_time(moment, zone)
    except (ValueError, TypeError):
        time = END_OF_TIME
    if time >= END_OF_TIME:
        raise BadMessageError("time", f"cannot read the time {stamp!r:.60}; expected {form or _EXPECTED}")
    return time if time >= 0 else time % _YEAR_1990  # unset either way, and different stamps stay different


def _local_time(moment: datetime, zone: tzinfo | None) -> int:
    first = _microseconds(moment.replace(tzinfo=zone or UTC))
    if zone is None and not is_unset(first):
        raise BadMessageError("time", f"the time {moment} has no zone; set --timezone")
    if zone and (second := _microseconds(moment.replace(tzinfo=zone, fold=1))) > first:
        ambiguous = AmbiguousTime(first)
        ambiguous.second = second
        return ambiguous
    return first


def _microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


class RepeatedHour:
    """Decides which passing an ambiguous time is, by following each device through the hour."""

    def __init__(self, most_devices: int) -> None:
        self._most = most_devices
        self._last: dict[str, tuple[int, int]] = {}  # by device, its latest such time and when that arrived

    def resolve(self, device: str, time: AmbiguousTime, arrival: int) -> int:
        last, heard = self._last.get(device, (0, 0))
        stepped_back = time < last - _SLACK <= time.second
        # A device that has been quiet shows no step. Only then does the arrival count, since a backlog is late.
        just_sent = arrival - heard > (time.second - time) // 2 and abs(arrival - time.second) < _SLACK
        chosen = time.second if stepped_back or just_sent else int(time)
        if device in self._last or len(self._last) < self._most:
            self._last[device] = chosen, arrival
        return chosen
