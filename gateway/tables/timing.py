"""Which columns give a row its time, and putting them together."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import tzinfo

import numpy as np
import polars as pl

from gateway.errors import UserError
from gateway.records import SECOND
from gateway.tables.dates import CLOCK, ZONE_NAME, is_compact, is_dated, zone_in
from gateway.tables.numbers import tidy
from gateway.tables.sample import Sample
from gateway.tables.times import SERIAL_DAYS, TimeColumn

# Names as `loose` gives them, the likeliest first.
TIME_NAMES = (
    *("time", "ts", "timestamp", "datetime", "date/time", "tstamp", "timestampms", "timems", "timeutc"),
    *("epoch", "unixtime", "date", "zeit", "zeitstempel", "datum"),
)
# A count from the epoch is known by its size: ten digits from 2001 on, or more for fractions.
_EPOCH = re.compile(r"[12]\d{9}(\d{3}){0,3}(\.\d+)?")
_ZONE = re.compile(r"[A-Z]{1,2}[SDE]T|UTC|GMT|(UTC|GMT)?[-+]\d\d:\d\d|" + ZONE_NAME.pattern)
_FEWEST_ROWS = 10  # in one day, hour or minute, to show that a column counts its parts
# A database or a spreadsheet gives a bare time of day the first date that it knows.
_NO_DATE = r"^(1899-12-3[01]|1900-01-01|12/30/1899|30[./]12[./]1899)[T ]"
_MIDNIGHT = r"[T ](00?:00|12:00(:00)? AM).*"
_DAY, _HOUR, _MINUTE = 86_400 * SECOND, 3600 * SECOND, 60 * SECOND
# For times that are whole days, hours and so on: the units that may count their parts, and headings that say so.
_FINER = {
    _DAY: ((_HOUR, _MINUTE, SECOND), r"h|hh|hr|hours?|hhmm(ss)?|time|seconds"),
    _HOUR: ((_MINUTE,), r"mm|mi|min|minut.*"),
    _MINUTE: ((SECOND,), r"ss|sec|se[ckg][ou]nd.*"),
    SECOND: ((1000, 1, 0.001), r"ms|msec|millis.*|millitm"),
}

_Part = Callable[[pl.Series], pl.Series]  # from a column's numbers to microseconds


class RowTimes:
    """A time is a date in one to three columns, then perhaps a clock, a.m. or p.m., a zone, and numbers to add.

    `above` is what the header says besides the columns' names, and `chunks` gives the whole table.
    """

    def __init__(
        self,
        sample: Sample,
        date: list[int],
        head: pl.DataFrame,
        zone: tzinfo | None,
        above: Sequence[str],
        chunks: Callable[[], Iterable[pl.DataFrame]],
    ) -> None:
        self._sample, self._stated = sample, sample.stated["time"]
        self._date = date
        self._text: list[int] = []
        self._parts: dict[int, _Part] = {}
        self._two_digit_year = len(date) > 1 and _is_year(sample, date[0]) and _within(sample.numbers(date[0]), 0, 99)
        self._text = _clock_and_words(sample, date, self._spare())
        named = [*(sample.names[at] for at in self.columns), *above]
        in_cells = tidy(self._stamps(head)).str.extract(ZONE_NAME.pattern, 0).drop_nulls().unique()
        named += in_cells.to_list() if len(in_cells) == 1 else []
        self._zone = next(filter(None, (zone_in(text, zone) for text in named)), None)

        def everything() -> Iterator[pl.Series]:
            return map(self._stamps, chunks())

        label = f"{sample.source}, column {sample.names[date[0]] or date[0] + 1!r}"
        self.column = TimeColumn(label, self._stamps(head), self._zone or zone, sample.settings, everything)
        self._find_parts(head)
        if self._stated and (unused := self._spare()):
            raise UserError(
                f"{sample.source}: {sample.heading(*unused)} does not continue the time in {sample.heading(*date)}. "
                "Give --time-column the parts from the year down, such as Year,Month,Day,Hour or Date,Time."
            )

    @property
    def columns(self) -> list[int]:
        return [*self._date, *self._text, *self._parts]

    @property
    def notes(self) -> list[str]:
        joined = [f"Took the times from {self._sample.heading(*self.columns)}."] * (len(self.columns) > 2)
        zoned = [f"Took the zone {self._zone} from the file."] * (self._zone is not None)
        return joined + zoned + self.column.notes

    def read(self, cells: pl.DataFrame, series: Callable[[int], Hashable]) -> pl.Series:
        """In UTC, and null where a row has no time. `series` tells which device or tag a row belongs to."""
        return self.column.in_utc(*self.written(cells), series)

    def written(self, cells: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """The times as they stand, and which of them are local."""
        times, local = self.column.written(self._stamps(cells))
        for at, part in self._parts.items():
            times += part(_numbers(cells[str(at)])).round().cast(pl.Int64, strict=False)
        return times, local & times.is_not_null()

    def _stamps(self, cells: pl.DataFrame) -> pl.Series:
        """The date and the columns of text, as if they were one cell."""
        stamps = cells[str(self._date[0])]
        if len(self._date) > 1:
            first, *rest = (tidy(cells[str(at)]).str.strip_suffix(".0") for at in self._date)
            first = "20" + first.str.zfill(2) if self._two_digit_year else first
            rest = [each.str.zfill(3) for each in rest] if len(rest) == 1 else rest  # the day of the year
            stamps = pl.select(pl.concat_str(first, *rest, separator="/")).to_series()
        if not self._text:
            return stamps
        if _is_clock(self._sample, self._text[0]):
            stamps = tidy(stamps).str.replace(_MIDNIGHT, "")
        texts = (tidy(cells[str(at)]).str.replace(_NO_DATE, "") for at in self._text)
        return pl.select(pl.concat_str(stamps, *texts, separator=" ")).to_series()

    def _last(self, head: pl.DataFrame) -> str:
        return "".join(tidy(self._stamps(head)).drop_nulls().tail(1))

    def _spare(self) -> list[int]:
        return [at for at in self._stated or self._sample.free if at not in self.columns]

    def _find_parts(self, head: pl.DataFrame) -> None:
        """Takes columns of numbers as the hour, the minute and so on, by their headings or by how they run."""
        sample = self._sample
        clocked = bool(self._text) or ":" in self._last(head)
        for coarse, (units, name) in _FINER.items():
            spare = [at for at in self._spare() if sample.is_numeric(at)]
            named = [at for at in spare if re.fullmatch(name, sample.keys[at])]
            after = spare if self._stated else [at for at in spare if at == max(self.columns) + 1]
            if not (named or after):
                continue
            times, at = self.written(head)[0], (named or after)[0]
            if (times % coarse != 0).any():
                continue
            if not (part := _part(sample.cells[at].filter(times.is_not_null()), coarse, units)):
                continue
            added = part(_numbers(sample.cells[at]))
            repeats = times.n_unique() < len(times)
            # A written clock has its minutes, so what follows it can only be a fraction of a second, or a device.
            unnamed = (not clocked or coarse == SECOND) and not sample.is_named_as_id(at)
            brief = len(self._date) > 1 and (times + added).n_unique() == 1  # the first rows may all be of one hour
            if (
                self._stated
                or (named and (repeats or not clocked))
                or (unnamed and (brief or _runs_evenly(times, added)))
            ):
                self._parts[at] = part


def find_date(sample: Sample) -> list[int]:
    """The columns of the date, or the one column of the whole time. A table without times has none."""
    if (stated := sample.stated["time"]) is not None:
        return _split_date(sample, stated) or stated[:1]
    dated = [at for at in sample.free if sample.looks(at, is_dated)]
    epochs = [at for at in sample.free if sample.looks(at, _EPOCH.fullmatch)]
    every_other = range(0, len(sample.keys) - 1, 2)
    paired = len(every_other) > 1 and sorted(dated + epochs) == list(every_other)
    if paired and not all(sample.cells[0].equals(sample.cells[at]) for at in every_other):
        raise UserError(
            f"{sample.source} gives each channel its own time column. Export the channels at common times, "
            "or with one value a row: time, tag, value."
        )
    # 08.10.00 could be a date, but not beside a surer one, or after another like it.
    dated = [at for at in dated if not _is_clock(sample, at)] or dated[:1]
    clocked = [at for at in dated if _has_clock(sample, at)]
    compact = [at for at in sample.free if is_compact(sample.cells[at]) and _is_ordered(sample.numbers(at))]
    clocks = [at for at in sample.free if _is_clock(sample, at) and at not in dated]
    named = sample.named(TIME_NAMES, dated + epochs + compact)
    finest = max(clocked or dated, key=lambda at: (sample.distinct([at]), "utc" in sample.keys[at]), default=None)
    if named is not None and (named not in dated or named in clocked or clocks or not clocked):
        return [named]
    if finest is not None:
        return [finest]
    timely = [at for at in epochs if sample.keys[at] in ("", "t") or "time" in sample.keys[at]]
    if found := timely[:1] or _split_date(sample, sample.free):
        return found
    serials = [at for at in sample.free if sample.keys[at] in TIME_NAMES and _within(sample.numbers(at), *SERIAL_DAYS)]
    named = sample.named(TIME_NAMES, serials or [at for at in sample.free if at not in clocks])
    if named is not None:
        return [named]
    # A first column needs no heading if it advances, and has the size of a time.
    serial = 0 in sample.free and not sample.is_label(0) and _within(sample.numbers(0), *SERIAL_DAYS)
    return [0] if (serial or 0 in epochs + compact) and _is_ordered(sample.numbers(0)) else []


def _is_clock(sample: Sample, at: int) -> bool:
    return sample.looks(at, lambda cell: CLOCK.fullmatch(re.sub(_NO_DATE, "", cell)))


def _has_clock(sample: Sample, at: int) -> bool:
    return bool(sample.cells[at].str.replace(_MIDNIGHT, "").str.contains(r"[1-9]\d?:|:\d?[1-9]").any())


def _clock_and_words(sample: Sample, date: list[int], spare: list[int]) -> list[int]:
    """The columns of text that continue a date: its time of day, and then a.m. or p.m. and a zone."""
    columns = []
    dated = len(date) > 1 or sample.looks(date[0], is_dated) or is_compact(sample.cells[date[0]])
    if dated and not _has_clock(sample, date[0]):
        columns = [at for at in spare if _is_clock(sample, at)][:1]
    for at in spare if dated else ():
        follows = at == max(date + columns) + 1
        half = follows and sample.cells[at].str.contains("(?i)^[AP]M$").all()
        named = sample.stated["time"] or re.search(r"tz|time.?zone|offset", sample.keys[at])
        if half or (named and sample.looks(at, _ZONE.fullmatch)):
            columns.append(at)
    return columns


def _is_year(sample: Sample, at: int) -> bool:
    years = sample.numbers(at)
    named = re.fullmatch(r"#?(yy|yyyy|yr|year)", sample.keys[at])
    return _within(years, 1970, 2100) or bool(named and _within(years, 0, 99))


def _split_date(sample: Sample, among: list[int]) -> list[int]:
    """A year between or beside a month and a day, or before the day of the year."""
    for place, year in enumerate(among):
        if not (sample.is_numeric(year) and sample.is_label(year) and _is_year(sample, year)):
            continue
        for pair in (among[place + 1 : place + 3], among[max(place - 2, 0) : place]):
            # The word for month starts with an m in most languages that are written in Latin letters.
            months = [at for at in pair if sample.keys[at].startswith("m")]
            numbers = [at for at in pair if sample.is_numeric(at) or at not in months]
            if len(pair) < 2 or not all(_within(sample.numbers(at), 1, 31) and sample.is_label(at) for at in numbers):
                continue
            if len(months) == 1:
                date = [year, months[0], *(at for at in pair if at not in months)]
            else:
                date = [year, *pair] if pair[0] > year else [*pair, year]
            by_day = re.match("d|j", sample.keys[pair[0]]) and not months and pair[0] > year
            if not by_day and (months or sample.distinct(date) > 1 or year == 0):
                return date
        for day in among[place + 1 : place + 2]:
            if _within(sample.numbers(day), 1, 366) and re.match("d|j", sample.keys[day]) and sample.is_label(day):
                return [year, day]
    return []


def _part(cells: pl.Series, coarse: int, units: Sequence[float]) -> _Part | None:
    """How a column's numbers count the parts of a `coarse` unit, if they can."""
    numbers = _numbers(cells)
    if coarse == _DAY:
        if (numbers % 1 != 0).any() and _within(numbers, 0, 1) and cells.str.contains(r"[.,]\d{3}").any():
            return lambda values: (values * 86_400).round(3) * SECOND  # a spreadsheet's share of the day
        # A clock written as a number: 08.30, 0830 or 083000. Each is scaled to the last of these.
        for form, scale in ((r"^\d\d?[.,][0-5]\d$", 10_000), (r"^\d{1,4}$", 100), (r"^\d{1,6}$", 1)):
            digits = (numbers * scale).round()
            fits = _within(digits, 0, 240_000) and _within(digits % 10_000, 0, 5959) and _within(digits % 100, 0, 59)
            if fits and cells.str.contains(form).all() and cells.str.contains(r"\S{3}").any():
                return lambda values: _packed((values * scale).round())
    unit = next((each for each in units if _within(numbers, 0, coarse / each)), None)
    return None if unit is None else lambda values: values * unit


