"""Brings a state folder of format version 1 to version 2, which has the alarm log, and the journal in files.

Version 1 kept its active alarms in the snapshot, and found those raised since by replaying the journal. Only its own
detector could do that. So they are gathered from wherever else they were written: the outbox, the shelved alarms
among the notes, and the devices' retained states on the brokers.
"""

import json
import shutil
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from datetime import datetime
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from gateway.detect.alarms import Action, Alarm, AlarmLog, Event, EventJson
from gateway.records import Arrays, nest, part, unpack_texts
from gateway.store.alarms import write_log
from gateway.store.database import ALARM_TABLES, DATABASE, JOURNAL, DamagedStateError, connect, translated
from gateway.store.entries import decode_entry
from gateway.store.journal import Journal, Listing, entry_key, unpack_listings
from gateway.store.outbox import Lane
from gateway.store.segments import SEGMENT_BYTES, Record, Segments

_Ledger = TypeAdapter(tuple[dict[int, dict[str, Event]], dict[int, int]])  # by device: alarms by slot, and raises
# A device's count of alarms goes into their ids. Raises since the snapshot are not counted, so it skips ahead.
_SKIPPED = 1 << 20


class _NotesV1(BaseModel):
    shelves: dict[str, int] = {}
    withheld: dict[str, Event] = {}


class _StateV1(BaseModel):
    alarms: list[Event]


def migrate(folder: Path, retained_states: Callable[[list[str]], list[bytes]]) -> None:
    """Does nothing unless the folder is of version 1. It may be interrupted at any point, and run again.

    `retained_states` gives what the brokers hold for some devices. It is asked only after a crash.
    """
    with translated(), closing(connect(folder / DATABASE)) as database:
        if database.execute("PRAGMA user_version").fetchone() != (1,):
            return
        try:
            log = _gather(database, journal := Journal(folder), retained_states)
            _move_journal(database, folder, journal.position)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise DamagedStateError(str(error).partition("\n")[0]) from error
        database.executescript(f"BEGIN; {ALARM_TABLES} DROP TABLE journal; PRAGMA user_version = 2;")
        with database:
            write_log(database, log)
        with suppress(sqlite3.OperationalError):  # without room for it, the file only stays larger than it need be
            database.execute("VACUUM")


def _move_journal(database: sqlite3.Connection, folder: Path, covered: int) -> None:
    """The entries after the snapshot, which has `covered` the others, begin a file: a start needs no more."""
    shutil.rmtree(folder / JOURNAL, ignore_errors=True)  # of an earlier try
    records = map(Record._make, database.execute("SELECT position, 0, entry FROM journal ORDER BY position"))
    for _, some in groupby(records, lambda record: (record.position - covered - 1) // SEGMENT_BYTES):
        Segments(folder / JOURNAL).write(list(some), needless=0)


def _gather(database: sqlite3.Connection, journal: Journal, ask: Callable[[list[str]], list[bytes]]) -> AlarmLog:
    snapshot, log = journal.read_snapshot(), AlarmLog()
    if snapshot is None:
        return log
    listings = {entry_key(listing.key): listing for listing in unpack_listings(snapshot)}
    homes: dict[str, Listing] = {}  # by device
    for key, listing in listings.items():
        names = unpack_texts(snapshot[f"{key}.names"])
        homes |= dict.fromkeys(names, listing)
        _read_ledger(part(snapshot, f"{key}.monitor.ledger"), names, log)
        snapshot = nest(**{f"{key}.monitor.alarms": log.dump(names)}) | snapshot
    journal.write_snapshot(snapshot)  # it only gains arrays, and still covers the same entries
    later = dict(database.execute("SELECT position, entry FROM journal WHERE position > ?", (journal.position,)))
    if journal.position + sum(map(len, later.values())) != max(later, default=journal.position):
        raise DamagedStateError("the journal does not follow on from the snapshot")
    for entry in map(decode_entry, later.values()):
        for key, listing in listings.items():
            if f"{key}.names" in entry:
                homes |= dict.fromkeys(unpack_texts(entry[f"{key}.names"]), listing)

    notes = _NotesV1.model_validate_json(
        b"".join(text for (text,) in database.execute("SELECT json FROM notes")) or "{}"
    )
    unsent = database.execute("SELECT payload FROM outbox WHERE lane != ? ORDER BY id", (Lane.FRAMES,))
    events = [*notes.withheld.values(), *_parsed(lambda text: [EventJson.validate_json(text)], unsent)]
    if later:
        events += _parsed(lambda text: _StateV1.model_validate_json(text).alarms, zip(ask(list(homes))))
    known = [(alarm.slot, alarm.raised) for device in log.active for alarm in log.of(device)]
    known += [(_slot(e, homes[e.device]), e) for e in events if e.state == "raised" and e.device in homes]
    return _log_of(known, {event.id for event in events if event.state == "cleared"}, notes, homes, log.counts)


def _read_ledger(arrays: Arrays, names: list[str], log: AlarmLog) -> None:
    active, raises = _Ledger.validate_json(arrays["json"].tobytes())
    log.counts |= {names[device]: count for device, count in raises.items()}
    for slots in active.values():
        for number, (slot, event) in enumerate(slots.items(), 1):
            log.put(Alarm(event, slot, number))


def _log_of(
    raises: list[tuple[str, Event]], cleared: set[str], notes: _NotesV1, devices: Iterable[str], counts: dict[str, int]
) -> AlarmLog:
    """A broker may be out of date, so an alarm that it lacks still counts. At worst, it is cleared a second time."""
    newest: dict[tuple[str, str], Event] = {}  # by device and slot; an older one there must have been cleared
    for slot, event in sorted(raises, key=lambda pair: datetime.fromisoformat(pair[1].time)):
        newest[event.device, slot] = event
    log = AlarmLog()
    for number, ((_, slot), event) in enumerate(newest.items(), 1):
        if event.id not in cleared:
            log.put(Alarm(event, slot, number, withheld=event.id in notes.withheld))
    log.counts = {device: counts.get(device, 0) + _SKIPPED for device in devices}
    log.shelves = {device: [Action("shelve", "", 0, until=until)] for device, until in notes.shelves.items()}
    log.unsaved_devices |= {*log.counts, *log.shelves}
    return log


def _parsed(parse: Callable[[bytes], list[Event]], payloads: Iterable[tuple[bytes]]) -> list[Event]:
    events = []
    for (payload,) in payloads:
        with suppress(ValidationError):  # one bad message must not cost the others
            events += parse(payload)
    return events


def _slot(event: Event, listing: Listing) -> str:
    """As the methods of version 1 named it."""
    textbook = listing.lineage and json.loads(json.loads(listing.lineage[-1])[1])["method"] == "textbook"
    if event.kind in ("silent", "residual", "distance") or (textbook and event.kind == "missing"):
        return event.kind
    first = event.channels[0].name if event.channels and event.kind != "process" else None
    return f"{event.kind}:{listing.channels.index(first) if first in listing.channels else 0}"
