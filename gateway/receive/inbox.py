"""What the receiving end keeps on disk: models, the frames that it has yet to write, and those it wrote last."""

import json
import os
import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway.model import Model
from gateway.receive.schema import ROW_BYTES, open_database
from gateway.wire.frames.frame import HASH_DIGITS, MAX_READINGS, Header

# Past each of these the oldest go.
MAX_BYTES = 2**30  # of frames that wait
MAX_WRITTEN_BYTES = 2**27
MAX_MODEL_BYTES = 2**28
MAX_MODELS = 10_000

_MOST_COMPARED = 200  # earlier frames, for each one that arrives
_WAITING = "FROM frames WHERE NOT written"

Span = tuple[int, int]  # from the first index up to, but without, the second


def model_key(named: Model | Header) -> str:
    """Two plants may each have a pump@v1, so the hash is part of it."""
    ref, digest = (named.ref, named.hash) if isinstance(named, Model) else (named.model_ref, named.model_hash)
    return f"{ref} (hash {digest[:HASH_DIGITS]})"


@dataclass(frozen=True, slots=True)
class StoredFrame:
    id: int
    gateway: str
    fresh: list[Span]  # its rows, less any that were known on arrival to be repeats
    frame: bytes


@dataclass(frozen=True, slots=True)
class Batch:
    """Frames of one model that are written together."""

    token: str  # random; a database keeps it with the rows, and so can tell whether it has had them
    model: str
    frames: list[StoredFrame]


@contextmanager
def open_inbox(folder: Path) -> Iterator["Inbox"]:
    with open_database(folder) as database:
        yield Inbox(database)


