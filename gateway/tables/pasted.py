"""Exports pasted one below another, whose header may come again with its columns in another order."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import polars as pl

from gateway.errors import UserError
from gateway.names import listed
from gateway.tables.numbers import parse_number

Chunks = Iterator[tuple[pl.DataFrame, float]]  # each with the share of the file read so far
_UNIT_ROWS = 2  # below the header; they may repeat some of its words


def in_header_order(
    path: Path,
    names: list[str] | None,
    header_row: int,
    chunks: Callable[[Collection[str]], Chunks],
    floats: Collection[str],
) -> Chunks:
    """`chunks(floats)`, with every row's cells under the first header's names."""
    header = order = [name.lower() for name in names or ()]
    if not header or len(set(header)) < len(header):
        yield from chunks(floats)
        return
    still_floats, row = set(floats), header_row + 1
    for cells, done in chunks(still_floats):
        parts, start = [], 0
        for at in _header_rows(cells, header):
            again = [(cell or "").strip().lower() for cell in cells.row(at)]
            new = [name for name in again if name and name not in header]
            if again == order or row + at <= header_row + _UNIT_ROWS or any(map(parse_number, new)):
                continue
            if new:
                raise UserError(
                    f"{path}, row {row + at}, starts another table, with {listed(new)}. Save the two apart."
                )
            parts.append(_arranged(cells[start:at], order, header))
            start, order = at, again
            still_floats.clear()  # those columns have moved
        row += len(cells)
        yield pl.concat([*parts, _arranged(cells[start:], order, header)]), done


def _header_rows(cells: pl.DataFrame, header: list[str]) -> list[int]:
    """Rows with one of the header's names in their first two cells. A chunk with a column of floats has none."""
    if any(kind != pl.String for kind in cells.dtypes):
        return []
    named = pl.col(cells.columns[:2]).str.strip_chars().str.to_lowercase().is_in(list(filter(None, header)))
    return cells.select(pl.arg_where(pl.any_horizontal(named))).to_series().to_list()


def _arranged(cells: pl.DataFrame, order: list[str], header: list[str]) -> pl.DataFrame:
    if order == header:
        return cells
    columns = (pl.col(str(order.index(name))) if name in order else pl.lit(None, pl.String) for name in header)
    return cells.select(column.alias(str(at)) for at, column in enumerate(columns))
