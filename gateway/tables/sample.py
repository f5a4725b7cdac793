"""The rows from which the columns' roles are judged, and which columns still lack a role."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import polars as pl

from gateway.errors import UserError
from gateway.names import listed, locate, loose, split_list, without_unit
from gateway.table_settings import TableSettings
from gateway.tables.numbers import parse_number, tidy

FIRST_TIMES = 200  # rows whose times are sought all through the table
_AROUND = 3  # rows kept on each side of a change
_MOST_OF_A_CHUNK, _MOST_CELLS = 2000, 1_000_000  # rows, and cells in all, that a survey adds
_MOST_CODES = 12
# As in TurbID, pump_no or Unit; but not as in grid, or in NO, the gas.
_ID_NAME = re.compile(r"((^|[\W_])(?!NO$)(?i:id|no|nr|num|number)|[a-z](ID|Id|No|Nr|Number))\.?$|^(?i:unit|node)$")


class Sample:
    """`wanted` columns are channels, and get no other role unless an option gives it."""

    def __init__(
        self, source: str, names: Sequence[str], head: pl.DataFrame, wanted: Sequence[str], settings: TableSettings
    ) -> None:
        self.source, self.names, self.settings = source, names, settings
        self.keys = [loose(without_unit(name)) for name in names]
        self.head_rows = len(head)
        self._hold(head)
        self.wanted = sorted({at for channel in wanted for at in locate(channel, names)})
        self.stated = {role: self._stated(role) for role in ("time", "device", "tag", "value", "quality")}
        given = [at for columns in self.stated.values() for at in columns or ()]
        if len(set(given)) < len(given):
            raise UserError(f"{source}: two options name one column. Give each column one role.")
        self.free = [at for at, cells in enumerate(self.cells) if cells.count() and at not in self.wanted + given]
        self._last = [cells.drop_nulls().tail(20).to_list() for cells in self.cells]
        self._numeric = cache(lambda at: self.looks(at, parse_number))

    def take(self, *columns: int) -> None:
        self.free = [at for at in self.free if at not in columns]

    def keep(self, rows: pl.Series) -> None:
        self._hold(self.rows.filter(rows))

    def named(self, keys: Sequence[str], among: Sequence[int] | None = None) -> int | None:
        """The first column with one of these headings, which are spelt as `loose` gives them."""
        columns = self.free if among is None else among
        return next((at for key in keys for at in columns if self.keys[at] == key), None)

    def heading(self, *columns: int) -> str:
        return listed(self.names[at] or f"column {at + 1}" for at in columns)

    def option(self, role: str, *columns: int) -> str:
        """The flag that gives these columns a role."""
        text = ",".join(self.names[at] or str(at + 1) for at in columns)
        return f"--{role}-column " + (text if re.fullmatch(r"[\w.,-]+", text) else f'"{text}"')

    def looks(self, at: int, test: Callable[[str], object]) -> bool:
        """Whether most of a column's cells pass."""
        return 2 * sum(bool(test(cell)) for cell in self._last[at]) >= max(len(self._last[at]), 1)

    def is_numeric(self, at: int) -> bool:
        return self._numeric(at)

    def is_label(self, at: int) -> bool:
        """Whether a column could name something: it holds text or whole numbers."""
        return not self.is_numeric(at) or not self.cells[at].str.contains(r"\d[.,]\d*[1-9]|^[-+]?[\d.,]+ \D").any()

    def is_code(self, at: int) -> bool:
        return self.is_label(at) and self.cells[at].n_unique() <= _MOST_CODES

    def is_named_as_id(self, at: int) -> bool:
        return bool(_ID_NAME.search(self.names[at]))

    def follows(self, at: int, keys: Sequence[int]) -> bool:
        """Whether rows that agree in `keys` agree in this column too, so that it adds nothing to them."""
        return self.distinct([*keys, at]) == self.distinct(keys)

    def distinct(self, columns: Sequence[int]) -> int:
        return self.rows.n_unique([str(at) for at in set(columns)]) if columns else 1

    def numbers(self, at: int) -> pl.Series:
        """Roughly read: enough to tell how a column behaves."""
        digits = self.cells[at].str.replace_all(r"[.,' ](\d{3}[.,])", "${1}").str.replace(",", ".", literal=True)
        return digits.str.extract(r"^[-+]?[\d.]+([eE][-+]?\d+)?", 0).cast(pl.Float64, strict=False)

    def survey(self, time: Sequence[int], device: int | None, chunks: Iterable[pl.DataFrame]) -> None:
        """Adds rows from the rest of the table, if its first rows may not show all of its devices or qualities.

        They are the rows around each change in a label that was constant so far, and those with the first times.
        It takes a pass over the table, so it is skipped where the `device` column is known and no label is constant.
        """
        labels = [at for at in self.free if self.is_label(at) and at != device]
        constant = [str(at) for at in labels if self.cells[at].n_unique() == 1]
        brief = bool(time) and self.distinct(time) <= 2  # a large fleet fills the first rows with one time
        known = device is not None or self.stated["device"] is not None
        if not constant and (known or (not brief and all(map(self.is_numeric, labels)))):
            return
        parts, skip, room = [self.rows], self.head_rows, _MOST_CELLS // self.rows.width
        before = self.rows.clear()
        for chunk in chunks:
            chunk, skip = pl.concat([before, chunk.slice(skip).cast(pl.String)]), max(skip - len(chunk), 0)
            changes = (pl.col(key).ne_missing(pl.col(key).shift().fill_null(pl.col(key))) for key in constant)
            near = pl.any_horizontal(False, *changes, pl.int_range(pl.len()) == pl.len() - 1).cast(pl.Int8)
            kept = chunk.select(near.rolling_max(2 * _AROUND, center=True, min_samples=1) > 0).to_series()
            if time:
                early = (tidy(chunk[str(at)]).is_in(self.cells[at].head(FIRST_TIMES).implode()) for at in time)
                kept |= pl.select(pl.all_horizontal(early).fill_null(False)).to_series()
            added = chunk[len(before) :] if brief else chunk.filter(kept)[len(before) :].head(_MOST_OF_A_CHUNK)
            parts.append(added.head(room))
            before, room = chunk.tail(1), room - len(parts[-1])
            if not room:
                break
        self._hold(pl.concat(parts))

    def _hold(self, rows: pl.DataFrame) -> None:
        self.cells = [tidy(column) for column in rows]
        self.rows = pl.DataFrame(self.cells)

    def _stated(self, role: str) -> list[int] | None:
        """The columns that an option names, by heading or by number. `none` says that no column has the role."""
        if (text := getattr(self.settings, f"{role}_column")) is None:
            return None
        if text.lower() == "none":
            return []
        columns = []
        for name in [text] if locate(text, self.names) else split_list(text):
            numbered = [at for at in range(len(self.names)) if name == str(at + 1)]
            if not (found := locate(name, self.names) or numbered):
                raise UserError(
                    f"{self.source} has no column {name!r}. Give --{role}-column one of these, or a column's number, "
                    f"or none: {listed(filter(None, self.names), 40)}."
                )
            columns += found
        if len(columns) > 1 and role in ("tag", "value"):
            raise UserError(f"--{role}-column takes one column, and {text!r} is {len(columns)} in {self.source}.")
        return columns
