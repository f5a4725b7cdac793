"""What the receiving end keeps on disk: models, frames that it has yet to write, and which readings it has had."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import UserError
from gateway.model import Model
from gateway.store.database import DamagedStateError, DiskError, connect, translated
from gateway.store.state import locked
from gateway.wire.frames.frame import HASH_DIGITS, Header

FORMAT_VERSION = 1
MAX_BYTES = 2**30  # past this the oldest frames go
MAX_MODELS = 10_000

_SCHEMA = f"""
BEGIN;
CREATE TABLE session (client_id TEXT, filters TEXT);
INSERT INTO session VALUES ('pcarec' || lower(hex(randomblob(8))), '[]');
CREATE TABLE models (key TEXT PRIMARY KEY, document BLOB);
CREATE TABLE frames (id INTEGER PRIMARY KEY, model TEXT, gateway TEXT, readings INTEGER, fresh TEXT, frame BLOB);
CREATE INDEX frames_by_model ON frames (model, id, readings);
CREATE TABLE spans (
    gateway TEXT, stream INTEGER, start INTEGER, stop INTEGER, newest INTEGER, PRIMARY KEY (gateway, stream, start)
) WITHOUT ROWID;
CREATE TABLE unfinished (path BLOB PRIMARY KEY, length INTEGER);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

Span = tuple[int, int]  # from the first index up to, but without, the second


def model_key(named: Model | Header) -> str:
    """Two plants may each have a pump@v1, so the hash is part of it."""
    ref, digest = (named.ref, named.hash) if isinstance(named, Model) else (named.model_ref, named.model_hash)
    return f"{ref} (hash {digest[:HASH_DIGITS]})"


@dataclass(frozen=True, slots=True)
class StoredFrame:
    id: int
    gateway: str
    fresh: list[Span]  # the rows of the frame that are no repeats
    frame: bytes


@contextmanager
def open_inbox(folder: Path) -> Iterator["Inbox"]:
    home = folder / "reconstruct"  # apart, so that a gateway can use the same --state
    try:
        with (
            locked(home, "--state"),
            translated(),
            closing(connect(home / "inbox.sqlite", _SCHEMA, FORMAT_VERSION)) as database,
        ):
            database.text_factory = str
            yield Inbox(database)
    except DamagedStateError as error:
        raise UserError(f"{home} is damaged ({error}). Move it away; what it had not written is lost.") from None
    except DiskError as error:
        raise UserError(f"Cannot write to {home}: {error}. Free some space, or check its permissions.") from None


class Inbox:
    """Changes last only once `commit` has returned."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.commit = database.commit
        self.client_id, filters = database.execute("SELECT * FROM session").fetchone()
        self.filters: list[str] = json.loads(filters)  # what the broker's session may be subscribed to
        self._taken = ("", 0)  # the model and the last id of the frames that were last handed out to be written

    def record_filters(self, filters: list[str]) -> None:
        self.filters = filters
        self.database.execute("UPDATE session SET filters = ?", [json.dumps(filters)])
        self.commit()

    def keep_model(self, model: Model) -> None:
        self.database.execute("REPLACE INTO models VALUES (?, ?)", [model_key(model), model.published()])
        count = self.database.execute("SELECT count(*) FROM models").fetchone()[0]
        if count > MAX_MODELS:
            self.database.execute("DELETE FROM models WHERE rowid = (SELECT min(rowid) FROM models)")

    def has_model(self, key: str) -> bool:
        return self.database.execute("SELECT 1 FROM models WHERE key = ?", [key]).fetchone() is not None

    def model(self, key: str) -> Model:
        (document,) = self.database.execute("SELECT document FROM models WHERE key = ?", [key]).fetchone()
        return Model.parse(document, f"The kept copy of {key}")

    def keep_frame(self, gateway: str, header: Header, fresh: list[Span], frame: bytes) -> None:
        rows = [(start - header.first, stop - header.first) for start, stop in fresh]
        self.database.execute(
            "INSERT INTO frames VALUES (NULL, ?, ?, ?, ?, ?)",
            [model_key(header), gateway, sum(stop - start for start, stop in rows), json.dumps(rows), frame],
        )

    def next_model(self) -> str | None:
        """The model of the oldest frame that can be decoded, and is not being written."""
        found = self.database.execute(
            "SELECT key, (SELECT min(id) FROM frames WHERE model = key AND id > (key = ?) * ?) AS oldest FROM models"
            " WHERE oldest IS NOT NULL ORDER BY oldest LIMIT 1",
            self._taken,
        ).fetchone()
        return found[0] if found else None

    def take(self, key: str, readings: int) -> list[StoredFrame]:
        """The oldest frames of `next_model`, until they have that many readings. They stay until `finish_writing`.

        The frames of the last call may still be unfinished, but no earlier ones.
        """
        kept = []
        query = "SELECT id, gateway, readings, fresh, frame FROM frames WHERE model = ? AND id > ? ORDER BY id"
        with closing(self.database.execute(query, [key, self._taken[1] if key == self._taken[0] else 0])) as rows:
            for number, gateway, count, fresh, frame in rows:
                kept.append(StoredFrame(number, gateway, json.loads(fresh), frame))
                if (readings := readings - count) <= 0:
                    break
        self._taken = key, kept[-1].id
        return kept

    def begin_writing(self, path: Path, length: int) -> None:
        """Notes how long a file is, so that a write that a crash cuts short can be undone."""
        self.database.execute("REPLACE INTO unfinished VALUES (?, ?)", [os.fsencode(path.absolute()), length])
        self.commit()

    def unfinished(self) -> list[tuple[Path, int]]:
        return [(Path(os.fsdecode(path)), length) for path, length in self.database.execute("SELECT * FROM unfinished")]

    def finish_writing(self, written: list[StoredFrame]) -> None:
        self.database.executemany("DELETE FROM frames WHERE id = ?", [(each.id,) for each in written])
        self.database.execute("DELETE FROM unfinished")
        self.commit()
        if written and written[-1].id == self._taken[1]:
            self._taken = "", 0  # SQLite may now use these ids again

    def waiting(self) -> dict[str, int]:
        """The readings not yet written, by model."""
        return dict(self.database.execute("SELECT model, sum(readings) FROM frames GROUP BY model"))

    def make_room(self) -> int:
        """Drops the oldest frames while over MAX_BYTES, first those without a model. Counts the readings lost."""
        lost = 0
        for which in ("model NOT IN (SELECT key FROM models)", "true"):
            while self._size() > MAX_BYTES:
                oldest = self.database.execute(f"SELECT id, readings FROM frames WHERE {which} ORDER BY id").fetchone()
                if not oldest:
                    break
                self.database.execute("DELETE FROM frames WHERE id = ?", oldest[:1])
                lost += oldest[1]
        return lost

    def _size(self) -> int:
        pragmas = ("page_count", "freelist_count", "page_size")
        pages, free, size = (self.database.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas)
        return int((pages - free) * size)
