"""From a table's cells to typed rows, leaving out those that are not readings and keeping count of them."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from gateway.errors import UserError
from gateway.names import listed
from gateway.records import numbered_channels
from gateway.settings import Settings
from gateway.tables.columns import OwnTimesError, find_roles
from gateway.tables.numbers import NumberColumn, agree_on_marks, tidy
from gateway.tables.progress import Progress
from gateway.tables.source import HEAD_ROWS, open_source
from gateway.tables.times import TimeColumn
from gateway.tables.write import FORMULA

_SUMMARY = r"(?i)^(grand |sub)?(totals?|sum|summe|average|avg|mean|median|min(imum)?|max(imum)?|count)\b"
_LOST_SHARE, _LOST_ROWS = 0.05, 10  # past both, rows without a time or a device are a misreading, not strays


class Rows:
    def __init__(self, path: Path, settings: Settings, wanted: Sequence[str]) -> None:
        self.path, self._settings = path, settings
        self._source = open_source(path, settings, wanted)
        self.head = next(self._cells()).head(HEAD_ROWS)
        self.headed = self._source.names is not None
        self.names = [plain_name(name) for name in self._source.names or [""] * self.head.width]
        try:
            self.roles = find_roles(self.names, self.head, wanted, self._cells())
        except OwnTimesError:
            raise UserError(
                f"{path} gives each channel its own time column. Export the channels at common times, "
                "or with one value a row: time, tag, value."
            ) from None
        self.free = [at for at in range(self.head.width) if at not in vars(self.roles).values()]
        if not self.headed:
            for at, name in zip(self.free, numbered_channels(len(self.free)), strict=True):
                self.names[at] = name
        self.texts: dict[int, tuple[int, str]] = {}  # by column: how many cells held text, and the first
        self._numbers: dict[int, NumberColumn] = {}
        self._times: TimeColumn | None = None
        self._left_out: dict[str, tuple[int, list[int]]] = {}  # by reason: how many, and the first few

    def read(self, columns: Sequence[int], pieces: bool) -> Iterator[pl.DataFrame]:
        """Chunks with `columns` as floats under their numbers, and of time, device, tag and quality what there is.

        An empty cell is null, and one with text NaN. `pieces` says that a row is only part of a reading.
        """
        self._numbers = {at: NumberColumn(self._label(at), self.head[str(at)]) for at in columns}
        agree_on_marks(list(self._numbers.values()), self._settings.decimal, self._source.separator)
        self.texts, self._left_out, self._times = {}, {}, self._time_column()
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
        if self._times and self._times.zoneless and not self._settings.timezone:
            notes.append("The times name no zone, and were taken as UTC. For local times, set --timezone.")
        for reason, (count, first) in self._left_out.items():
            which = listed(map(str, first)) + (", ..." if count > len(first) else "")
            notes.append(f"Left out {'row' if count == 1 else f'{count:,} rows:'} {which} ({reason}).")
        return notes

    def _typed(self, cells: pl.DataFrame, first_row: int, pieces: bool) -> pl.DataFrame:
        roles = self.roles
        read = {str(at): column.read(cells[str(at)]) for at, column in self._numbers.items()}
        labels = {"device": roles.device, "tag": roles.tag, "quality": roles.quality}
        rows = pl.DataFrame(
            {key: values for key, (values, _) in read.items()}
            | {role: tidy(cells[str(at)]) for role, at in labels.items() if at is not None}
        )
        empty = pl.repeat(False, len(rows), eager=True)
        if all(values.has_nulls() for values, _ in read.values()):
            empty = rows.select(pl.all_horizontal(pl.col(*read).is_null())).to_series()
        faults = {}
        if self._times:
            series = rows[[role for role in ("device", "tag") if role in rows.columns]]
            time = self._times.read(self._stamps(cells), series.row if series.width else lambda _: None)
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
            return rows
        kept = self._keep(cells, faults, first_row)
        for key, text in texts.items():
            if len(found := tidy(cells[key].filter(text & kept))):
                count, example = self.texts.get(int(key), (0, found[0][:40]))
                self.texts[int(key)] = count + len(found), example
        return rows.with_columns(rows[key].set(text, math.nan) for key, text in texts.items()).filter(kept)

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
                advice = "Write times like 2026-03-10 08:00:00" if "time" in reason else "Fill that column in"
                raise UserError(f"{self.path} has {reason} on {count:,} rows, such as row {first[-1]}. {advice}.")

    def _time_column(self) -> TimeColumn | None:
        if self.roles.time is None:
            return None

        def everything() -> Iterator[pl.Series]:
            return map(self._stamps, self._cells())

        zone, order = self._settings.zone, self._settings.date_order
        return TimeColumn(self._label(self.roles.time), self._stamps(self.head), zone, order, everything)

    def _cells(self) -> Iterator[pl.DataFrame]:
        return (cells for cells, _ in self._source.chunks(()))

    def _stamps(self, cells: pl.DataFrame) -> pl.Series:
        stamps = cells[str(self.roles.time)]
        if self.roles.clock is None:
            return stamps
        return tidy(stamps).str.replace(r"[T ]00:00.*", "") + " " + tidy(cells[str(self.roles.clock)])

    def _label(self, at: int) -> str:
        return f"{self.path}, column {self.names[at] or at + 1!r}"


def plain_name(name: str) -> str:
    """A name in one Unicode form, without the apostrophe that stops a spreadsheet from running it."""
    return unicodedata.normalize("NFC", re.sub(f"^'(?={FORMULA})", "", name))
