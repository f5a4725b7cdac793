"""From a table's cells to typed rows, leaving out those that are not readings and keeping count of them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path

import polars as pl

from gateway.errors import UserError
from gateway.fields import coded
from gateway.names import listed, locate
from gateway.records import numbered_channels
from gateway.settings import Settings
from gateway.tables.columns import find_roles
from gateway.tables.dates import is_dated
from gateway.tables.devices import DEVICE_NAMES
from gateway.tables.numbers import NumberColumn, agree_on_marks, tidy
from gateway.tables.progress import Progress
from gateway.tables.quality import is_good
from gateway.tables.sample import Sample
from gateway.tables.source import HEAD_ROWS, open_source
from gateway.tables.timing import RowTimes, find_date
from gateway.tables.write import FORMULA

_SUMMARY = r"(?i)^(grand |sub)?(totals?|sum|summe|average|avg|mean|median|min(imum)?|max(imum)?|count)\b"
FIELD = "field "
_FOOTER = 3  # rows
_TIME_ADVICE = "Write times like 2026-03-10 08:00:00, or name their column with --time-column"
_LOST_SHARE, _LOST_ROWS = 0.05, 10  # past both, rows without a time or a device are a misreading, not strays


class Rows:
    def __init__(self, path: Path, settings: Settings, wanted: Sequence[str], fields: Sequence[str] = ()) -> None:
        self.path, self._settings = path, settings
        self._source = open_source(path, settings, wanted)
        self.head = next(self._cells()).head(HEAD_ROWS)
        self.headed = self._source.names is not None
        self.names = [plain_name(name) for name in self._source.names or [""] * self.head.width]
        # A short table may end in totals, which would spoil the pattern of its columns.
        judged = self.head.head(max(len(self.head) - _FOOTER, 10 * _FOOTER))
        sample = Sample(str(path), self.names, judged, wanted, settings)
        self._wanted = sample.wanted
        self.times = self._find_times(sample, judged)
        if len(self.head) == HEAD_ROWS:
            sample.survey(self.times.columns if self.times else [], sample.named(DEVICE_NAMES), self._cells())
        self.fields = {name: places[0] for name in fields if (places := locate(name, self.names))}
        self.roles = roles = find_roles(sample, self.times, list(self.fields.values()))
        self.fields = {name: at for name, at in self.fields.items() if at not in sample.wanted}
        self._coded = {FIELD + name: at for name, at in self.fields.items()}
        if fields and roles.value is not None:  # any tag may be a field
            self._coded[FIELD] = roles.value
        self._numbered = all(sample.is_numeric(at) and sample.is_label(at) for at in roles.device)  # 7.0 is then 7
        taken = [*(self.times.columns if self.times else ()), *roles.device, roles.tag, roles.value]
        taken += [quality.column for quality in roles.qualities]
        taken += [at for at in self.fields.values() if not sample.is_numeric(at)]
        self.free = [at for at in range(self.head.width) if at not in taken]
        if not self.headed:
            for at, name in zip(self.free, numbered_channels(len(self.free)), strict=True):
                self.names[at] = name
        self.texts: dict[int, tuple[int, str]] = {}  # by column: how many cells held text, and the first
        self._numbers: dict[int, NumberColumn] = {}
        self._fields: dict[str, NumberColumn] = {}
        self._bad: Counter[int] = Counter()  # by column of qualities: how many values it marks
        self._left_out: dict[str, tuple[int, list[int]]] = {}  # by reason: how many, and the first few

    def read(self, columns: Sequence[int], pieces: bool) -> Iterator[pl.DataFrame]:
        """Chunks with `columns` as floats under their numbers, and of time, device, tag and quality what there is.

        Fields are under FIELD and their name. An empty cell is null, and one with text NaN.
        `pieces` says that a row is only part of a reading.
        """
        self._numbers = {at: NumberColumn(self._label(at), self.head[str(at)], at in self._wanted) for at in columns}
        self._fields = {key: NumberColumn(self._label(at), self.head[str(at)]) for key, at in self._coded.items()}
        agree_on_marks(
            [*self._numbers.values(), *self._fields.values()], self._settings.decimal, self._source.separator
        )
        self.texts, self._left_out, self._bad = {}, {}, Counter()
        if self.times:
            self.times.column.rewind()
        row, kept = self._source.first_row, 0
        with Progress("Reading") as progress:
            for cells, done in self._source.chunks({str(at) for at, each in self._numbers.items() if each.plain}):
                rows = self._typed(cells, row, pieces)
                row, kept = row + len(cells), kept + len(rows)
                self._refuse_misreading(kept)
                if len(rows):
                    yield rows
                progress.show(done)
        if not kept:
            raise UserError(" ".join([f"{self.path} has no rows of readings.", *self.notes, "Check the export."]))

    @property
    def notes(self) -> list[str]:
        notes = list(self._source.notes)
        if any(re.search(r"\d", cell) for row in self._source.titles for cell in row):
            notes.append(f"Took row {self._source.first_row - 1} as the header, and left out what is above it.")
        notes += self.times.notes if self.times else []
        if self.roles.value is None and self.roles.qualities:
            columns = listed(self.names[each.column] or str(each.column + 1) for each in self.roles.qualities)
            notes.append(
                f"Took the quality from {columns}. Values of bad quality count as missing: {self._bad.total():,}."
            )
        for reason, (count, first) in self._left_out.items():
            which = listed(map(str, first)) + (", ..." if count > len(first) else "")
            notes.append(f"Left out {'row' if count == 1 else f'{count:,} rows:'} {which} ({reason}).")
        return notes

    def _typed(self, cells: pl.DataFrame, first_row: int, pieces: bool) -> pl.DataFrame:
        read = {str(at): column.read(cells[str(at)]) for at, column in self._numbers.items()}
        rows = pl.DataFrame({key: values for key, (values, _) in read.items()} | self._labels(cells))
        empty = pl.repeat(False, len(rows), eager=True)
        if all(values.has_nulls() for values, _ in read.values()):
            empty = rows.select(pl.all_horizontal(pl.col(*read).is_null())).to_series()
        faults = {}
        if self.times:
            series = rows[[role for role in ("device", "tag") if role in rows.columns]]
            time = self.times.read(cells, series.row if series.width else lambda _: None)
            rows = rows.hstack([time])
            faults["no readable time"] = time.is_null()
        elif cells["0"].dtype == pl.String:
            faults["a summary"] = cells["0"].str.contains(_SUMMARY).fill_null(False)
        texts = {key: text for key, (_, text) in read.items() if text is not None}
        # Where a row gives one value, text marks that value as bad. Elsewhere it is units, or a note.
        if texts and not pieces:
            faults["text and no number"] = empty & pl.select(pl.any_horizontal(texts.values())).to_series()
        for role in ("device", "tag"):
            if role in rows.columns:
                faults[f"no {role}"] = rows[role].is_null()
        if not texts and not empty.any() and not any(fault.any() for fault in faults.values()):
            return self._without_bad(rows, cells)
        kept = self._keep(cells, faults, first_row)
        for key, text in texts.items():
            if len(found := tidy(cells[key].filter(text & kept))):
                count, example = self.texts.get(int(key), (0, found[0][:40]))
                self.texts[int(key)] = count + len(found), example
        rows = rows.with_columns(rows[key].set(text, math.nan) for key, text in texts.items())
        return self._without_bad(rows.filter(kept), cells.filter(kept))

    def _labels(self, cells: pl.DataFrame) -> dict[str, pl.Series]:
        roles, labels = self.roles, {}
        if roles.device:
            parts = (tidy(cells[str(at)]) for at in roles.device)
            parts = (each.str.strip_suffix(".0") if self._numbered else each for each in parts)
            labels["device"] = reduce(lambda left, right: left + "/" + right, parts)
        labels |= {key: _coded(self._fields[key], cells[str(at)]) for key, at in self._coded.items()}
        if roles.tag is not None:
            labels["tag"] = tidy(cells[str(roles.tag)])
            if roles.qualities:
                labels["quality"] = tidy(cells[str(roles.qualities[0].column)])
        return labels

    def _without_bad(self, rows: pl.DataFrame, cells: pl.DataFrame) -> pl.DataFrame:
        """A long table's qualities are judged later, once all of their codes are known."""
        for quality in self.roles.qualities if self.roles.value is None else ():
            bad = ~is_good(cells[str(quality.column)], quality.usual)
            judged = [str(at) for at in self._numbers if quality.of in (at, None)]
            self._bad[quality.column] += sum(rows[key].filter(bad).count() for key in judged)
            rows = rows.with_columns(rows[key].set(bad & rows[key].is_not_null(), math.nan) for key in judged)
        return rows

    def _keep(self, cells: pl.DataFrame, faults: Mapping[str, pl.Series], first_row: int) -> pl.Series:
        """Which rows are neither blank nor at fault. Those at fault are counted."""
        kept = pl.repeat(False, len(cells), eager=True)
        for column in cells:
            kept |= (tidy(column) if column.dtype == pl.String else column).is_not_null()
        for reason, fault in faults.items():
            if len(numbers := (fault & kept).arg_true() + first_row):
                count, first = self._left_out.get(reason, (0, []))
                self._left_out[reason] = count + len(numbers), (first + numbers.head(5).to_list())[:5]
                kept &= ~fault
        return kept

    def _refuse_misreading(self, kept: int) -> None:
        for reason, (count, first) in self._left_out.items():
            if reason.startswith("no ") and (count > max(_LOST_ROWS, _LOST_SHARE * kept) or (count > 1 and not kept)):
                advice = _TIME_ADVICE if "time" in reason else "Fill that column in"
                raise UserError(f"{self.path} has {reason} on {count:,} rows, such as row {first[-1]}. {advice}.")

    def _find_times(self, sample: Sample, head: pl.DataFrame) -> RowTimes | None:
        if not (date := find_date(sample)):
            return None
        # A zone may stand among the titles, or in a row of units.
        above = [line for row in self._source.titles if re.search("(?i)zone", line := " ".join(row))]
        above = [] if self._settings.zone else above  # a title's offset is often that of winter only
        above += [cell for cell in sample.cells[date[0]].head(1) if cell and not is_dated(cell)]
        if (timed := sample.cells[date[0]].str.contains(r"\d").fill_null(False)).any():
            sample.keep(timed)
            head = head.filter(timed)
        times = RowTimes(sample, date, head, self._settings.zone, above, self._cells)
        sample.take(*times.columns)
        return times

    def _cells(self) -> Iterator[pl.DataFrame]:
        return (cells for cells, _ in self._source.chunks(()))

    def _label(self, at: int) -> str:
        return f"{self.path}, column {self.names[at] or at + 1!r}"


def _coded(column: NumberColumn, cells: pl.Series) -> pl.Series:
    """Numbers as they are, and a code for each text."""
    values, is_text = column.read(cells)
    if is_text is None:
        return values
    codes = {text: coded(text) for text in tidy(cells).filter(is_text).unique()}
    return values.fill_null(tidy(cells).replace_strict(codes, default=None, return_dtype=pl.Float64))


def plain_name(name: str) -> str:
    """A name as it looks: in one Unicode form, with plain spaces, and without a spreadsheet's guarding apostrophe."""
    visible = re.sub(r"[^\S\t\n]", " ", re.sub("[\u00ad\u200b\u200e\u200f\u2060\ufeff]", "", name)).strip()
    return unicodedata.normalize("NFC", re.sub(f"^'(?={FORMULA})", "", visible))
