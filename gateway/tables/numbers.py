"""Cells as numbers: decimal commas, grouped thousands, units after the value, and status text in its place."""

import re
from collections import Counter
from dataclasses import dataclass

import polars as pl

from gateway.errors import UserError

_TYPOGRAPHY = str.maketrans("\u2212\u2013\uff0d\uff0e\uff0c\xa0\u202f\u2009\u2019", "---.,   '")
_NUMBER = re.compile(
    r"(?P<sign>[-+(]?)(?P<digits>[\d.,](?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?"
    r"(?:(?P<after>[-)])| *(?P<unit>(?:[^\W\d]|[%°‰℃℉])\S{0,11}))?"
)
# For each decimal mark, the digits that are well formed with it.
_DIGITS = {
    mark: re.compile(rf"(?=.*\d)(\d*|[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+)(?:[{mark}](\d*))?")
    for mark, other in (".,", ",.")
}
TRUTHS = {"false": 0.0, "true": 1.0}
_LONGEST = 64  # characters; longer text is no number


@dataclass(frozen=True, slots=True)
class Number:
    values: dict[str, float]  # by each decimal mark that the cell allows: 1,234 has two, and so has 12
    unit: str


def parse_number(cell: str) -> Number | None:
    match = _NUMBER.fullmatch(cell.translate(_TYPOGRAPHY)) if len(cell) <= _LONGEST else None
    if not match or (match["sign"] == "(") != (match["after"] == ")"):
        return None
    sign = "-" if match["sign"] == "-" or match["after"] else ""
    values = {
        mark: float(f"{sign}{''.join(filter(str.isdecimal, parts[1]))}.{parts[2] or 0}{match['exponent'] or ''}")
        for mark, pattern in _DIGITS.items()
        if (parts := pattern.fullmatch(match["digits"]))
    }
    return Number(values, match["unit"] or "") if values else None


def tidy(cells: pl.Series) -> pl.Series:
    """Cells as text without their padding; null where empty."""
    return cells.cast(pl.String).str.strip_chars(' \t\r\n\0\xa0"').replace("", None)


class NumberColumn:
    """Reads one column. How it writes numbers is learnt from `sample`, its first cells.

    In a column that was `chosen` by name and holds no numbers, true and false are 1 and 0, as in live payloads.
    """

    def __init__(self, label: str, sample: pl.Series, chosen: bool = False) -> None:
        self._label = label
        cells = tidy(sample).drop_nulls().unique(maintain_order=True).head(50) if sample.dtype == pl.String else ()
        parsed = {cell: number for cell in cells if (number := parse_number(cell))}
        numbers = list(parsed.values())
        self._words = TRUTHS if chosen and not numbers else {}
        self.marks = _marks(numbers)  # the decimal marks that its cells prove
        self.has_commas = any("," in cell for cell in parsed)
        self.mark: str | None = None  # the one that decides a cell such as 1,234
        self._unit = Counter(number.unit for number in numbers).most_common(1)[0][0] if numbers else ""

    @property
    def plain(self) -> bool:
        """Whether a reader's own parsing of floats is right for this column."""
        return self.mark == "." and not self._unit

    def read(self, cells: pl.Series) -> tuple[pl.Series, pl.Series | None]:
        """The values, and which cells hold text instead, if any do."""
        if cells.dtype.is_numeric():
            return cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64), None
        cells = tidy(cells)
        bare = cells.str.strip_suffix(self._unit).str.strip_chars_end() if self._unit else cells
        if self.mark != ".":
            # A point may group thousands here, so such cells fail the cast and get a closer look.
            bare = bare.str.replace(".", "?", literal=True)
        if self.mark == ",":
            bare = bare.str.replace(",", ".", literal=True)
        values = bare.cast(pl.Float64, strict=False)
        odd = cells.filter(values.is_null()).drop_nulls().unique(maintain_order=True)
        if known := self._read_odd(odd.to_list()):
            values = values.fill_null(cells.replace_strict(known, default=None, return_dtype=pl.Float64))
        text = values.is_null() & cells.is_not_null()
        return values, text if text.any() else None

    def _read_odd(self, cells: list[str]) -> dict[str, float]:
        numbers = {cell: number for cell in cells if (number := parse_number(cell))}
        if not self.mark and len(marks := _marks(list(numbers.values()))) == 1:
            self.mark = marks.pop()
        values = {cell: self._words[cell.lower()] for cell in cells if cell.lower() in self._words}
        for cell, number in numbers.items():
            if number.unit not in ("", self._unit):
                if self._unit:
                    raise UserError(
                        f"{self._label} mixes units: {self._unit}, and {cell!r}. Export it as unformatted numbers."
                    )
            elif len(choices := set(number.values.values())) == 1:
                values[cell] = choices.pop()
            elif self.mark:
                values[cell] = number.values[self.mark]
            else:
                raise UserError(
                    f"{self._label} has {cell!r}, which may be {min(choices):g} or {max(choices):g}. "
                    "Name the decimal mark: --decimal comma or --decimal point."
                )
        return values


def agree_on_marks(columns: list[NumberColumn], stated: str | None, separator: str) -> None:
    """A column follows its own cells, or else those of the rest of the table."""
    everywhere = set().union(*(column.marks for column in columns))
    for column in columns:
        marks = column.marks or everywhere
        if stated:
            column.mark = "," if stated == "comma" else "."
        elif len(marks) == 1:
            column.mark = min(marks)
        elif separator != ";" and not marks and not column.has_commas:
            column.mark = "."  # semicolons are how spreadsheets with a decimal comma separate cells


def _marks(numbers: list[Number]) -> set[str]:
    return {mark for number in numbers if len(number.values) == 1 for mark in number.values}
