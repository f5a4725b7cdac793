"""CSV, Excel, Parquet and JSON Lines behind one shape: column names, and chunks of cells."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from gateway.errors import UserError
from gateway.names import listed
from gateway.settings import Settings
from gateway.tables.header import ROWS_SEARCHED, Grid, find_header, full_names
from gateway.tables.nested import Nesting, find_nesting
from gateway.tables.pasted import Chunks, in_header_order
from gateway.tables.text import TextFile

HEAD_ROWS = 2000  # from which the roles and the notation of the columns are learnt
_JSON = re.compile(r'\s*(.*\n)?\s*(\[\s*)?\{\s*"')  # a stray first line is then reported as bad JSON
_CHUNK_CELLS = 1_000_000
_SNIFFED = 50_000  # characters
_MOST_COLUMNS = 16_384  # a spreadsheet's


@dataclass(frozen=True)
class Source:
    names: list[str] | None  # one a column, empty for a column without; None if there is no header
    # Columns are named "0", "1" and so on. The argument lists those that may be parsed as plain floats.
    chunks: Callable[[Collection[str]], Chunks]
    first_row: int = 1  # the number that the user's editor gives the first row of the chunks
    separator: str = ""
    notes: list[str] = field(default_factory=list)
    titles: Grid = ()  # the rows above the header


def open_source(path: Path, settings: Settings, wanted: Collection[str]) -> Source:
    """The format is told by content, since exports often have the wrong suffix. `wanted` helps to find the header."""
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a file. Name one file of readings.")
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _parquet(path)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return _workbook(path, settings.sheet, wanted)
    text = TextFile(path, settings.text_encoding)
    if not text.start.strip():
        raise UserError(f"{path} is empty. Export it again.")
    source = _json(text, settings.device_column, wanted) if _JSON.match(text.start) else _delimited(text, wanted)
    if not settings.text_encoding and "1252" in text.encoding:
        source.notes.append("Read as Western European text. If names look wrong, set --text-encoding.")
    return source


def _delimited(text: TextFile, wanted: Collection[str]) -> Source:
    lines = list(islice(io.StringIO(text.start), ROWS_SEARCHED))
    sample = "".join(line for line in lines[:60] if line[0] != "#")[:_SNIFFED].replace("\0", "")
    candidates = [each for each in ",;\t|" if each in sample] or [" "]
    separator = candidates[0]
    if len(candidates) > 1:
        import clevercsv  # slow to load, and most files leave no doubt

        dialect = clevercsv.Sniffer().sniff(sample.replace('"', ""), candidates)
        separator = (dialect and dialect.delimiter) or separator

    def split(block: str) -> Iterator[list[str]]:
        try:
            yield from csv.reader(io.StringIO(block), delimiter=separator, skipinitialspace=True)
        except csv.Error as error:
            raise UserError(f"{text.path} is not valid CSV ({error}). Look for a quote left open.") from None

    grid = list(split("".join(lines)))
    names, skipped, width = _heading(text.path, grid, wanted)
    # The first chunk is read once more for its head, so it is short if it still holds that.
    short_start = text.start.count("\n") > 2 * HEAD_ROWS

    def chunks(floats: Collection[str]) -> Chunks:
        row = 0
        for block, done in text.blocks(short_start):
            if row == 0:
                reader = io.StringIO(block.decode())
                row = len(list(islice(csv.reader(reader, delimiter=separator, skipinitialspace=True), skipped)))
                block = reader.read().encode()
            cells = _parse_quickly(block, separator, width, floats)
            if cells is None:
                cells = _frame(text.path, list(split(block.decode())), width, row + 1)
            row += len(cells)
            yield cells, done

    return Source(
        names,
        partial(in_header_order, text.path, names, skipped, chunks),
        skipped + 1,
        separator,
        [],
        grid[:skipped][:-1],
    )


def _parse_quickly(block: bytes, separator: str, width: int, floats: Collection[str]) -> pl.DataFrame | None:
    """None if the block needs the slower reader, which takes stray quotes and aligned columns, and counts rows."""
    for numeric in (floats, ()) if separator != " " and width > 1 else ():
        schema = {str(at): pl.Float64 if str(at) in numeric else pl.String for at in range(width)}
        with suppress(pl.exceptions.PolarsError):
            return pl.read_csv(block, has_header=False, separator=separator, schema=schema, missing_columns="insert")
    return None


def _heading(path: Path, grid: Grid, wanted: Collection[str]) -> tuple[list[str] | None, int, int]:
    """The names, the number of rows down to the header's end, and the number of columns."""
    if max(map(len, grid), default=0) > _MOST_COLUMNS:
        raise UserError(f"{path} has over {_MOST_COLUMNS:,} columns. Give each channel a column, each reading a row.")
    header = find_header(grid, wanted)
    if header is None:
        return None, 0, max(map(len, grid), default=0)
    return full_names(grid, header), header + 1, len(grid[header])


