"""Writing a table in chunks, as CSV, TSV, JSON Lines or Parquet. A file appears whole or not at all."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import polars as pl
import polars.selectors as cs

from gateway.errors import UserError
from gateway.records import Ints
from gateway.tables.runs import by_runs, repeats

Write = Callable[[pl.DataFrame], None]

TIME = pl.Datetime("us", "UTC")
_RFC3339 = "%Y-%m-%dT%H:%M:%S%.fZ"
_JSON_LINES = (".jsonl", ".ndjson")
_UNWRITTEN = (".xlsx", ".xls", ".ods", ".json", ".gz", ".zip")  # names that CSV content would belie
FORMULA = r"[=+\-@\t\r]"  # how a cell starts that a spreadsheet would run


def time_column(times: Ints) -> pl.Series:
    return pl.Series("time", times).cast(TIME)


def is_stream(path: Path) -> bool:
    """A pipe or a device, which can be neither replaced nor written again."""
    return path.exists() and not path.is_file()


@contextmanager
def table_writer(path: Path | None, inputs: Sequence[Path] = ()) -> Iterator[Write]:
    """Gives a function that appends rows to `path`, in the form that its suffix names; None is CSV on stdout.

    Every chunk has the same columns; write an empty one to get a header with no rows. NaN is written as empty.
    """
    if path is None:
        yield text_writer(sys.stdout.buffer, ".csv")
        return
    check_target(path, inputs)
    suffix = path.suffix.lower()
    if is_stream(path):
        with path.open("wb") as stream:
            yield text_writer(stream, suffix)
        return
    target = path.resolve()
    with TemporaryDirectory(prefix=".writing-", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            if suffix == ".parquet":
                with _parquet_writer(file, Path(folder)) as write:
                    yield write
            else:
                yield text_writer(file, suffix)
        draft.replace(target)


def check_target(path: Path, inputs: Sequence[Path] = (), flag: str = "--out") -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give {flag} a file name, such as {path / 'out.csv'}.")
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent}. Create it, or give {flag} another place.")
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise UserError(f"{path} is the input, and would be overwritten. Give {flag} another name.")
    if path.suffix.lower() in _UNWRITTEN:
        raise UserError(f"Cannot write {path.suffix} files. End {flag} in .csv, .tsv, .jsonl or .parquet.")


def text_writer(file: IO[bytes], suffix: str, header: bool = True) -> Write:
    first = header

    def write(rows: pl.DataFrame) -> None:
        nonlocal first
        rows = rows.fill_nan(None)
        if suffix in _JSON_LINES:
            rows.with_columns(cs.datetime().dt.strftime(_RFC3339)).write_ndjson(file)
        else:
            rows = pl.DataFrame([_for_csv(cells) for cells in rows])
            if first:
                rows.columns = _as_text(pl.Series(rows.columns)).to_list()
            separator = "\t" if suffix == ".tsv" else ","
            rows.write_csv(file, include_header=first, separator=separator, datetime_format=_RFC3339)
        file.flush()
        first = False

    return write


def _for_csv(cells: pl.Series) -> pl.Series:
    """Formatting is most of the cost of writing, so a value that repeats is formatted once."""
    if cells.dtype == pl.String:
        return _as_text(cells)
    if cells.dtype == TIME:
        cells = cells.cast(pl.Datetime("us"))  # the same digits, without a look at the zone for each
        return by_runs(lambda times: times.dt.strftime(_RFC3339), cells) if repeats(cells) else cells
    if cells.dtype == pl.Float64 and repeats(cells):
        return by_runs(lambda numbers: numbers.cast(pl.String), cells)
    return cells


def _as_text(cells: pl.Series) -> pl.Series:
    """A leading apostrophe makes a spreadsheet show a cell, not run it."""
    risky = cells.count() and cells.unique().str.contains(f"^{FORMULA}").any()
    return cells.str.replace(f"^({FORMULA})", "'$1") if risky else cells


@contextmanager
def _parquet_writer(file: IO[bytes], folder: Path) -> Iterator[Write]:
    """Parquet cannot be appended to, so the chunks wait on disk and are streamed into one file."""
    parts: list[Path] = []

    def write(rows: pl.DataFrame) -> None:
        parts.append(folder / str(len(parts)))
        rows.fill_nan(None).write_ipc(parts[-1], compression="lz4")

    yield write
    (pl.scan_ipc(parts, glob=False) if parts else pl.LazyFrame()).sink_parquet(file)
