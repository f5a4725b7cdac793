"""The state folder's SQLite database: its schema, and what its failures mean."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from gateway.errors import UserError
from gateway.store.files import PRIVATE

FORMAT_VERSION = 2  # of the database, the journal and the snapshot together
DATABASE, SNAPSHOT, JOURNAL = "gateway.db", "snapshot.npz", "journal"

ALARM_TABLES = """
-- `cleared` numbers the alarms in the order of their clears, and is null while one is active.
-- The columns after it repeat parts of `json`, for queries: see `store/alarms.py`.
CREATE TABLE alarms (
    id TEXT PRIMARY KEY, device BLOB NOT NULL, cleared INTEGER, fault TEXT NOT NULL, state TEXT NOT NULL,
    number INTEGER NOT NULL, began INTEGER, ended INTEGER, cleared_time INTEGER, json BLOB NOT NULL
);
CREATE INDEX alarms_by_clear ON alarms (cleared);
CREATE TABLE devices (name BLOB PRIMARY KEY, alarms INTEGER NOT NULL, shelf BLOB NOT NULL);
"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE notes (id INTEGER PRIMARY KEY CHECK (id = 1), json TEXT NOT NULL);
CREATE TABLE models (topic TEXT PRIMARY KEY, payload BLOB NOT NULL);
-- AUTOINCREMENT, because a sender's cursor relies on ids that never return.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, lane INTEGER NOT NULL, size INTEGER NOT NULL, readings INTEGER NOT NULL,
    checksum INTEGER NOT NULL, topic BLOB NOT NULL, payload BLOB NOT NULL
);
CREATE INDEX outbox_by_lane ON outbox (lane, id, size, readings);
{ALARM_TABLES}
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class DamagedStateError(Exception):
    """What is in the state folder is not what was written."""


class DiskError(Exception):
    """The disk is full or failing. What was committed before is intact."""


@contextmanager
def translated() -> Iterator[None]:
    """Sorts failures into the two kinds that the service can recover from."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            raise DiskError(str(error)) from error
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise UserError("Another program has the state database open. Close it and start again.") from None
        raise DamagedStateError(str(error)) from error
    except OSError as error:
        raise DiskError(error.strerror) from error


def read_only(path: Path) -> closing[sqlite3.Connection]:
    """For any thread or process, whether or not a gateway is writing to it."""
    return closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, timeout=5))


def connect(path: Path, schema: str = _SCHEMA, newest: int = FORMAT_VERSION) -> sqlite3.Connection:
    if not path.exists():
        path.touch(PRIVATE)  # SQLite gives its other files the same mode
    database = sqlite3.connect(path, timeout=5)
    database.text_factory = bytes
    try:
        database.executescript(
            """
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;  -- a commit survives a power cut
            PRAGMA secure_delete = OFF;  -- some builds overwrite deleted rows, which wears the card
            PRAGMA cache_size = -400;
            """
        )
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > newest:
            raise UserError(f"{path} was written by a newer pca-gateway. Upgrade, or choose another --state.")
        if version == 0:
            database.executescript(schema)
    except BaseException:
        database.close()
        raise
    return database
