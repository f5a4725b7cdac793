"""The alarm log on disk. Its changes are committed together with the readings that led to them."""

import fnmatch
import sqlite3
from collections.abc import Collection, Iterable
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gateway.clock import wall_time
from gateway.detect.alarms import RECENT, Action, Alarm, AlarmLog, AlarmState
from gateway.errors import UserError
from gateway.records import SECOND
from gateway.store.database import DATABASE, FORMAT_VERSION, read_only

MOST_CLEARED = 20_000  # then the oldest go; an active alarm never does
_FLOOR = b""  # no device has this name, so its row in `devices` holds the log's `count_floor`

_AlarmJson, _ShelvesJson = TypeAdapter(Alarm), TypeAdapter(list[Action])


def read_log(database: sqlite3.Connection) -> AlarmLog:
    """With the active alarms and the most recently cleared."""
    log = AlarmLog(wall_time)
    read_devices(database, log)
    active = _parsed(database.execute("SELECT json FROM alarms WHERE cleared IS NULL"))
    for alarm in sorted(active, key=lambda alarm: alarm.number):
        log.put(alarm)
    recent = database.execute("SELECT json FROM alarms WHERE cleared > 0 ORDER BY cleared DESC LIMIT ?", (RECENT,))
    log.recent.extendleft(_parsed(recent))
    returned = "SELECT id, device FROM alarms WHERE state = 'returned_unacknowledged' ORDER BY cleared"
    for key, device in database.execute(returned):
        log.returned.setdefault(device.decode(), []).append(key.decode())
    mark_saved(log)
    log.changed.clear()  # every device's state is published at a start, and these may name devices that have gone
    return log


def read_devices(database: sqlite3.Connection, log: AlarmLog) -> None:
    """Gives `log` each device's count of alarms and its shelves."""
    for name, count, shelves in database.execute("SELECT name, alarms, shelf FROM devices ORDER BY rowid"):
        if name == _FLOOR:
            log.count_floor = int(count)
            continue
        if count:
            log.counts[name.decode()] = int(count)
        log.set_shelves(name.decode(), _ShelvesJson.validate_json(shelves))


def write_log(database: sqlite3.Connection, log: AlarmLog) -> None:
    """Call within a transaction, and `mark_saved` after it."""
    if not log.unsaved_devices:
        return
    (last,) = database.execute("SELECT coalesce(max(cleared), 0) FROM alarms").fetchone()
    for key, alarm in log.unsaved.items():
        # An acknowledgement leaves a cleared alarm in its place.
        (place,) = database.execute("SELECT max(cleared) FROM alarms WHERE id = ?", (key,)).fetchone()
        if alarm.cleared and place is None:
            place = last = last + 1
        database.execute("REPLACE INTO alarms VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", _row(alarm, place))
    for key, name in database.execute("SELECT id, device FROM alarms WHERE cleared <= ?", (last - MOST_CLEARED,)):
        log.drop_returned(name.decode(), key.decode())
    database.execute("DELETE FROM alarms WHERE cleared <= ?", (last - MOST_CLEARED,))
    for device in log.unsaved_devices:
        count, shelves = log.counts.get(device, 0), log.shelves_of(device)
        if count or shelves:
            row = (device.encode(), count, _ShelvesJson.dump_json(shelves))
            database.execute("REPLACE INTO devices VALUES (?, ?, ?)", row)
        else:
            database.execute("DELETE FROM devices WHERE name = ?", (device.encode(),))
    if log.count_floor:
        database.execute("REPLACE INTO devices VALUES (?, ?, '[]')", (_FLOOR, log.count_floor))


def mark_saved(log: AlarmLog) -> None:
    log.unsaved, log.unsaved_devices = {}, set()


def query_alarms(
    folder: Path,
    *,
    id: str | None = None,
    device: str | None = None,
    states: Collection[AlarmState] = (),
    since: int | None = None,
    ended_after: int | None = None,
    limit: int | None = None,
) -> list[Alarm]:
    """The committed alarms of a state folder, oldest first. Any thread or process may ask, whether or not it is in use.

    `id` gives all the alarms of that one's fault. `device` is a name or else a pattern. `since` leaves out those that
    cleared before then by their events' own time, and `ended_after` by the gateway's clock. `limit` keeps the newest.
    """
    if not (path := folder / DATABASE).exists():
        raise UserError(f"There is no alarm log in {folder}. Give the gateway's folder with --state.")
    terms, values = ["1"], list[object]()
    try:
        with read_only(path) as database:
            if database.execute("PRAGMA user_version").fetchone() != (FORMAT_VERSION,):
                raise UserError(f"{folder} belongs to another release of pca-gateway. Start this one's `run` on it.")
            if id is not None:
                terms.append("fault = (SELECT fault FROM alarms WHERE id = ?)")
                values.append(id)
            if device is not None:
                names = [name.decode() for (name,) in database.execute("SELECT DISTINCT device FROM alarms")]
                wanted = {device} if device in names else set(fnmatch.filter(names, device))
                database.create_function("wanted", 1, lambda name: name.decode() in wanted)
                terms.append("wanted(device)")
            if states:
                terms.append(f"state IN ({', '.join('?' * len(states))})")
                values += states
            for column, time in (("cleared_time", since), ("ended", ended_after)):
                if time is not None:
                    terms.append(f"(cleared IS NULL OR {column} >= ?)")
                    values.append(time)
            query = f"SELECT json FROM alarms WHERE {' AND '.join(terms)} ORDER BY began DESC, number DESC LIMIT ?"
            rows = database.execute(query, [*values, -1 if limit is None else limit]).fetchall()
        return _parsed(reversed(rows))
    except (sqlite3.Error, ValidationError, UnicodeError) as error:
        problem = str(error).partition("\n")[0]
        raise UserError(f"Cannot read the alarm log in {folder} ({problem}). Run this as its owner.") from None


def _row(alarm: Alarm, place: int | None) -> tuple[object, ...]:
    event, text = alarm.raised, _AlarmJson.dump_json(alarm)
    cleared_time = alarm.cleared and round(datetime.fromisoformat(alarm.cleared.time).timestamp() * SECOND)
    times = (alarm.began, alarm.ended, cleared_time)
    return event.id, event.device.encode(), place, event.fault, alarm.state, alarm.number, *times, text


def _parsed(rows: Iterable[tuple[bytes]]) -> list[Alarm]:
    return [_AlarmJson.validate_json(text) for (text,) in rows]
