"""The journal's files. Each holds about a megabyte of entries, and is named for the position at which they begin.

They are outside the database, which writes everything twice. A file that is no longer needed is renamed and written
over, since a file that grows makes the file system write its own records too, at every commit.
"""

import os
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gateway.store.entries import is_intact
from gateway.store.files import PRIVATE, sync

SEGMENT_BYTES = 1 << 20
_HEADER = struct.Struct("<QQI")  # before each entry: its position, its transaction and its length
_sync_data = getattr(os, "fdatasync", os.fsync)  # macOS lacks the first


class Record(NamedTuple):
    position: int  # the bytes of all entries up to its end
    transaction: int  # it counts only if the database has come this far
    entry: bytes

    @property
    def start(self) -> int:
        return self.position - len(self.entry)


class Segments:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.starts = deque(sorted(int(path.name) for path in folder.glob("[0-9]" * 20)))
        self._size: int | None = None  # of the records in the last file, if this object has begun it

    def read(self, start: int) -> Iterator[Record]:
        """One file's records, up to one that is damaged, unfinished, or left from the file's earlier use."""
        try:
            content = self._path(start).read_bytes()
        except FileNotFoundError:  # a running gateway has just reused it
            return
        at = 0
        while at + _HEADER.size < len(content):
            position, transaction, length = _HEADER.unpack_from(content, at)
            at += _HEADER.size + length
            if position != start + length or not is_intact(entry := content[at - length : at]):
                return
            yield Record(position, transaction, entry)
            start = position

    def since(self, position: int) -> list[int]:
        """The starts of the files that may hold something after `position`."""
        first = max((start for start in self.starts if start <= position), default=0)
        return [start for start in self.starts if start >= first]

    def missing(self, position: int) -> bool:
        """Whether someone has deleted one of those."""
        return not all(self._path(start).exists() for start in self.since(position))

    def cut(self, position: int) -> None:
        """Removes what comes after `position`, so that it cannot pass for committed later."""
        while self.starts and self.starts[-1] >= position:
            self._path(self.starts.pop()).unlink()
            sync(self._folder)
        if self.starts:
            kept = (record for record in self.read(self.starts[-1]) if record.position <= position)
            os.truncate(path := self._path(self.starts[-1]), sum(_HEADER.size + len(each.entry) for each in kept))
            sync(path)

    def write(self, records: Sequence[Record], needless: int) -> None:
        """Through to the disk. Until `confirm`, another call takes their place. Files up to `needless` may go."""
        if self._size is None or self._size >= SEGMENT_BYTES or not self._path(self.starts[-1]).exists():
            self._begin(records[0].start, needless)
        with self._path(self.starts[-1]).open("r+b") as file:
            file.seek(self._size or 0)
            for position, transaction, entry in records:
                file.write(_HEADER.pack(position, transaction, len(entry)) + entry)
            file.flush()
            _sync_data(file.fileno())

    def confirm(self, records: Sequence[Record]) -> None:
        self._size = (self._size or 0) + sum(_HEADER.size + len(record.entry) for record in records)

    def end_file(self) -> None:
        """The next record begins a new one."""
        self._size = None

    def drop(self, needless: int) -> None:
        """Deletes the files that end by that position."""
        while self._has_spare(needless):
            self._path(self.starts.popleft()).unlink(missing_ok=True)

    def _begin(self, start: int, needless: int) -> None:
        if not self._folder.exists():
            self._folder.mkdir(0o700)
            sync(self._folder.parent)
        if self._has_spare(needless):
            with suppress(FileNotFoundError):
                self._path(self.starts.popleft()).rename(self._path(start))
        self.drop(needless)
        self._path(start).touch(PRIVATE)
        sync(self._folder)
        self.starts.append(start)
        self._size = 0

    def _has_spare(self, needless: int) -> bool:
        return len(self.starts) > 1 and self.starts[1] <= needless

    def _path(self, start: int) -> Path:
        return self._folder / f"{start:020}"
