"""The engine's state on disk: a snapshot now and then, and a journal of what has happened since."""

import json
import math
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gateway.records import Arrays, pack_texts, unpack_texts
from gateway.store.database import DamagedStateError
from gateway.store.files import PRIVATE, replacing

# A snapshot is due at the first of these. The size bounds the disk space and the share of writes that goes to
# snapshots; with the count it also bounds the replay at start.
_LEAST_BYTES = 16 << 20
_TIMES_SNAPSHOT = 2
_MOST_ENTRIES = 3600


class Listing(NamedTuple):
    """One model's runtime in a snapshot. While it is only listening, it has no lineage and no channels."""

    name: str
    key: int  # the number of its first stream
    lineage: list[str]
    channels: list[str]


def pack_listings(listings: list[Listing]) -> Arrays:
    return {"listings": pack_texts([json.dumps(each) for each in listings])}


def unpack_listings(snapshot: Mapping[str, Any]) -> list[Listing]:
    return [Listing(*json.loads(text)) for text in unpack_texts(snapshot["listings"])]


def entry_key(key: int) -> str:
    """Under which a runtime's arrays are nested."""
    return str(key)


class Journal:
    def __init__(self, database: sqlite3.Connection, snapshot: Path) -> None:
        self._database, self._path = database, snapshot
        self._added: list[tuple[int, bytes]] = []
        self._position = self._covered = 0  # of the last entry, and of the last that the snapshot includes
        self._trim = False
        self._entries = self.snapshot_bytes = 0

    def read_snapshot(self) -> Arrays | None:
        if not self._path.exists():
            return None
        try:
            with np.load(self._path) as archive:
                # numpy parses an array's header before its checksum is known. The listings are written last.
                if archive.zip.testzip() or "listings" not in archive:
                    raise zipfile.BadZipFile("a part is missing or fails its checksum")
                arrays = dict(archive)
            self._position = self._covered = int(arrays.pop("position"))
        except (PermissionError, MemoryError):
            raise
        except Exception as error:  # zipfile and each of its decompressors have errors of their own
            raise DamagedStateError(f"{self._path.name}: {error}") from error
        self.snapshot_bytes = self._path.stat().st_size
        return arrays

    def read_entries(self) -> Iterator[Arrays]:
        """Those after the snapshot. Read both, in that order, before writing."""
        query = "SELECT position, entry FROM journal WHERE position > ? ORDER BY position"
        for position, entry in self._database.execute(query, (self._position,)):
            arrays = decode_entry(entry)
            if position != self._position + len(entry) or not self.snapshot_bytes:
                raise DamagedStateError("the journal does not follow on from the snapshot")
            yield arrays
            self._position, self._entries = position, self._entries + 1

    def add(self, entry: Arrays) -> None:
        encoded = _encode(entry)
        self._position, self._entries = self._position + len(encoded), self._entries + 1
        self._added.append((self._position, encoded))

    @property
    def position(self) -> int:
        """The bytes of all entries ever."""
        return self._position

    @property
    def length(self) -> int:
        """Of the entries since the snapshot."""
        return self._position - self._covered

    @property
    def snapshot_due(self) -> bool:
        most = max(_LEAST_BYTES, _TIMES_SNAPSHOT * self.snapshot_bytes)
        return self.length >= most or self._entries >= _MOST_ENTRIES

    def write_snapshot(self, arrays: Arrays) -> None:
        """`arrays` must be the state after the last entry, and that must be committed."""
        with replacing(self._path, PRIVATE) as file:
            np.savez(file, allow_pickle=False, position=self._position, **arrays)
            self.snapshot_bytes = file.tell()
        self._covered, self._entries, self._trim = self._position, 0, True

    @property
    def dirty(self) -> bool:
        return bool(self._added or self._trim)

    def write(self, history: int) -> None:
        """Of the entries that a snapshot has made unnecessary, the last `history` bytes stay."""
        if self._trim:
            self._database.execute("DELETE FROM journal WHERE position <= ?", (self._covered - history,))
        self._database.executemany("INSERT INTO journal VALUES (?, ?)", self._added)

    def committed(self) -> None:
        self._added, self._trim = [], False


def _encode(arrays: Arrays) -> bytes:
    """A CRC-32, a line of JSON with names, types and shapes, then the arrays. `np.savez` costs ten times as much."""
    header = json.dumps([(name, array.dtype.str, array.shape) for name, array in arrays.items()])
    parts: list[Any] = [header.encode() + b"\n", *(np.ascontiguousarray(array).data for array in arrays.values())]
    checksum = reduce(lambda value, part: zlib.crc32(part, value), parts, 0)
    return b"".join([checksum.to_bytes(4), *parts])


def decode_entry(entry: object) -> Arrays:
    if not isinstance(entry, bytes) or zlib.crc32(memoryview(entry)[4:]).to_bytes(4) != entry[:4]:
        raise DamagedStateError("a journal entry fails its checksum")
    at = entry.index(b"\n", 4) + 1
    arrays = {}
    for name, dtype, shape in json.loads(entry[4:at]):
        arrays[name] = np.frombuffer(entry, dtype, math.prod(shape), at).reshape(shape).copy()  # aligned
        at += arrays[name].nbytes
    return arrays