def _packed(digits: pl.Series) -> pl.Series:
    return digits // 10_000 * _HOUR + digits // 100 % 100 * _MINUTE + digits % 100 * SECOND


def _runs_evenly(times: pl.Series, added: pl.Series) -> bool:
    """Whether `added` fills the gaps between `times` as a finer unit does. Devices 1 to 3 would leave most empty."""
    rows = pl.DataFrame({"coarse": times, "fine": times + added.cast(pl.Int64, strict=False)}).drop_nulls()
    steps = np.diff(rows.unique("fine").sort("fine").to_numpy(), axis=0)
    inner, across = steps[steps[:, 0] == 0, 1], steps[steps[:, 0] != 0, 1]
    if not len(inner) or not _is_ordered(rows["fine"]):
        return False
    if not len(across):
        return len(rows) >= _FEWEST_ROWS and len(inner) < 60  # more may be the first round of a large fleet
    return bool(np.median(across) <= 1.5 * np.median(inner))


def _is_ordered(values: pl.Series) -> bool:
    """Whether they nearly always move one way. They may start again for each device."""
    signs = np.sign(np.diff(values.drop_nulls().to_numpy()))
    return bool(signs.any() and abs(signs.sum()) >= 0.8 * np.abs(signs).sum())


def _within(numbers: pl.Series, low: float, high: float) -> bool:
    return bool(numbers.count() and numbers.is_between(low, high).all())


def _numbers(cells: pl.Series) -> pl.Series:
    return tidy(cells).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
