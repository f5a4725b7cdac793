"""A column of dates and times, as microseconds since the epoch."""

import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np
import polars as pl

from gateway.errors import UserError
from gateway.records import EPOCH, SECOND, Ints
from gateway.tables.numbers import NumberColumn, tidy
from gateway.tables.runs import by_runs, repeats
from gateway.wire.payloads.times import EPOCH_UNIT_BOUNDS, EPOCH_UNITS

_DAY = 86_400 * SECOND
_QUARTER = 900 * SECOND  # clocks change on a quarter of an hour
_LAST = 7_258_118_400 * SECOND  # the year 2200
_DATE = r"\d{1,4}[-/. ]+(?:\d\d?|[A-Za-z]{3,9})[-/., ]+\d{1,4}|[A-Za-z]{3,9}[-/. ]+\d\d?[-/., ]+\d{2,4}"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)? ?(?P<half>[AaPp][Mm])?"
)
_ZONE = r"(?P<zone>(?:Z|z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)(?: UTC)?"
_STAMP = rf"^(?:[A-Za-z]{{3,9}},? )??(?P<date>{_DATE}|\d{{8}})(?:[Tt_, ]+{_CLOCK} ?{_ZONE})?$"
DATED = re.compile(rf"(?:[A-Za-z]{{3,9}},? )?(?:{_DATE})(?:[Tt_,\s]+\d\d?:\d\d.{{0,40}})?")
CLOCK = re.compile(_CLOCK + " ?" + _ZONE)
_COMPACT = r"^(20\d\d[01]\d[0-3]\d)T?(?:([0-2]\d)([0-5]\d)([0-5]\d)?(Z)?)?$"

# Each is parsed natively, ten times as fast as the general way; the flag says whether it names its zone.
_QUICK = {
    "%Y-%m-%dT%H:%M:%SZ": True,
    "%Y-%m-%d %H:%M:%S": False,
    "%Y-%m-%dT%H:%M:%S": False,
    "%+": True,
    "%Y-%m-%d %H:%M:%S%.f": False,
}
# Dates, with spaces for their punctuation.
_CERTAIN = ("%Y %m %d", "%Y %b %d", *(f"{a} {y}" for a in ("%d %b", "%d %B", "%b %d", "%B %d") for y in ("%Y", "%y")))
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}

_SERIAL_DAYS = (32_874, 55_153)  # a spreadsheet's days from 1990 to 2050
_SERIAL_EPOCH = 25_569
_ELAPSED_UNITS = {"ms": 1e3, "us": 1.0, "min": 60e6, "h": 3600e6}


