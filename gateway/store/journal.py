"""The engine's state on disk: a snapshot now and then, and a journal of what has happened since."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gateway.records import Arrays, pack_texts, unpack_texts
from gateway.store.database import JOURNAL, SNAPSHOT, DamagedStateError
from gateway.store.entries import decode_entry, encode_entry
from gateway.store.files import PRIVATE, replacing
from gateway.store.segments import Record, Segments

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
    def __init__(self, folder: Path) -> None:
        self._path, self._segments = folder / SNAPSHOT, Segments(folder / JOURNAL)
        self._added: list[Record] = []
        self._position = self._covered = 0  # of the last entry, and of the last that the snapshot includes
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

    def read_entries(self, transactions: int, committed: int) -> Iterator[Arrays]:
        """Those after the snapshot. Read both, in that order, before writing.

        The database has had so many `transactions`, and at the last of them the journal's position was `committed`.
        An entry whose own transaction is missing was never acknowledged, and is removed.
        """
        records = (record for start in self._segments.since(self._covered) for record in self._segments.read(start))
        for record in (record for record in records if record.position > self._covered):
            if record.start != self._position or record.transaction > transactions:
                break
            if not self.snapshot_bytes:
                raise DamagedStateError("the snapshot is missing")
            yield decode_entry(record.entry)
            self._position, self._entries = record.position, self._entries + 1
        if self._position < committed:
            raise DamagedStateError("the journal does not lead from the snapshot to the database")
        self._segments.cut(self._position)

    def add(self, entry: Arrays) -> None:
        encoded = encode_entry(entry)
        self._position, self._entries = self._position + len(encoded), self._entries + 1
        self._added.append(Record(self._position, 0, encoded))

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
        self._covered, self._entries = self._position, 0
        self._segments.end_file()  # so that damage to an older entry cannot hide those that a start needs

    def removed(self) -> bool:
        """Whether someone has deleted a file that the next start would need."""
        if self.snapshot_bytes and not self._path.exists():
            return True
        return self.length > 0 and self._segments.missing(self._covered)

    @property
    def dirty(self) -> bool:
        return bool(self._added)

    def write(self, transaction: int, history: int) -> None:
        """The new entries count once the database has had that `transaction`. The last `history` bytes of all stay."""
        if self._added:
            records = [record._replace(transaction=transaction) for record in self._added]
            self._segments.write(records, min(self._covered, self._position - history))

    def committed(self) -> None:
        if self._added:
            self._segments.confirm(self._added)
        self._added = []

    def drop_history(self) -> None:
        """Frees the space of the entries that the snapshot includes."""
        self._segments.drop(self._covered)
