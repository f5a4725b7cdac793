"""Finding the row of column names among titles, export details, group names and units."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Literal

from gateway.names import loose
from gateway.tables.columns import ROLE_NAMES
from gateway.tables.dates import CLOCK, is_dated
from gateway.tables.numbers import parse_number

Grid = Sequence[Sequence[str]]
Kind = Literal["empty", "time", "number", "text"]

ROWS_SEARCHED = 200
_CELLS_SEARCHED = 40  # of each row; more add only time
_ONES = str.maketrans("23456789", "11111111")


def find_header(grid: Grid, wanted: Collection[str]) -> int | None:
    """The index of the header in a table's first rows, or None if the data has none above it."""
    rows = {at: [cell.strip() for cell in row] for at, row in enumerate(grid) if any(cell.strip() for cell in row)}
    kinds = {at: dict(enumerate(map(_kind, row[:_CELLS_SEARCHED]))) for at, row in rows.items()}
    # The later rows show what each column holds.
    later = [row for row in kinds.values() if {"time", "number"} & set(row.values())]
    seen = Counter(cell for row in later[len(later) // 2 :] for cell in row.items() if cell[1] != "empty")
    usual = {column: kind for (column, kind), _ in reversed(seen.most_common())}
    data_columns = {column: kind for column, kind in usual.items() if kind != "text"}

    def is_data(at: int) -> bool:
        fitting = [kind for column, kind in data_columns.items() if kinds[at].get(column) == kind]
        if "time" in data_columns.values():
            return "time" in fitting and sum(map(bool, rows[at])) > 1
        return len(fitting) > sum(kinds[at].get(column) == "text" for column in data_columns)

    def starts_data(at: int) -> bool:
        """Not so a row like `Samples, 60, 60`, with a label where the data has a number."""
        return is_data(at) and not (data_columns.get(0) == "number" and kinds[at][0] == "text")

    order = list(rows)
    runs = (at for at, then in zip(order, order[1:] + order[-1:], strict=True) if starts_data(at) and is_data(then))
    start = next(runs, len(grid))
    known = ROLE_NAMES | set(map(loose, wanted))

    def merit(at: int) -> tuple[bool, int, int]:
        names = {loose(cell) for cell in rows[at] if cell}
        covered = sum(any(rows[at][column : column + 1]) for column in usual)
        words = sum(kind == "text" for kind in kinds[at].values())
        return 2 * covered >= len(usual) and len(names) > 1, min(len(names & known), 2), min(words, len(names))

    best = max((at for at in order if at < start and not (is_data(at) and merit(at)[1] == 0)), key=merit, default=None)
    if best is not None and merit(best)[0]:
        return best
    # Columns may be named by numbers: 0, 1, 2 from a data frame, or wavelengths after a time.
    first = rows.get(start, [])
    counting = [cell for cell in first if cell] == list(map(str, range(sum(map(bool, first)))))
    return start if first and (counting or known & set(map(loose, first))) else best


def _kind(cell: str) -> Kind:
    if not cell:
        return "empty"
    return _kind_of_shape(cell.translate(_ONES))


@lru_cache(1024)
def _kind_of_shape(shape: str) -> Kind:
    """Of the digits only 0 has a say in this, so thousands of cells come down to a few shapes."""
    if is_dated(shape) or CLOCK.fullmatch(shape):
        return "time"
    return "number" if parse_number(shape) is not None or shape.lower() == "nan" else "text"


def full_names(grid: Grid, header: int) -> list[str]:
    """The header's names. Those that it repeats get what the row below or above says to tell them apart."""
    names = [cell.strip() for cell in grid[header]]
    counts = Counter(names)
    twice = [at for at, name in enumerate(names) if name and counts[name] > 1]
    for row in (header + 1, header - 1) if twice else ():
        cells = [cell.strip() for cell in grid[row]] if 0 <= row < len(grid) else []
        cells += [""] * (len(names) - len(cells))
        if row < header:  # a merged cell stands over several columns
            for at in range(1, len(cells)):
                cells[at] = cells[at] or cells[at - 1]
        fuller = {at: f"{names[at]} {cells[at]}" if row > header else f"{cells[at]} {names[at]}" for at in twice}
        if len(set(fuller.values())) == len(twice) and all(_kind(cells[at]) in ("text", "empty") for at in twice):
            return [fuller.get(at, name).strip() for at, name in enumerate(names)]
    return names
