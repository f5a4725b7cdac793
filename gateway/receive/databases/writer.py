"""Writing to a database in the background, and trying again until it works. The receiver meanwhile keeps receiving."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

import polars as pl

from gateway.background import in_background
from gateway.errors import UserError
from gateway.model import Model
from gateway.receive.databases.base import Database, DatabaseWrite, NotWrittenError, Refusal
from gateway.receive.events import EventQueue, ReceivedEvent
from gateway.receive.inbox import Batch, Inbox

log = logging.getLogger(__name__)

# In seconds.
_FIRST_DELAY, _LONGEST_DELAY = 0.1, 10.0
_REMINDER = 600.0


@dataclass(slots=True)
class _Job:
    write: DatabaseWrite
    content: Batch | list[ReceivedEvent]
    count: int
    attempt: Future[list[Refusal]] | None = None


class DatabaseWriter:
    """One write at a time, alarms first. Only the caller's thread touches the inbox."""

    def __init__(self, database: Database, inbox: Inbox, events: EventQueue, warn: Callable[[str, str], None]) -> None:
        self._database, self._inbox, self._events, self._warn = database, inbox, events, warn
        self._decoded: deque[tuple[Batch, pl.DataFrame | None, Model]] = deque()
        self._job: _Job | None = None
        self.written: Counter[str] = Counter()  # "readings" and "alarm events"
        self.refused: Counter[str] = Counter()
        self.failing = False
        self._retry_at, self._delay, self._remind_at = 0.0, _FIRST_DELAY, 0.0
        try:
            database.check()
        except NotWrittenError as error:
            if error.mistake:
                raise UserError(
                    f"Cannot write to {database.name}: {error}. Check --out, the password and the user's rights."
                ) from None
            self._fail(error)

    @property
    def busy(self) -> bool:
        return bool(self._job or self._decoded)

    @property
    def full(self) -> bool:
        """One batch is decoded ahead of the one that is being written."""
        return bool(self._decoded)

    def add(self, batch: Batch, rows: pl.DataFrame | None, model: Model) -> None:
        """`rows` is None if the batch had nothing new."""
        self._decoded.append((batch, rows, model))
        self.step()

    def step(self) -> None:
        if (job := self._job) and job.attempt and job.attempt.done():
            attempt, job.attempt = job.attempt, None
            try:
                self._finish(job, attempt.result())
            except NotWrittenError as error:
                self._fail(error)
        job = self._job = self._job or self._next_job()
        if job and not job.attempt and time.monotonic() >= self._retry_at:
            job.attempt = in_background(job.write.send)

    def _next_job(self) -> _Job | None:
        if events := self._events.oldest("database"):
            return _Job(self._database.events(events), events, len(events))
        while self._decoded:
            batch, rows, model = self._decoded.popleft()
            if rows is not None:
                self._inbox.begin_batch(batch)
                return _Job(self._database.readings(rows, model, batch.token), batch, len(rows))
            self._inbox.finish_writing(batch)
        return None

    def _finish(self, job: _Job, refusals: list[Refusal]) -> None:
        job.write.note_done()
        if isinstance(job.content, Batch):
            what = "readings"
            self._inbox.finish_writing(job.content)
        else:
            what = "alarm events"
            self._events.mark_written("database", job.content)
            self._inbox.commit()
        for refusal in (each for each in refusals if each.count):
            self.refused[what] += refusal.count
            self._warn("refused", f"{self._database.name} will not take {refusal.count:,} {what}: {refusal.why}.")
        self.written[what] += job.count - sum(each.count for each in refusals)
        if self.failing:
            log.info("Writing to %s again.", self._database.name)
        self._job, self.failing, self._delay = None, False, _FIRST_DELAY

    def _fail(self, error: NotWrittenError) -> None:
        now = time.monotonic()
        if not self.failing or now >= self._remind_at:
            self._remind_at = now + _REMINDER
            text = f"Cannot write to {self._database.name}: {error}. Keeping what arrives, and trying again."
            self._warn("database", text)
        self.failing, self._retry_at = True, now + self._delay
        self._delay = min(1.5 * self._delay, _LONGEST_DELAY)