class Inbox:
    """Changes last only once `commit` has returned."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database, self._execute, self.commit = database, database.execute, database.commit
        self.client_id, filters = self._execute("SELECT * FROM session").fetchone()
        self.filters: list[str] = json.loads(filters)  # what the broker's session may be subscribed to
        self._interrupted: tuple[str, str, int] | None = self._execute("SELECT * FROM batch").fetchone()
        self._out: list[Batch] = []  # taken, and not yet finished
        self._waiting_bytes: int = self._execute(f"SELECT coalesce(sum(size), 0) {_WAITING}").fetchone()[0]
        by_gateway = self._execute("SELECT gateway, sum(size) FROM frames WHERE written GROUP BY gateway")
        self._written_bytes: Counter[str] = Counter(dict(by_gateway))

    def record_filters(self, filters: list[str]) -> None:
        self.filters = filters
        self._execute("UPDATE session SET filters = ?", [json.dumps(filters)])
        self.commit()

    def keep_model(self, model: Model) -> None:
        self._execute("REPLACE INTO models VALUES (?, ?)", [model_key(model), model.published()])
        count, size = self._execute("SELECT count(*), sum(length(document)) FROM models").fetchone()
        if count > MAX_MODELS or size > MAX_MODEL_BYTES:  # a tenth goes, first those that no waiting frame needs
            order = f"key IN (SELECT model {_WAITING}), rowid"
            self._execute(
                f"DELETE FROM models WHERE rowid IN (SELECT rowid FROM models ORDER BY {order} LIMIT ?)",
                [count // 10 + 1],
            )

    def has_model(self, key: str) -> bool:
        return self._execute("SELECT 1 FROM models WHERE key = ?", [key]).fetchone() is not None

    def model(self, key: str) -> Model:
        (document,) = self._execute("SELECT document FROM models WHERE key = ?", [key]).fetchone()
        return Model.parse(document, f"The kept copy of {key}")

    def keep_frame(self, gateway: str, header: Header, fresh: list[Span], frame: bytes) -> None:
        rows = [(start - header.first, stop - header.first) for start, stop in fresh]
        place = (gateway, header.stream, header.first, header.first + header.count)
        count, size = sum(stop - start for start, stop in rows), len(frame) + ROW_BYTES
        self._execute(
            "INSERT INTO frames VALUES (NULL, false, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [model_key(header), *place, count, size, json.dumps(rows), frame],
        )
        self._waiting_bytes += size

    def earlier(self, kept: StoredFrame, header: Header) -> Iterator[tuple[str, bytes]]:
        """The frames that came before this one and have some of its indexes, each with its model."""
        end = header.first + header.count
        found = self._execute(
            "SELECT id FROM frames WHERE gateway = ? AND stream = ? AND stop > ? AND stop < ? AND start < ? AND id < ?"
            " ORDER BY stop LIMIT ?",
            [kept.gateway, header.stream, header.first, end + MAX_READINGS, end, kept.id, _MOST_COMPARED],
        )
        for number in found.fetchall():
            yield self._execute("SELECT model, frame FROM frames WHERE id = ?", number).fetchone()

    def next_model(self) -> str | None:
        """The model of the oldest frame that can be decoded, and has not been taken."""
        if self._interrupted and self.has_model(self._interrupted[1]):
            return self._interrupted[1]
        self._interrupted = None
        oldest = {}
        for key in self._waiting_models():
            query = f"SELECT min(id) {_WAITING} AND model = ? AND id > ?"
            if self.has_model(key) and (number := self._execute(query, [key, self._taken_until(key)]).fetchone()[0]):
                oldest[number] = key
        return oldest[min(oldest)] if oldest else None

    def take(self, key: str, readings: int) -> Batch:
        """The oldest frames of `next_model`, until they have that many readings. They wait until `finish_writing`.

        A batch that the last run began and did not finish comes first, just as it was.
        """
        (token, _, last), self._interrupted = self._interrupted or (secrets.token_hex(16), key, 0), None
        kept = []
        query = f"SELECT id, gateway, readings, fresh, frame {_WAITING} AND model = ? AND id > ? ORDER BY id"
        with closing(self._execute(query, [key, self._taken_until(key)])) as rows:
            for number, gateway, count, fresh, frame in rows:
                kept.append(StoredFrame(number, gateway, json.loads(fresh), frame))
                readings -= count
                if number >= last if last else readings <= 0:
                    break
        self._out.append(Batch(token, key, kept))
        return self._out[-1]

    def begin_batch(self, batch: Batch) -> None:
        self._execute("DELETE FROM batch")
        self._execute("INSERT INTO batch VALUES (?, ?, ?)", [batch.token, batch.model, batch.frames[-1].id])
        self.commit()

    def finish_writing(self, batch: Batch) -> None:
        self.database.executemany(
            "UPDATE frames SET written = true WHERE id = ?", [(each.id,) for each in batch.frames]
        )
        for each in batch.frames:
            self._waiting_bytes -= len(each.frame) + ROW_BYTES
            self._written_bytes[each.gateway] += len(each.frame) + ROW_BYTES
        self._execute("DELETE FROM batch")
        self._out.remove(batch)
        self._forget_written()
        self.finish_appending()

    def begin_appending(self, path: Path, length: int) -> None:
        """Notes how long a file is, so that a write that a crash cuts short can be undone."""
        self._execute("REPLACE INTO unfinished VALUES (?, ?)", [os.fsencode(path.absolute()), length])
        self.commit()

    def unfinished(self) -> list[tuple[Path, int]]:
        return [(Path(os.fsdecode(path)), length) for path, length in self._execute("SELECT * FROM unfinished")]

    def finish_appending(self, path: Path | None = None) -> None:
        """To that file, or else to all."""
        self._execute("DELETE FROM unfinished WHERE path = coalesce(?, path)", [path and os.fsencode(path.absolute())])
        self.commit()

    def waiting(self) -> dict[str, int]:
        """The readings not yet written, by model."""
        return dict(self._execute(f"SELECT model, sum(readings) {_WAITING} GROUP BY model"))

    def without_model(self, most: int) -> list[tuple[str, bytes]]:
        """For each model that is missing, the latest frame that needs it, with its gateway."""
        query = f"SELECT gateway, frame {_WAITING} AND model = ? ORDER BY id DESC LIMIT 1"
        missing = [key for key in self._waiting_models() if not self.has_model(key)]
        return [self._execute(query, [key]).fetchone() for key in missing[:most]]

    def make_room(self) -> int:
        """Drops the oldest frames while over MAX_BYTES, first those without a model. Counts the readings lost."""
        lost = 0
        if self._waiting_bytes > MAX_BYTES:
            for key in sorted(self._waiting_models(), key=self.has_model):
                query = f"SELECT id, readings, size {_WAITING} AND model = ? AND id > ? ORDER BY id LIMIT 1"
                at = [key, self._taken_until(key)]
                while self._waiting_bytes > MAX_BYTES and (oldest := self._execute(query, at).fetchone()):
                    self._execute("DELETE FROM frames WHERE id = ?", oldest[:1])
                    lost += oldest[1]
                    self._waiting_bytes -= oldest[2]
        return lost

    def _waiting_models(self) -> list[str]:
        """The one with the oldest frame first. It leaps from model to model, so a long backlog costs nothing."""
        found, key = [], ""
        query = f"SELECT id, model {_WAITING} AND model > ? ORDER BY model, id LIMIT 1"
        while row := self._execute(query, [key]).fetchone():
            found.append(row)
            key = row[1]
        return [key for _, key in sorted(found)]

    def _taken_until(self, key: str) -> int:
        """The id of the model's last frame that may be on its way to the output."""
        if self._interrupted and self._interrupted[1] == key:
            return self._interrupted[2]
        return max((batch.frames[-1].id for batch in self._out if batch.model == key), default=0)

    def _forget_written(self) -> None:
        """The gateways that have the most give way, so that a busy one does not push out a quiet one's frames."""
        excess = self._written_bytes.total() - MAX_WRITTEN_BYTES
        query = "SELECT id, size FROM frames WHERE written AND gateway = ? ORDER BY id LIMIT 1"
        for gateway, _ in self._written_bytes.most_common() if excess > 0 else ():
            while excess > 0 and (oldest := self._execute(query, [gateway]).fetchone()):
                self._execute("DELETE FROM frames WHERE id = ?", oldest[:1])
                excess -= oldest[1]
                self._written_bytes[gateway] -= oldest[1]
        self._written_bytes = +self._written_bytes
