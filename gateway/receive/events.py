"""Alarm events at the receiving end: checked, kept once each until they are written, and added to a file."""

import hashlib
import os
import sqlite3
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError
from pydantic_core import from_json, to_json

from gateway.errors import BadMessageError, UserError, explain
from gateway.receive.inbox import Inbox
from gateway.store.files import sync
from gateway.tables.write import is_stream

# Past either of the first two, the oldest go.
MAX_EVENTS = 100_000  # those that have been written count too, since they tell repeats
MAX_WAITING_BYTES = 2**27
MAX_EVENT_BYTES = 2**18
_AT_ONCE = 500

Destination = Literal["file", "database"]
_Word = Annotated[str, Field(min_length=1, max_length=64)]


class EventFields(BaseModel):
    """Those that a database has columns for. A newer gateway may send other kinds, and more fields."""

    id: _Word
    state: _Word
    device: Annotated[str, Field(max_length=256)]
    time: Annotated[AwareDatetime, AfterValidator(lambda time: time.astimezone(UTC))]
    kind: _Word
    severity: _Word
    model: str | None = None
    message: str = ""


@dataclass(frozen=True, slots=True)
class ReceivedEvent:
    gateway: str
    fields: EventFields
    payload: bytes  # the whole event, as JSON on one line
    number: int = 0  # in the queue


def read_event(gateway: str, payload: bytes) -> ReceivedEvent:
    if len(payload) > MAX_EVENT_BYTES:
        raise BadMessageError("bad_event", f"an alarm event may have {MAX_EVENT_BYTES:,} bytes at most")
    try:
        fields = EventFields.model_validate_json(payload)
    except (ValidationError, OverflowError) as error:
        problem = explain(error) if isinstance(error, ValidationError) else "its time is out of range"
        raise BadMessageError("bad_event", f"it is no alarm event ({problem})") from None
    return ReceivedEvent(gateway, fields, to_json(from_json(payload), inf_nan_mode="null"))


class EventQueue:
    """Each destination takes events at its own pace, so a database that is down does not hold up the file."""

    def __init__(self, database: sqlite3.Connection, destinations: list[Destination]) -> None:
        self._database, self.destinations = database, destinations

    def keep(self, event: ReceivedEvent) -> None:
        """An event is a repeat only if all of it is the same: two plants can give two alarms one id."""
        digest = hashlib.sha256(event.gateway.encode() + b"/" + event.payload).digest()[:16]
        self._database.execute(
            "INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?)",
            [digest, event.gateway, "file" in self.destinations, "database" in self.destinations, event.payload],
        )

    def make_room(self) -> int:
        """Returns how many of the events that it drops had not been written."""
        execute, lost = self._database.execute, 0
        count, size = execute("SELECT count(*), total(length(payload)) FROM events").fetchone()
        while count > MAX_EVENTS or size > MAX_WAITING_BYTES:
            number, length = execute("SELECT id, length(payload) FROM events ORDER BY id LIMIT 1").fetchone()
            execute("DELETE FROM events WHERE id = ?", [number])
            count, size, lost = count - 1, size - (length or 0), lost + bool(length)
        return lost

    def waiting(self, destination: Destination) -> int:
        return int(self._database.execute(f"SELECT count(*) FROM events WHERE for_{destination}").fetchone()[0])

    def oldest(self, destination: Destination) -> list[ReceivedEvent]:
        query = f"SELECT id, gateway, payload FROM events WHERE for_{destination} ORDER BY id LIMIT {_AT_ONCE}"
        return [
            ReceivedEvent(gateway, EventFields.model_validate_json(payload), payload, number)
            for number, gateway, payload in self._database.execute(query)
        ]

    def mark_written(self, destination: Destination, events: list[ReceivedEvent]) -> None:
        for change in (f"for_{destination} = false WHERE", "payload = NULL WHERE NOT (for_file OR for_database) AND"):
            self._database.executemany(f"UPDATE events SET {change} id = ?", [(each.number,) for each in events])


class EventFile:
    """JSON Lines. As with rows, a write that a crash cuts short is undone at the next start."""

    def __init__(self, path: Path, queue: EventQueue, inbox: Inbox, gateway_field: bool) -> None:
        self._path, self._queue, self._inbox, self._gateway_field = path, queue, inbox, gateway_field
        self.written = 0
        self._pipe = path.open("wb", buffering=0) if is_stream(path) else None
        if not self._pipe:
            path.open("ab").close()  # a wrong path must show now, and not at the first alarm

    def write_waiting(self) -> None:
        while events := self._queue.oldest("file"):
            try:
                self._append(b"".join(self._line(event) + b"\n" for event in events))
            except OSError as error:
                raise UserError(
                    f"Cannot write to {self._path}: {error.strerror}. Check its permissions and the free space, then "
                    "start again; nothing is lost."
                ) from None
            self._queue.mark_written("file", events)
            self._inbox.finish_appending(self._path)
            self.written += len(events)

    def _line(self, event: ReceivedEvent) -> bytes:
        return to_json(from_json(event.payload) | {"gateway": event.gateway}) if self._gateway_field else event.payload

    def _append(self, lines: bytes) -> None:
        if self._pipe:
            self._pipe.write(lines)
            return
        with self._path.open("a+b") as file:
            self._inbox.begin_appending(self._path, length := file.tell())
            ended = not length or os.pread(file.fileno(), 1, length - 1) == b"\n"
            file.write(lines if ended else b"\n" + lines)
        sync(self._path, self._path.resolve().parent)
