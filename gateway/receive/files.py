"""Adding rows to files, so that after any crash each reading is in them exactly once."""

import io
import logging
import os
import sys
from abc import ABC, abstractmethod
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import polars as pl

from gateway.background import in_background
from gateway.receive.inbox import Inbox
from gateway.store.files import replacing, sync
from gateway.tables.write import text_writer

log = logging.getLogger(__name__)

# Adding to Parquet means writing the file again, so it is done seldom and a file is kept small.
PARQUET_EVERY = 300.0  # seconds
_PARQUET_CELLS = 4_000_000


class _File(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def length(self) -> int: ...

    @abstractmethod
    def takes(self, rows: pl.DataFrame) -> bool:
        """Whether the rows can follow what the file already has."""

    @abstractmethod
    def append(self, rows: pl.DataFrame) -> None:
        """Returns once they are on the disk."""

    @abstractmethod
    def cut_to(self, length: int) -> None: ...


class _Text(_File):
    """CSV, TSV or JSON Lines. Its length is in bytes."""

    def length(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def takes(self, rows: pl.DataFrame) -> bool:
        start = self._header(rows).removesuffix(b"\n")
        with self.path.open("rb") as file:
            found = file.read(len(start) + 1)
        return found in (b"", start + b"\n", start + b"\r") if start else found in (b"", b"{")

    def append(self, rows: pl.DataFrame) -> None:
        length = self.length()
        with self.path.open("a+b", buffering=0) as file:
            if length and os.pread(file.fileno(), 1, length - 1) != b"\n":
                file.write(b"\n")
            text_writer(file, self.path.suffix.lower(), header=not length)(rows)
            sync(self.path, self.path.resolve().parent)
            if sys.platform == "linux":
                # Nothing here reads the rows again, and the kernel is slower to find new pages than to reuse these.
                # The last page stays, for the next write.
                os.posix_fadvise(file.fileno(), length, file.tell() - length - 1, os.POSIX_FADV_DONTNEED)

    def cut_to(self, length: int) -> None:
        os.truncate(self.path, length)
        sync(self.path, self.path.resolve().parent)

    def _header(self, rows: pl.DataFrame) -> bytes:
        buffer = io.BytesIO()
        text_writer(buffer, self.path.suffix.lower())(rows.clear())
        return buffer.getvalue()


class _Parquet(_File):
    """Its length is in rows."""

    def length(self) -> int:
        return int(self._scan().select(pl.len()).collect().item()) if self.path.exists() else 0

    def takes(self, rows: pl.DataFrame) -> bool:
        try:
            return self._scan().collect_schema() == rows.schema and self.length() * rows.width < _PARQUET_CELLS
        except pl.exceptions.PolarsError:
            return False

    def append(self, rows: pl.DataFrame) -> None:
        self._replace(pl.concat([self._scan().collect(), rows]) if self.path.exists() else rows)

    def cut_to(self, length: int) -> None:
        self._replace(self._scan().head(length).collect())

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path.absolute(), glob=False, hive_partitioning=False)

    def _replace(self, rows: pl.DataFrame) -> None:
        buffer = io.BytesIO()  # so that a full disk is an OSError, not one of polars
        rows.fill_nan(None).write_parquet(
            buffer, compression="snappy"
        )  # zstd gains 5% on floats, at five times the cost
        with replacing(self.path.resolve()) as file:
            file.write(buffer.getbuffer())


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


class Files:
    """Adds to `path`. Rows that do not fit there go to the first of NAME-2, NAME-3 and so on that takes them."""

    def __init__(self, path: Path, inbox: Inbox) -> None:
        self._path, self._inbox = path, inbox
        self._used = {path}

    def write(self, rows: pl.DataFrame) -> Future[None]:
        """Starts a write, once the last is finished. If it fails, `undo_unfinished` takes it back."""
        others = (self._path.with_stem(f"{self._path.stem}-{number}") for number in count(2))
        file = _file_at(self._path)
        while file.path.exists() and not file.takes(rows):
            file = _file_at(next(others))
        if file.path not in self._used:
            self._used.add(file.path)
            log.warning("%s has other columns or is full, so %s goes to %s.", self._path, rows["model"][0], file.path)
        self._inbox.begin_appending(file.path, file.length())
        return in_background(partial(file.append, rows))


def undo_unfinished(inbox: Inbox) -> None:
    """Takes back rows whose frames are still in the inbox, and so will be written again."""
    for path, length in inbox.unfinished():
        with suppress(pl.exceptions.PolarsError):  # then it is no longer the file that was written
            if (file := _file_at(path)).length() > length:
                file.cut_to(length)
    inbox.finish_appending()


def _file_at(path: Path) -> _File:
    return _Parquet(path) if is_parquet(path) else _Text(path)
