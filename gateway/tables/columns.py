"""What each column is for: time, device, a channel, or in a long table the tag, its value and its quality."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from gateway.names import locate, loose, without_unit
from gateway.tables.numbers import parse_number, tidy
from gateway.tables.times import CLOCK, DATED

# Names as `loose` gives them, the likeliest first.
_TIME = (
    *("time", "ts", "timestamp", "datetime", "date/time", "tstamp", "timestampms", "timems", "timeutc"),
    *("epoch", "unixtime", "date", "zeit", "zeitstempel", "datum"),
)
_DEVICE = ("device", "deviceid", "devicename", "asset", "assetid", "machine", "machineid", "equipment")
_TAG = (
    *("channel", "tag", "tagname", "tagpath", "path", "field", "sensor", "sensorid", "signal", "metric"),
    *("variable", "parameter", "point", "entityid", "name", "measurement", "tagid", "id"),
)
_NUMBERED = ("id", "unit", "unitid", "node", "nodeid")  # may be a device although it holds numbers
_VALUE = ("value", "val", "v", "reading", "floatvalue", "state")
_QUALITY = ("quality", "qualitycode", "opcquality", "dataintegrity", "statuscode", "status", "q")
ROLE_NAMES = {*_TIME, *_DEVICE, "channel", "tag", "tagname", "value"}


class OwnTimesError(Exception):
    """Each channel has a time column of its own, so a row is not one moment."""


@dataclass(frozen=True)
class Roles:
    """Columns by their number."""

    time: int | None
    clock: int | None  # the time of day, where `time` has only the date
    device: int | None
    tag: int | None  # with `value`, only in a long table
    value: int | None
    quality: int | None


def find_roles(
    names: Sequence[str], head: pl.DataFrame, wanted: Sequence[str], chunks: Iterable[pl.DataFrame]
) -> Roles:
    """A column is known by its name, or else by what `head`, the first rows, holds. `wanted` ones are channels.

    `chunks` is the whole table, and is read only to look for a device column that is not named as one.
    """
    columns = _Columns(names, head, wanted)
    time, clock = _time(columns)
    columns.take(time, clock)
    device = columns.named(_DEVICE)
    columns.take(device)
    tag, value = _tag_and_value(columns) if time is not None and not columns.has_wanted else (None, None)
    columns.take(tag, value)
    quality = columns.named(_QUALITY) if tag is not None else None
    columns.take(quality)
    if device is None and time is not None:
        device = _tells_rows_apart(columns, [at for at in (time, clock, tag) if at is not None], chunks)
    return Roles(time, clock, device, tag, value, quality)


class _Columns:
    """The columns that have cells and no role yet."""

    def __init__(self, names: Sequence[str], head: pl.DataFrame, wanted: Sequence[str]) -> None:
        self.keys = [loose(without_unit(name)) for name in names]
        self.cells = [tidy(column) for column in head]
        channels = {at for channel in wanted for at in locate(channel, names)}
        self.has_wanted = len(channels) > 1
        self.free = [at for at, cells in enumerate(self.cells) if cells.count() and at not in channels]
        self._samples = {at: self.cells[at].drop_nulls().tail(20).to_list() for at in self.free}

    def take(self, *columns: int | None) -> None:
        self.free = [at for at in self.free if at not in columns]

    def named(self, keys: Sequence[str], among: Sequence[int] | None = None) -> int | None:
        return next(
            (at for key in keys for at in (self.free if among is None else among) if self.keys[at] == key), None
        )

    def mostly(self, test: Callable[[str], object]) -> list[int]:
        return [at for at in self.free if 2 * sum(bool(test(x)) for x in self._samples[at]) >= len(self._samples[at])]


def _time(columns: _Columns) -> tuple[int | None, int | None]:
    dated, clocks = columns.mostly(DATED.fullmatch), columns.mostly(CLOCK.fullmatch)
    days = [at for at in dated if not columns.cells[at].str.contains(r"[1-9]\d?:|:\d?[1-9]").any()]
    # A count from the epoch is known by its size: ten digits from 2001 on, or more for fractions.
    epochs = columns.mostly(re.compile(r"[12]\d{9}(\d{3}){0,3}(\.\d+)?").fullmatch)
    finest = max(dated, key=lambda at: columns.cells[at].n_unique(), default=None)
    candidates = (
        columns.named(_TIME, dated + epochs),
        finest,
        next((at for at in epochs if columns.keys[at] in ("", "t") or "time" in columns.keys[at]), None),
        columns.named(_TIME, [at for at in columns.free if at not in clocks]),
    )
    time = next((at for at in candidates if at is not None), None)
    every_other = range(0, len(columns.keys) - 1, 2)
    paired = len(every_other) > 1 and sorted(dated + epochs) == list(every_other)
    if paired and not all(columns.cells[0].equals(columns.cells[at]) for at in every_other):
        raise OwnTimesError
    if time in days:
        return (time, clocks[0]) if clocks else (finest, None)
    return time, None


def _tag_and_value(columns: _Columns) -> tuple[int | None, int | None]:
    numeric = columns.mostly(parse_number)
    words = [at for at in columns.free if at not in numeric]
    tag, value = columns.named(_TAG), columns.named(_VALUE)
    if value is None and len(numeric) == 1:
        value = numeric[0]
    if tag is None and words and numeric == [value]:
        tag = max(words, key=lambda at: columns.cells[at].n_unique())
    # A wide table may have columns of these names too, but then it has many other numbers.
    others = [at for at in numeric if at not in (tag, value) and columns.cells[at].str.contains(r"[.,]\d*[1-9]").any()]
    return (tag, value) if tag is not None and value is not None and tag != value and len(others) < 2 else (None, None)


def _tells_rows_apart(columns: _Columns, keys: list[int], chunks: Iterable[pl.DataFrame]) -> int | None:
    """Where times repeat, a column of names that makes the rows distinct is the device, whatever its heading."""
    numeric = columns.mostly(lambda cell: (number := parse_number(cell)) and not number.unit)
    candidates = [
        at
        for at in columns.free
        if (at not in numeric or columns.keys[at] in _NUMBERED)
        and columns.cells[at].n_unique() <= columns.cells[at].count() / 2
    ]
    if not candidates:
        return None
    # The table may list one device after another, so rows with the first times are sought all through it.
    times, wanted = columns.cells[keys[0]].head(200).implode(), [str(at) for at in keys + candidates]
    parts = (chunk.select(wanted).filter(tidy(chunk[str(keys[0])]).is_in(times)) for chunk in chunks)
    rows = pl.concat(part.cast(pl.String) for part in parts)
    identity = wanted[: len(keys)]
    if rows.n_unique(identity) > 0.75 * len(rows):
        return None
    return next((at for at in candidates if rows.n_unique([*identity, str(at)]) > 0.98 * len(rows)), None)
