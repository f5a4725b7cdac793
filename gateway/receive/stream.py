"""Writing rows to standard output or a pipe, where nothing can be taken back."""

import sys
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import polars as pl

from gateway.background import in_background
from gateway.tables.write import Write, text_writer


class StreamWriter:
    """Writes a new header whenever the columns change."""

    def __init__(self, path: Path | None) -> None:
        self._file = path.open("wb") if path else sys.stdout.buffer
        self._suffix = path.suffix.lower() if path else ".csv"
        self._current: tuple[list[str], Write] | None = None

    def write(self, rows: pl.DataFrame) -> Future[None]:
        """Starts a write, once the last is finished."""
        if not self._current or self._current[0] != rows.columns:
            self._current = rows.columns, text_writer(self._file, self._suffix)
        return in_background(partial(self._current[1], rows))
