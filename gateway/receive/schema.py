"""The receiving end's database: its tables, and the upgrade of those that an earlier release wrote."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from gateway.clock import wall_time
from gateway.errors import UserError
from gateway.store.database import DamagedStateError, DiskError, connect, translated
from gateway.store.state import locked

FORMAT_VERSION = 2
ROW_BYTES = 150  # what a frame takes besides its own bytes, roughly

_SINCE_VERSION_2 = """
-- A frame stays for a while after it is `written`, to tell repeats by. `fresh` lists the rows to consider.
CREATE TABLE frames (
    id INTEGER PRIMARY KEY AUTOINCREMENT, written INTEGER, model TEXT, gateway TEXT, stream INTEGER, start INTEGER,
    stop INTEGER, readings INTEGER, size INTEGER, fresh TEXT, frame BLOB
);
CREATE INDEX frames_waiting ON frames (model, id, readings) WHERE NOT written;
CREATE INDEX frames_written ON frames (gateway, id, size) WHERE written;
CREATE INDEX frames_by_place ON frames (gateway, stream, stop, start);
-- `touched` is by the receiver's own clock.
CREATE TABLE spans (
    gateway TEXT, stream INTEGER, start INTEGER, stop INTEGER, touched INTEGER, PRIMARY KEY (gateway, stream, start)
) WITHOUT ROWID;
-- What format 1 knew of each stream. See `Sequences.unseen_before_upgrade`.
CREATE TABLE inherited (gateway TEXT, stream INTEGER, start INTEGER, stop INTEGER, newest INTEGER);
CREATE INDEX inherited_by_stream ON inherited (gateway, stream);
-- The write that is under way: the waiting frames of `model` up to the id `last`.
CREATE TABLE batch (token TEXT, model TEXT, last INTEGER);
CREATE TABLE instances (gateway TEXT, instance TEXT, apart INTEGER, streams TEXT, UNIQUE (gateway, instance));
CREATE TABLE events (
    id INTEGER PRIMARY KEY, digest BLOB UNIQUE, gateway TEXT, for_file INTEGER, for_database INTEGER, payload BLOB
);
CREATE INDEX events_for_file ON events (id) WHERE for_file;
CREATE INDEX events_for_database ON events (id) WHERE for_database;
CREATE TABLE clocks (gateway TEXT, device TEXT, newest INTEGER, behind INTEGER, UNIQUE (gateway, device));
"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE session (client_id TEXT, filters TEXT);
INSERT INTO session VALUES ('pcarec' || lower(hex(randomblob(8))), '[]');
CREATE TABLE models (key TEXT PRIMARY KEY, document BLOB);
CREATE TABLE unfinished (path BLOB PRIMARY KEY, length INTEGER);
{_SINCE_VERSION_2}
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@contextmanager
def open_database(folder: Path) -> Iterator[sqlite3.Connection]:
    home = folder / "reconstruct"  # apart, so that a gateway can use the same --state
    path = home / "inbox.sqlite"
    try:
        with translated():
            for each in (folder, home):
                each.mkdir(0o700, parents=True, exist_ok=True)
        with locked(home, "--state"), translated():
            path.touch(0o600)  # SQLite gives its other files the same mode
            for each in (home, *home.iterdir()):  # 0.1.0 left them open to others
                each.chmod(0o700 if each.is_dir() else 0o600)
            with closing(connect(path, _SCHEMA, FORMAT_VERSION)) as database:
                database.text_factory = str
                if database.execute("PRAGMA user_version").fetchone() == (1,):
                    _upgrade(database)
                yield database
    except DamagedStateError as error:
        raise UserError(f"{home} is damaged ({error}). Move it away; what it had not written is lost.") from None
    except DiskError as error:
        raise UserError(f"Cannot write to {home}: {error}. Free some space, or check its permissions.") from None


def _upgrade(database: sqlite3.Connection) -> None:
    """In one transaction. The waiting frames get no place in a stream: format 1 has taken their repeats out."""
    now = wall_time()
    database.executescript(
        f"""
        BEGIN;
        ALTER TABLE frames RENAME TO old_frames;
        ALTER TABLE spans RENAME TO old_spans;
        {_SINCE_VERSION_2}
        INSERT INTO frames (id, written, model, gateway, readings, size, fresh, frame)
            SELECT id, false, model, gateway, readings, length(frame) + {ROW_BYTES}, fresh, frame FROM old_frames;
        INSERT INTO spans SELECT gateway, stream, start, stop, {now} FROM old_spans;
        INSERT INTO inherited SELECT * FROM old_spans WHERE newest <= {now};
        DROP TABLE old_frames;
        DROP TABLE old_spans;
        PRAGMA user_version = 2;
        COMMIT;
        """
    )
