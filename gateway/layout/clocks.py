"""Finds the field that dates each reading, and the form that it is written in."""

import re
from collections.abc import Collection, Sequence
from datetime import UTC
from itertools import pairwise, permutations
from typing import Any

from gateway.errors import BadMessageError
from gateway.layout.roles import FlatRow, columns, last_key
from gateway.records import SECOND
from gateway.wire.payloads.paths import TIME_KEYS, time_finder
from gateway.wire.payloads.times import SURELY_SET, parse_time

# Keys as `loose` spells them, the likeliest first.
_NAMES = (
    "ts",
    "time",
    "timestamp",
    "timestampms",
    "t",
    "datetime",
    "date",
    "lastseen",
    "receivedat",
    "sourcetimestamp",
)
_DAY = 86_400 * SECOND
_DATES = [f"%Y{s}%m{s}%d" for s in "/."] + [f"%d{s}%m{s}%{y}" for s in "./-" for y in "Yy"]
_DATES += [f"%m{s}%d{s}%{y}" for s in "/-" for y in "Yy"]
_CLOCKS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p")
_FORMS = [f"{date}{gap}{clock}" for date in _DATES for gap in (" ", ", ") for clock in _CLOCKS]
_FORMS += ["%Y%m%d%H%M%S", "%a %b %d %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S %z", "%d-%b-%Y %H:%M:%S"]
_DATE_ALONE, _CLOCK_ALONE = re.compile(r"\d+([-./])\d+\1\d+"), re.compile(r"\d\d?:\d\d[\d:.]*( [AP]M)?")


def is_named_time(path: str) -> bool:
    return last_key(path) in _NAMES


def date_rows(rows: Sequence[FlatRow], arrival: int, day_first: bool, own: Collection[str] = ()) -> dict[str, Any]:
    """Gives the rows their times, which leave their fields. Returns the mapping's `time` and `time_format`.

    A reading's `own` fields come before those of the message around it.
    """
    common = {path: values for path, values in columns(rows).items() if 4 * len(values) >= len(rows)}
    halves = [
        path for path, (x, *_) in common.items() if _DATE_ALONE.fullmatch(str(x)) or _CLOCK_ALONE.fullmatch(str(x))
    ]
    candidates: list[str | list[str]] = [path for path in common if path not in halves]
    candidates.sort(key=lambda path: (not is_named_time(str(path)), path not in own, path.count("."), _rank(str(path))))
    candidates += [list(pair) for pair in permutations(halves[:4], 2)]
    found = []
    for path in candidates:
        stamps = list(map(time_finder(path), (row.fields for row in rows)))
        if (dated := _read(stamps, arrival, day_first)) is None:
            continue
        times = [time for time in dated[1] if time is not None]
        steps = [b - a for a, b in pairwise(times) if a != b]
        advances = 2 * sum(step > 0 for step in steps) > len(steps) / 2
        # A running total can be as large as an epoch time, but is seldom close to the present.
        is_recent = type(stamps[0]) is str or -1000 * _DAY < times[-1] - arrival < _DAY
        if type(path) is list or is_named_time(str(path)) or (advances and is_recent):
            found.append((not advances, path, *dated))
    if not found:
        return {"time": ""} if any(key in common for key in TIME_KEYS) else {}
    _, path, form, chosen = min(found, key=lambda each: each[0])
    for row, time in zip(rows, chosen, strict=True):
        row.time = time
        for _, used, *_ in found:
            for key in [used] if isinstance(used, str) else used:
                row.fields.pop(key, None)
    is_default = path == next((key for key in TIME_KEYS if key in common), None)
    return ({} if is_default else {"time": path}) | ({"time_format": form} if form else {})


def _rank(path: str) -> int:
    return _NAMES.index(last_key(path)) if is_named_time(path) else 0


def _read(stamps: list[Any], arrival: int, day_first: bool) -> tuple[str | None, list[int | None]] | None:
    """The form that reads most of the stamps as times of a clock that is set, and those times."""
    last = next((each for each in reversed(stamps) if each is not None), None)
    forms: list[str | None] = [None]
    if re.search(r"\d:\d\d|^20\d{12}$", str(last)[:64]):
        forms += _FORMS
    fitting = {form: time for form in forms if (time := _time(last, form)) and time < arrival + 3650 * _DAY}
    if not fitting:
        return None
    # 03/04/26 may be read in two ways. The arrival decides, unless the messages are old.
    recent = [form for form, time in fitting.items() if abs(time - arrival) < _DAY]
    form = recent[0] if recent else list(fitting)[0 if day_first or None in fitting else -1]
    times = [_time(each, form) for each in stamps]
    return (form, times) if 2 * sum(map(bool, times)) >= sum(each is not None for each in stamps) else None


def _time(stamp: Any, form: str | None) -> int | None:
    try:
        time = parse_time(stamp, UTC, form)
    except BadMessageError:
        return None
    return time if time >= SURELY_SET else None
