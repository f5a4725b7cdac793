"""The readings that the journal still holds, for fitting. It can be read while the gateway runs."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from gateway.detect.settings import DetectionSettings
from gateway.engine.generations import parse_label
from gateway.engine.serials import Serials
from gateway.errors import UserError
from gateway.fields import fold_field_rows, with_channels
from gateway.model import Model
from gateway.names import listed
from gateway.records import Floats, Readings, part, unpack_texts
from gateway.store.database import DATABASE, SNAPSHOT, DamagedStateError, DiskError, translated
from gateway.store.journal import Listing, decode_entry, entry_key, unpack_listings

_LEAST_BYTES = 28  # of a reading in the journal: its device, its time and two channels


def read_history(
    folder: Path, name: str, newest: float = np.inf, without: Collection[int] = ()
) -> tuple[Readings, list[str]]:
    """The `newest` readings of the model `name`, or of the only one, less those of some devices. Then the channels.

    Sensors that are recorded beside the model come as fields.
    """
    if not (folder / SNAPSHOT).exists():
        raise UserError(
            f"{folder} is not a gateway's state folder. Give a table, or the folder that `run` has as --state."
        )
    try:
        with (
            translated(),
            closing(sqlite3.connect(f"{(folder / DATABASE).resolve().as_uri()}?mode=ro", uri=True)) as database,
        ):
            return _read(database, folder, name, newest, without)
    except (DamagedStateError, DiskError) as error:
        raise UserError(f"Cannot read the history in {folder}: {error}.") from None


def _read(
    database: sqlite3.Connection, folder: Path, name: str, newest: float, without: Collection[int]
) -> tuple[Readings, list[str]]:
    # The query comes first, so that the snapshot is at least as new as the oldest entry that it sees.
    entries = database.execute("SELECT position, entry FROM journal ORDER BY position DESC")
    (size,) = database.execute("SELECT total(length(entry)) FROM journal").fetchone()
    with np.load(folder / SNAPSHOT) as snapshot:
        listing = _listing(snapshot, folder, name)
        key, covered = entry_key(listing.key), int(snapshot["position"])
        names = unpack_texts(snapshot[f"{key}.names"])
        serials = Serials.load(
            {each: snapshot[f"{key}.{each}"] for each in Serials().dump() if f"{key}.{each}" in snapshot}
        )
        unlabelled = unpack_texts(snapshot[f"{key}.unlabelled"]) if f"{key}.unlabelled" in snapshot else []
    wanted = int(min(newest, size / _LEAST_BYTES))
    stack = _Stack(wanted, len(listing.channels))
    later_names: list[str] = []
    for position, blob in entries:
        if not wanted and position <= covered:
            break
        entry = decode_entry(blob)
        own = part(entry, key)
        if "names" in own and position > covered:
            later_names[:0] = unpack_texts(own["names"])
        own = own or part(entry, f"{key}-past")  # where format version 1 put the readings that it had learned from
        if "values" in own and wanted:
            device = serials.find(own["device"])
            readings = Readings.of_arrays(own | {"device": device}, names).take(slice(-wanted, None))
            channels = unpack_texts(own["channels"]) if "channels" in own else unlabelled or listing.channels
            readings = with_channels(readings, channels, listing.channels)
            stack.put_before(readings.take(~np.isin(readings.device, [-1, *without])))
            wanted -= len(readings)
    if not len(readings := stack.readings(names + later_names)):
        whose = "from devices with sound sensors" if without else "yet"
        raise UserError(f"{folder} holds no readings of {listing.name} {whose}.")
    return fold_field_rows(readings.take(readings.device < len(readings.names))), listing.channels


def model_in(folder: Path, name: str) -> tuple[Model, DetectionSettings]:
    """With which the gateway last judged the history that `read_history` has given."""
    with np.load(folder / SNAPSHOT) as snapshot:
        return parse_label(_listing(snapshot, folder, name).lineage[-1])


def _listing(snapshot: Mapping[str, Any], folder: Path, name: str) -> Listing:
    listings = {each.name: each for each in unpack_listings(snapshot) if each.channels}
    if name not in listings and len(listings) != 1:
        raise UserError(f"{folder} has no history of {name}. It has: {listed(listings)}.")
    return listings.get(name) or next(iter(listings.values()))


class _Stack:
    """Readings gathered newest first. Joining the parts at the end would take twice the memory."""

    def __init__(self, room: int, width: int) -> None:
        # Rows that are never written take no memory.
        self._device, self._time = np.empty((2, room), np.int64)
        self._values, self._held = np.empty((room, width)), np.zeros((room, width), bool)
        self._fields: dict[str, Floats] = defaultdict(lambda: np.full(room, np.nan))
        self._first, self._holds = room, False

    def put_before(self, readings: Readings) -> None:
        rows, self._first = slice(self._first - len(readings), self._first), self._first - len(readings)
        self._device[rows], self._time[rows], self._values[rows] = readings.device, readings.time, readings.values
        for name, column in readings.fields.items():
            self._fields[name][rows] = column
        if readings.held is not None:
            self._held[rows], self._holds = readings.held, True

    def readings(self, names: list[str]) -> Readings:
        held = self._held if self._holds else None
        every = Readings(names, self._device, self._time, self._values, held, dict(self._fields))
        return every.take(slice(self._first, None))
