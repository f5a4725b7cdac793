"""A column of dates and times, as microseconds since the epoch."""

import re
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np
import polars as pl

from gateway.records import EPOCH, SECOND, Ints
from gateway.table_settings import TableSettings
from gateway.tables.dates import Dates, is_compact
from gateway.tables.numbers import NumberColumn, tidy
from gateway.tables.runs import by_runs, repeats
from gateway.wire.payloads.times import EPOCH_UNIT_BOUNDS, EPOCH_UNITS

_DAY = 86_400 * SECOND
_QUARTER = 900 * SECOND  # clocks change on a quarter of an hour
_LAST = 7_258_118_400 * SECOND  # the year 2200
SERIAL_DAYS = (32_874, 55_153)  # a spreadsheet's days from 1990 to 2050
_SERIAL_EPOCH = 25_569
_ELAPSED_UNITS = {"ms": 1e3, "us": 1.0, "min": 60e6, "h": 3600e6}


class TimeColumn:
    """`everything` yields all of the column again; it is called only if the first dates leave their order open."""

    def __init__(
        self,
        label: str,
        sample: pl.Series,
        zone: tzinfo | None,
        settings: TableSettings,
        everything: Callable[[], Iterable[pl.Series]],
    ) -> None:
        self._label, self._zone = label, zone
        self._zoneless = False  # whether any time was without a zone
        self._furthest: dict[Hashable, tuple[int, bool]] = {}  # within an hour that the clocks repeat
        self._numbers: NumberColumn | None = None
        cells = tidy(sample).drop_nulls()
        compact = is_compact(cells)
        self._dates = Dates(label, compact, zone, settings.date_order, settings.date_language, everything)
        if not compact and 2 * cells.str.contains(r"^(\d+([.,]\d*)?|\d{1,3}([.,]\d{3})+)([eE]\+?\d+)?$").sum() > len(
            cells
        ):
            self._count_from(cells)

    @property
    def notes(self) -> list[str]:
        assumed = "The times name no zone, and were taken as UTC. For local times, set --timezone."
        return self._dates.notes + [assumed] * (self._zoneless and not self._zone)

    def rewind(self) -> None:
        self._furthest.clear()

    def written(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The times as they stand, null where a cell is no time, and which of them are local."""
        times, local = by_runs(self._parse, cells) if repeats(cells) else self._parse(cells)
        return times, local

    def in_utc(self, times: pl.Series, local: pl.Series, series: Callable[[int], Hashable]) -> pl.Series:
        """`series` tells which device or tag a row belongs to."""
        rows = local.arg_true().to_numpy()
        self._zoneless |= len(rows) > 0
        if len(rows) and self._zone not in (None, UTC):
            times = times.scatter(rows, self._to_utc(times.gather(rows).to_numpy(), lambda at: series(int(rows[at]))))
        return times

    def _parse(self, cells: pl.Series) -> pl.DataFrame:
        if cells.dtype.is_temporal():
            zoned = getattr(cells.dtype, "time_zone", None) is not None
            times, local = cells.dt.epoch("us"), pl.repeat(not zoned, len(cells), eager=True)
        else:
            times, local = self._from_numbers(cells) if self._numbers else self._dates.read(cells)
        time = pl.col("time")
        plausible = time.is_between(-_LAST, _LAST).fill_null(False)
        parsed = pl.DataFrame({"time": times, "local": local})
        return parsed.select_seq(pl.when(plausible).then(time), pl.col("local") & plausible)

    def _count_from(self, sample: pl.Series) -> None:
        self._numbers = NumberColumn(self._label, sample)
        self._numbers.mark = "," if sample.str.contains(",", literal=True).any() else "."
        values = self._numbers.read(sample)[0].drop_nulls().to_numpy()
        middle = float(np.median(values)) if len(values) else 0.0
        self._serial = SERIAL_DAYS[0] < np.min(values, initial=middle) and middle < SERIAL_DAYS[1]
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


def _offset(time: datetime) -> int:
    return (time.utcoffset() or timedelta()) // timedelta(microseconds=1)
