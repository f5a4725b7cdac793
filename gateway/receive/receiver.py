"""The loop of `reconstruct --broker`: keep what arrives, acknowledge it, then write it out."""

import logging
import threading
import time
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from pathlib import Path

from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link, wait
from gateway.receive.arrivals import Arrivals
from gateway.receive.databases.address import database_at
from gateway.receive.databases.writer import DatabaseWriter
from gateway.receive.decoding import BatchDecoder
from gateway.receive.events import Destination, EventFile, EventQueue
from gateway.receive.files import PARQUET_EVERY, is_parquet, undo_unfinished
from gateway.receive.inbox import Inbox
from gateway.receive.optional import OptionalFilters
from gateway.receive.output import Output
from gateway.receive.republish import Republisher
from gateway.receive.rows import table_of_parts
from gateway.settings import Settings
from gateway.store.registry import Registry
from gateway.wire import topics
from gateway.wire.frames.codec import read_header
from gateway.wire.frames.frame import MAX_BYTES

log = logging.getLogger(__name__)

# In seconds.
_TICK = 0.1  # frames gather this long, so that many share a write
_GLANCE = 0.005  # between looks at a write to a database
_LAST_WRITES = 5.0  # after a stop; what is left then waits for the next start
_HELD_REMINDER = 600.0
_MODEL_GRACE = 5.0  # a model is often just behind its first frames
_LOOK_EVERY, _ASK_AGAIN = 0.5, 60.0  # for models that are missing

_WORTH_WRITING = 50_000  # readings; these do not wait for the pause to end
_BATCH_CELLS = 1_000_000
_REPUBLISH_CELLS = 50_000
_MOST_ASKED = 20  # models at a time


@dataclass(frozen=True)
class Wishes:
    out: Path | None = None  # None is standard output
    republish: bool = False
    gateway: str | None = None  # None is every one
    gateway_column: bool = False
    database: str | None = field(default=None, repr=False)  # a URL, in place of `out`
    password_file: Path | None = None  # the database's
    events: Path | None = None


class _StoppedError(Exception):
    """Waiting for the broker or the database was given up. The frames stay in the inbox."""