def _frame(path: Path, rows: Grid, width: int, first_row: int) -> pl.DataFrame:
    for number, row in enumerate(rows, first_row):
        if any(cell.strip() for cell in row[width:]):
            raise UserError(
                f"{path}, row {number}, has {len(row)} cells where the header has {width}. Look for a missing name, "
                "or for a separator inside a value that is not in quotes."
            )
    columns = {str(at): [row[at] if at < len(row) else None for row in rows] for at in range(width)}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def _workbook(path: Path, chosen: str | None, wanted: Collection[str]) -> Source:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            every = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            titles = [each.name for each in every if each.visible == SheetVisibleEnum.Visible]
            if chosen is not None and chosen not in [each.name for each in every]:
                raise UserError(f"{path} has no sheet {chosen!r}. Give --sheet one of: {listed(titles)}.")
            sheets = [
                book.get_sheet_by_name(title, load_merged_cells=False) for title in ([chosen] if chosen else titles)
            ]
            sheets = [sheet for sheet in sheets if sheet.height]
            if not sheets:
                raise UserError(f"{path} is empty. Export it again.")
            sheet = max(sheets, key=lambda each: each.height)
            above = sheet.start[0] if sheet.start else 0
            if sheet.height * sheet.width > 50 * _CHUNK_CELLS:
                raise UserError(f"{path} spans over 50 million cells. Save the readings as CSV.")
            grid = [[_shown(cell) for cell in row] for row in sheet.to_python()]
    except CalamineError as error:
        raise UserError(f"{path} cannot be read as a workbook ({error}). Save it again, or as CSV.") from None
    names, skipped, width = _heading(path, grid[:ROWS_SEARCHED], wanted)
    cells = _frame(path, grid[skipped:], width, above + skipped + 1)
    others = listed(each.name for each in sheets if each is not sheet)
    notes = [f"Read the longest sheet, {sheet.name}, and not {others}; --sheet chooses."] if len(sheets) > 1 else []
    chunks = partial(in_header_order, path, names, above + skipped, lambda _: iter([(cells, 1.0)]))
    return Source(names, chunks, above + skipped + 1, "", notes, grid[:skipped][:-1])


def _shown(cell: object) -> str:
    """A workbook's cell as text, so that typed and untyped cells of one column are read alike."""
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and "e" not in text else text  # 1.234 could pass for a thousand


def _parquet(path: Path) -> Source:
    def frames() -> Chunks:
        with _explained(path, "Parquet"), path.open("rb") as file:
            table = pl.scan_parquet(file)
            rows = table.select(pl.len()).collect().item()
            step = max(_CHUNK_CELLS // len(table.collect_schema()), 1)
            for start in range(0, max(rows, 1), step):
                yield table.slice(start, step).collect(), min((start + step) / max(rows, 1), 1)

    return _typed(frames, next(frames())[0], Nesting())


def _json(text: TextFile, device_column: str | None, wanted: Collection[str]) -> Source:
    def frames() -> Chunks:
        with _explained(text.path, "JSON Lines"):
            if text.start.lstrip().startswith("["):
                content = b"".join(block for block, _ in text.blocks())
                yield pl.read_json(_strict(content), infer_schema_length=None), 1.0
                return
            line = 1
            for block, done in text.blocks():
                if block.strip():
                    yield _json_lines(text.path, block, line), done
                line += block.count(b"\n")

    first = next(frames())[0]
    with _explained(text.path, "JSON Lines"):
        return _typed(frames, first, find_nesting(text.path, first, device_column, wanted))


def _json_lines(path: Path, block: bytes, first_line: int) -> pl.DataFrame:
    try:
        return pl.read_ndjson(_strict(block), infer_schema_length=None)
    except pl.exceptions.PolarsError:
        # Polars does not say where the trouble is.
        for number, line in enumerate(block.decode().split("\n"), first_line):
            with suppress(ValueError, RecursionError):
                if not line.strip() or isinstance(json.loads(line), dict):
                    continue
            raise UserError(
                f"{path} is not valid JSON Lines: line {number} is {line[:60]!r}. Make each line one JSON object."
            ) from None
        raise


def _strict(text: bytes) -> bytes:
    """Python writes NaN and Infinity into JSON, which has neither."""
    if b"NaN" in text or b"Infinity" in text:
        text = re.sub(rb"(?<=[:,\[])\s*(NaN|-?Infinity)(?=\s*[,\]}])", b"null", text)
    return text


def _typed(frames: Callable[[], Chunks], first: pl.DataFrame, nesting: Nesting) -> Source:
    """A source whose format names and types its columns."""
    names = nesting.flatten(first).columns
    notes: list[str] = []

    def chunks(_: Collection[str]) -> Chunks:
        for frame, done in frames():
            frame = nesting.flatten(frame)
            if not notes and (late := [name for name in frame.columns if name not in names]):
                notes.append(f"Left out {listed(late)}: not in the first rows.")
            blank = pl.repeat(None, len(frame), dtype=pl.String, eager=True)
            yield pl.DataFrame({str(at): frame.get_column(name, default=blank) for at, name in enumerate(names)}), done

    return Source(names, chunks, notes=notes)


@contextmanager
def _explained(path: Path, form: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise UserError(f"{path} is not valid {form} ({str(error).splitlines()[0]}). Export it again.") from None