class TimeColumn:
    """`everything` yields all of the column again; it is called only if the first dates leave their order open."""

    def __init__(
        self,
        label: str,
        sample: pl.Series,
        zone: tzinfo | None,
        order: str | None,
        everything: Callable[[], Iterable[pl.Series]],
    ) -> None:
        self._label, self._zone, self._order, self._everything = label, zone or UTC, order, everything
        self.zoneless = False  # whether any time was without a zone
        self._days: dict[str, int | None] = {}
        self._furthest: dict[Hashable, tuple[int, bool]] = {}  # within an hour that the clocks repeat
        self._numbers: NumberColumn | None = None
        self._compact = False
        if not sample.dtype.is_temporal():
            cells = tidy(sample).drop_nulls()
            self._compact = 2 * cells.str.contains(_COMPACT).sum() > len(cells)
            if not self._compact and 2 * cells.str.contains(r"^[\d.,]+([eE]\+?\d+)?$").sum() > len(cells):
                self._count_from(cells)

    def read(self, cells: pl.Series, series: Callable[[int], Hashable]) -> pl.Series:
        """Null where a cell is no time. `series` tells which device or tag a row belongs to."""
        times, local = by_runs(self._parse, cells) if repeats(cells) else self._parse(cells)
        rows = local.arg_true().to_numpy()
        self.zoneless |= len(rows) > 0
        if len(rows) and self._zone is not UTC:
            times = times.scatter(rows, self._to_utc(times.gather(rows).to_numpy(), lambda at: series(int(rows[at]))))
        return times

    def _parse(self, cells: pl.Series) -> pl.DataFrame:
        """The times as written, and which of them are local."""
        if cells.dtype.is_temporal():
            zoned = getattr(cells.dtype, "time_zone", None) is not None
            times, local = cells.dt.epoch("us"), pl.repeat(not zoned, len(cells), eager=True)
        else:
            times, local = self._from_numbers(cells) if self._numbers else self._from_text(cells)
        time = pl.col("time")
        plausible = time.is_between(-_LAST, _LAST).fill_null(False)
        parsed = pl.DataFrame({"time": times, "local": local})
        return parsed.select_seq(pl.when(plausible).then(time), pl.col("local") & plausible)

    def _count_from(self, sample: pl.Series) -> None:
        self._numbers = NumberColumn(self._label, sample)
        self._numbers.mark = "," if sample.str.contains(",", literal=True).any() else "."
        values = self._numbers.read(sample)[0].drop_nulls().to_numpy()
        middle = float(np.median(values)) if len(values) else 0.0
        self._serial = _SERIAL_DAYS[0] < np.min(values, initial=middle) and middle < _SERIAL_DAYS[1]
        named = re.search(r"[ _(\[](ms|us|min|h)[)\]]?'$", self._label)
        self._unit = _ELAPSED_UNITS[named[1]] if named else 1e6

    def _from_numbers(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        assert self._numbers
        values = self._numbers.read(cells)[0].to_numpy()
        with np.errstate(over="ignore"):
            if self._serial:
                times = np.round((values - _SERIAL_EPOCH) * 86_400, 3) * SECOND  # days carry no more digits
            else:
                units = np.array([self._unit, *EPOCH_UNITS[1:]])  # the header may name the unit of small numbers
                times = values * units[np.digitize(np.abs(values), EPOCH_UNIT_BOUNDS)]
        whole = pl.Series(np.round(times)).cast(pl.Int64, strict=False)
        return whole, pl.repeat(bool(self._serial), len(cells), eager=True)

    def _from_text(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        cells = tidy(cells)
        if self._compact:
            cells = cells.str.replace(_COMPACT, "${1} ${2}:${3}:${4}${5}").str.replace(r"[ :]+(Z?)$", "${1}")
        for form, zoned in _QUICK.items() if cells.str.contains(r"^\d{4}-").all() else ():
            with suppress(pl.exceptions.PolarsError):
                cells.head(10).str.to_datetime(form)
                times = cells.str.to_datetime(form, time_unit="us", cache=False).dt.epoch("us")
                return times, pl.repeat(not zoned, len(cells), eager=True)
        parts = _spaced(cells).str.extract_groups(_STAMP).struct.unnest()
        self._learn_days(set(parts["date"].drop_nulls().unique()))

        def number(name: str) -> pl.Expr:
            return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

        half = pl.col("half").str.to_lowercase()
        hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "pm"))
        offset = (number("hours") * 60 + number("minutes")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
        seconds = (pl.when(hour <= 24).then(hour) * 60 + number("minute") - offset) * 60 + number("second")
        fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
        day = pl.col("date").replace_strict(self._days, default=None, return_dtype=pl.Int64)
        result = parts.select(time=day * _DAY + seconds * SECOND + fraction, local=pl.col("zone").fill_null("") == "")
        return result["time"], result["local"]

    def _learn_days(self, dates: set[str]) -> None:
        new = {date: _day(date, _CERTAIN) for date in dates - self._days.keys()}
        unsure = _unsure(new)
        if unsure and not self._order:
            orders = _possible_orders(unsure)
            if len(orders) != 1 or len(unsure) == 1:
                for cells in self._everything():
                    unsure |= _unsure(_spaced(tidy(cells)).str.extract(_STAMP).drop_nulls().unique())
                orders = _possible_orders(unsure)
            if len(orders) != 1:
                problem = "can be read in more than one order" if orders else "do not all follow one order"
                raise UserError(
                    f"{self._label} has dates such as {min(unsure)!r} that {problem}. Set --date-order to dmy "
                    "(day first), mdy (month first) or ymd."
                )
            self._order = orders[0]
        for date in unsure & new.keys():
            new[date] = _day(date, _ORDERS[str(self._order)])
            if new[date] is None:
                raise UserError(
                    f"{self._label} has {date!r}, which is no date in the order {self._order}. "
                    "Check --date-order, and that all dates are written one way."
                )
        self._days |= new

    def _to_utc(self, local: Ints, series: Callable[[int], Hashable]) -> Ints:
        quarters, quarter = np.unique(local // _QUARTER, return_inverse=True)
        starts = [(EPOCH + timedelta(minutes=15 * each)).replace(tzinfo=self._zone) for each in quarters.tolist()]
        first, second = (np.array([_offset(start.replace(fold=fold)) for start in starts])[quarter] for fold in (0, 1))
        # When the clocks go back an hour comes twice; a row is in the second once its series has stepped back.
        newest_first = np.sign(np.diff(local)).sum() < 0
        for row in np.flatnonzero(first > second).tolist():
            key, time = (series(row), int(local[row]) // _DAY), int(-local[row] if newest_first else local[row])
            before, again = self._furthest.get(key, (time, False))
            self._furthest[key] = time, (again := again or time < before)
            if again != newest_first:
                first[row] = second[row]
        utc: Ints = local - first
        return utc


def _spaced(cells: pl.Series) -> pl.Series:
    return cells.str.replace_all("[\xa0\u202f]", " ")


def _offset(time: datetime) -> int:
    return (time.utcoffset() or timedelta()) // timedelta(microseconds=1)


def _day(date: str, forms: Iterable[str]) -> int | None:
    spaced = f"{date[:4]} {date[4:6]} {date[6:]}" if date.isdecimal() else re.sub(r"[-/., ]+", " ", date)
    for form in forms:
        with suppress(ValueError):
            return (datetime.strptime(spaced, form).replace(tzinfo=UTC) - EPOCH).days
    return None


def _unsure(dates: Iterable[str]) -> set[str]:
    """Those that are dates only once the order of day, month and year is known."""
    every_order = [form for forms in _ORDERS.values() for form in forms]
    return {date for date in dates if _day(date, _CERTAIN) is None and _day(date, every_order) is not None}


def _possible_orders(dates: set[str]) -> list[str]:
    spans = {}
    for order, forms in _ORDERS.items():
        days = [day for date in dates if (day := _day(date, forms)) is not None]
        if len(days) == len(dates):
            spans[order] = max(days) - min(days)
    if "dmy" in spans and all("." in date for date in dates):
        spans.pop("mdy", None)  # no country that writes dots puts the month first
    if "ymd" in spans and len(spans) > 1:
        # With the year mistaken for the day, successive days lie years apart.
        if spans["ymd"] < min(span for order, span in spans.items() if order != "ymd"):
            return ["ymd"]
        del spans["ymd"]
    return list(spans)