class Receiver:
    def __init__(self, settings: Settings, wishes: Wishes, inbox: Inbox, stop: threading.Event) -> None:
        self._wishes, self._inbox, self._stop = wishes, inbox, stop
        gateway = wishes.gateway and topics.escaped(wishes.gateway, settings.escape)
        outputs: dict[Destination, object] = {"file": wishes.events, "database": wishes.database}
        self._events = EventQueue(inbox.database, [name for name, given in outputs.items() if given])
        self._arrivals = Arrivals(inbox, self._events, Registry(settings.models), gateway, settings.model)
        self._decoder = BatchDecoder(inbox, self._arrivals)
        self._database: DatabaseWriter | None = None
        if wishes.database:
            database = database_at(wishes.database, wishes.password_file, inbox)
            self._database = DatabaseWriter(database, inbox, self._events, self._arrivals.warn)
        self._event_file = wishes.events and EventFile(wishes.events, self._events, inbox, wishes.gateway_column)

        # Models first, so that they arrive before the frames that need them.
        subjects = [topics.EVERY_MODEL, *([topics.EVERY_ALARM] if self._events.destinations else []), topics.SCORES]
        self._filters = [topics.prefix(gateway or "+") + each for each in subjects]
        session = Session(inbox.client_id, max_packet=MAX_BYTES + 2**16)
        self._link = Link(Endpoint.of(settings), session, self._filters)
        optional = [topics.prefix(gateway or "+") + topics.STATUS]
        self._optional, self._every_filter = OptionalFilters(optional), self._filters + optional
        self._link.stale_filters = [each for each in inbox.filters if each not in self._every_filter]
        self._returning = bool(inbox.filters)
        inbox.record_filters(self._link.stale_filters + self._every_filter)
        self._escape = settings.escape
        self._look_at, self._ask_at, self._asked_for = 0.0, 0.0, list[str]()

        out = wishes.out
        self._output = Output(out, inbox)
        self._republish = Republisher(self._link, self._attend_or_give_up) if wishes.republish else None
        self._pause = PARQUET_EVERY if out and is_parquet(out) else _TICK
        self._model = lru_cache(16)(inbox.model)
        self._written = 0
        self._ready = False
        self._remind_at, self._quiet_until, self._give_up_at = inf, 0.0, inf

    def run(self) -> list[str]:
        """Runs until stopped, and returns a report in sentences."""
        undo_unfinished(self._inbox)
        write_at, kept, database = 0.0, 0, self._database
        try:
            while not self._stop.is_set():
                self._attend(self._patience(write_at))
                self._output.finish_if_done()
                due = time.monotonic() >= write_at or self._arrivals.kept - kept >= _WORTH_WRITING
                if due and not (database and database.full):
                    kept = self._arrivals.kept
                    self._write_batch()
                    write_at = 0.0 if self._inbox.next_model() else time.monotonic() + self._pause
                self._ask_for_models()
                self._remind_of_held()
            self._attend(0)
            self._write_the_rest()
        except _StoppedError:
            pass
        finally:
            self._link.close()
            self._output.close()
        return self._report()

    def _patience(self, write_at: float) -> float:
        """How long to wait for the broker."""
        if self._database and self._database.busy:
            return _TICK if self._database.failing else _GLANCE
        return min(write_at - time.monotonic(), _TICK)

    def _write_the_rest(self) -> None:
        database, deadline = self._database, time.monotonic() + _LAST_WRITES
        while self._inbox.next_model() or (database and database.busy):
            if not (database and database.full):
                self._write_batch()
            if database:
                if time.monotonic() > deadline:
                    raise _StoppedError
                time.sleep(_GLANCE)
                database.step()
        self._output.finish()

    def _attend(self, timeout: float) -> None:
        """Serves the broker, and passes on what need not be decoded."""
        link = self._link
        wait([link], timeout)
        if messages := link.step():
            self._arrivals.keep(messages)
            self._remind_at = min(self._remind_at, max(time.monotonic() + _MODEL_GRACE, self._quiet_until))
        if link.connection:
            link.connection.acknowledge()
        if self._event_file:
            self._event_file.write_waiting()
        if self._database:
            self._database.step()
        self._optional.step(link.connection if link.ready else None)
        if link.connection and self._optional.settled and not self._ready:
            log.info("Listening to %s.", self._filters[-1])
            if self._returning and not link.connection.session_present:
                log.warning("The broker has lost this session, and what it held. Turn on its persistence.")
            self._returning = True
            if not link.stale_filters:
                self._inbox.record_filters(self._every_filter)
        self._ready = self._optional.settled

    def _ask_for_models(self) -> None:
        """By their exact topics, since AWS IoT and RabbitMQ give no retained message to a wildcard."""
        if (now := time.monotonic()) < self._look_at:
            return
        self._look_at, wanted = now + _LOOK_EVERY, []
        for gateway, frame in self._inbox.without_model(_MOST_ASKED):
            header = read_header(frame)
            usual = topics.model(header.model_name, header.model_version)
            for topic in (usual, topics.replaced_model(usual, header.model_hash)):
                wanted.append(topics.prefix(gateway) + topics.escaped(topic, self._escape))
        if wanted != self._asked_for or now >= self._ask_at:
            self._optional.fetch(wanted)
            self._asked_for, self._ask_at = wanted, now + _ASK_AGAIN

    def _attend_or_give_up(self) -> None:
        if self._stop.is_set():
            self._give_up_at = min(self._give_up_at, time.monotonic() + _LAST_WRITES)
            if time.monotonic() > self._give_up_at or not self._link.connection:
                raise _StoppedError
        self._attend(_TICK)

    def _write_batch(self) -> None:
        if not (key := self._inbox.next_model()):
            self._arrivals.recent.clear()  # what is left there lacks its model, or was dropped for room
            return
        model = self._model(key)
        batch = self._inbox.take(key, (_REPUBLISH_CELLS if self._republish else _BATCH_CELLS) // len(model.channels))
        parts = self._decoder.parts(batch, model)
        if self._database:
            self._database.add(batch, table_of_parts(parts, model, labelled=True)[0] if parts else None, model)
            return
        if not parts:
            self._output.finish()
            self._inbox.finish_writing(batch)
            return
        rows, gateways = table_of_parts(parts, model, self._wishes.gateway_column)
        if self._republish:
            self._republish(rows, gateways)
            self._inbox.finish_writing(batch)
        else:
            if not self._wishes.gateway_column:
                self._decoder.check_names(parts)
            self._output.start(rows, batch)
        self._written += len(rows)

    def _remind_of_held(self) -> None:
        if time.monotonic() >= self._remind_at:
            self._remind_at = inf
            for line in self._held():
                log.warning(line)
                self._quiet_until = time.monotonic() + _HELD_REMINDER

    def _held(self) -> list[str]:
        return [
            f"Holding {count:,} readings until the model {key} comes. Let this client read "
            f"{self._filters[0]}, or put the model's file under --models and start again."
            for key, count in self._inbox.waiting().items()
            if not self._inbox.has_model(key)
        ][:10]

    def _report(self) -> list[str]:
        arrivals = self._arrivals
        waiting = sum(count for key, count in self._inbox.waiting().items() if self._inbox.has_model(key))
        written = self._database.written["readings"] if self._database else self._written
        counts = {
            "Repeats dropped": arrivals.repeats,
            "Readings of other gateways or models passed over": arrivals.passed_over,
            "Messages rejected": arrivals.rejected,
            "Readings lost for lack of room": arrivals.dropped,
            "Alarm events lost for lack of room": arrivals.events_dropped,
            "Readings kept for the next start": waiting,
        }
        if self._event_file:
            counts[f"Alarm events written to {self._wishes.events}"] = self._event_file.written
        if self._database:
            counts["Alarm events written to the database"] = self._database.written["alarm events"]
            counts["Alarm events kept for the next start"] = self._events.waiting("database")
            counts |= {
                f"{what.capitalize()} that the database refused": n for what, n in self._database.refused.items()
            }
        counts |= {f"Readings missing from {gateway!r}": n for gateway, n in arrivals.sequences.missing().items()}
        lines = [f"{label}: {count:,}." for label, count in counts.items() if count]
        return [f"Reconstructed {written:,} readings.", *lines, *self._held()]
