"""The alarm log on disk. Its changes are committed together with the readings that led to them."""

import sqlite3

from pydantic import TypeAdapter

from gateway.clock import wall_time
from gateway.detect.alarms import RECENT, Action, Alarm, AlarmLog

MOST_CLEARED = 20_000  # then the oldest go; an active alarm never does

_AlarmJson, _ShelfJson = TypeAdapter(Alarm), TypeAdapter[Action | None](Action | None)


def read_log(database: sqlite3.Connection) -> AlarmLog:
    """With the active alarms and the most recently cleared."""
    log = AlarmLog(wall_time)
    read_devices(database, log)
    active = database.execute("SELECT json FROM alarms WHERE cleared IS NULL")
    for alarm in sorted((_AlarmJson.validate_json(text) for (text,) in active), key=lambda alarm: alarm.number):
        log.put(alarm)
    recent = database.execute("SELECT json FROM alarms WHERE cleared > 0 ORDER BY cleared DESC LIMIT ?", (RECENT,))
    log.recent.extendleft(_AlarmJson.validate_json(text) for (text,) in recent)
    mark_saved(log)
    return log


def read_devices(database: sqlite3.Connection, log: AlarmLog) -> None:
    """Gives `log` each device's count of alarms and its shelf."""
    for name, count, shelf in database.execute("SELECT name, alarms, shelf FROM devices"):
        log.counts[device := name.decode()] = int(count)
        log.unsaved_devices.add(device)
        if action := _ShelfJson.validate_json(shelf):
            log.shelves[device] = action


def write_log(database: sqlite3.Connection, log: AlarmLog) -> None:
    """Call within a transaction, and `mark_saved` after it."""
    if not log.unsaved_devices:
        return
    (cleared,) = database.execute("SELECT coalesce(max(cleared), 0) FROM alarms").fetchone()
    for key, alarm in log.unsaved.items():
        cleared += alarm.cleared is not None
        row = (key, alarm.raised.device.encode(), cleared if alarm.cleared else None, _AlarmJson.dump_json(alarm))
        database.execute("REPLACE INTO alarms VALUES (?, ?, ?, ?)", row)
    database.execute("DELETE FROM alarms WHERE cleared <= ?", (cleared - MOST_CLEARED,))
    for device in log.unsaved_devices:
        columns = (device.encode(), log.counts.get(device, 0), _ShelfJson.dump_json(log.shelves.get(device)))
        database.execute("REPLACE INTO devices VALUES (?, ?, ?)", columns)


def mark_saved(log: AlarmLog) -> None:
    log.unsaved, log.unsaved_devices = {}, set()
