"""The readings that the journal still holds, for fitting. It can be read while the gateway runs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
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
from gateway.records import Arrays, Floats, Readings, part, unpack_texts
from gateway.store.database import DATABASE, JOURNAL, SNAPSHOT, DamagedStateError, DiskError, read_only, translated
from gateway.store.entries import decode_entry
from gateway.store.journal import Listing, entry_key, unpack_listings
from gateway.store.segments import Record, Segments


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
        with translated():
            return _read(folder, name, newest, without)
    except (DamagedStateError, DiskError) as error:
        raise UserError(f"Cannot read the history in {folder}: {error}.") from None


def _read(folder: Path, name: str, newest: float, without: Collection[int]) -> tuple[Readings, list[str]]:
    with np.load(folder / SNAPSHOT) as snapshot:
        listing = _listing(snapshot, folder, name)
        key, covered = entry_key(listing.key), int(snapshot["position"])
        names = unpack_texts(snapshot[f"{key}.names"])
        serials = Serials.load(
            {each: snapshot[f"{key}.{each}"] for each in Serials().dump() if f"{key}.{each}" in snapshot}
        )
        unlabelled = unpack_texts(snapshot[f"{key}.unlabelled"]) if f"{key}.unlabelled" in snapshot else []
    wanted = _count(folder, key, newest)
    stack = _Stack(wanted, len(listing.channels))
    later_names: list[str] = []
    reached: int | None = None  # the position down to which the entries have no gap
    for record in _newest_first(folder):
        if not wanted and record.position <= covered:
            break
        reached = record.start if reached in (None, record.position) else reached
        own = _own(record, key)
        if "names" in own and record.position > covered:
            later_names[:0] = unpack_texts(own["names"])
        if "values" in own and wanted:
            device = serials.find(own["device"])
            readings = Readings.of_arrays(own | {"device": device}, names).take(slice(-wanted, None))
            channels = unpack_texts(own["channels"]) if "channels" in own else unlabelled or listing.channels
            readings = with_channels(readings, channels, listing.channels)
            stack.put_before(readings.take(~np.isin(readings.device, [-1, *without])))
            wanted -= len(readings)
    if (reached or 0) > covered:  # so some devices' names may be missing
        raise DamagedStateError("the newest part has a gap; if the gateway is running, try again")
    if not len(readings := stack.readings(names + later_names)):
        whose = "from devices with sound sensors" if without else "yet"
        raise UserError(f"{folder} holds no readings of {listing.name} {whose}.")
    return fold_field_rows(readings.take(readings.device < len(readings.names))), listing.channels


def _newest_first(folder: Path) -> Iterator[Record]:
    with read_only(folder / DATABASE) as database:
        if database.execute("PRAGMA user_version").fetchone() == (1,):  # `run` has yet to upgrade it
            yield from map(Record._make, database.execute("SELECT position, 0, entry FROM journal ORDER BY 1 DESC"))
            return
    segments = Segments(folder / JOURNAL)
    for start in reversed(segments.starts):
        yield from reversed(list(segments.read(start)))


def _own(record: Record, key: str) -> Arrays:
    entry = decode_entry(record.entry)
    return part(entry, key) or part(entry, f"{key}-past")  # where format version 1 put what it had learned from


def _count(folder: Path, key: str, most: float) -> int:
    count = 0
    for record in _newest_first(folder):
        if (count := count + len(_own(record, key).get("values", ()))) >= most:
            return int(most)
    return count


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
