"""The readings that the journal still holds, for fitting. It can be read while the gateway runs."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from gateway.errors import UserError
from gateway.names import listed
from gateway.records import Readings, part, unpack_texts
from gateway.store.database import DATABASE, SNAPSHOT, DamagedStateError, DiskError, translated
from gateway.store.journal import decode_entry, entry_key, unpack_listings


def read_history(folder: Path, name: str, newest: float = np.inf) -> tuple[Readings, list[str]]:
    """About the `newest` readings of the model `name`, or of the only one, with their channels."""
    if not (folder / SNAPSHOT).exists():
        raise UserError(
            f"{folder} is not a gateway's state folder. Give a table, or the folder that `run` has as --state."
        )
    try:
        with (
            translated(),
            closing(sqlite3.connect(f"{(folder / DATABASE).resolve().as_uri()}?mode=ro", uri=True)) as database,
        ):
            return _read(database, folder, name, newest)
    except (DamagedStateError, DiskError) as error:
        raise UserError(f"Cannot read the history in {folder}: {error}.") from None


def _read(database: sqlite3.Connection, folder: Path, name: str, newest: float) -> tuple[Readings, list[str]]:
    # The query comes first, so that the snapshot is at least as new as the oldest entry that it sees.
    entries = database.execute("SELECT position, entry FROM journal ORDER BY position DESC")
    with np.load(folder / SNAPSHOT) as snapshot:
        listings = {each.name: each for each in unpack_listings(snapshot) if each.channels}
        if name not in listings and len(listings) != 1:
            raise UserError(f"{folder} has no history of {name}. It has: {listed(listings)}.")
        listing = listings.get(name) or next(iter(listings.values()))
        key, covered = entry_key(listing.stream), int(snapshot["position"])
        names = unpack_texts(snapshot[f"{key}.names"])
    parts: list[Readings] = []
    later_names: list[str] = []
    count = 0
    for position, blob in entries:
        if count >= newest and position <= covered:
            break
        entry = decode_entry(blob)
        own = part(entry, key)
        if "names" in own and position > covered:
            later_names[:0] = unpack_texts(own["names"])
        own = own or part(entry, entry_key(listing.stream, replayed=False))
        if "values" in own and count < newest:
            parts.append(Readings.of_arrays(own, names))
            count += len(parts[-1])
    if not parts:
        raise UserError(f"{folder} holds no readings of {listing.name} yet.")
    names += later_names
    readings = Readings.concatenate(parts[::-1])
    return readings.take(readings.device < len(names)), listing.channels
