"""The service loop: read, score, commit, acknowledge, send. One thread does all of it, in that order."""

import logging
import time
from collections.abc import Callable

from gateway.clock import wall_time
from gateway.engine.pipeline import Pipeline
from gateway.engine.runtime import Runtime
from gateway.live.announcer import Announcer
from gateway.live.fleet import Fleet
from gateway.live.health import Health
from gateway.live.intake import Intake
from gateway.live.maintenance import Maintenance
from gateway.live.pacing import COMMIT_EVERY, Pacer
from gateway.live.plan import Plan
from gateway.live.steward import Steward
from gateway.memory import give_back
from gateway.mqtt.client import Connection
from gateway.mqtt.link import Link, wait
from gateway.settings import Settings
from gateway.store.database import DiskError
from gateway.store.requests import Desk
from gateway.store.state import State
from gateway.web.stats import Stats
from gateway.wire.messages import Messages

log = logging.getLogger(__name__)

_DRAIN = 5.0  # seconds for sending what is left at a stop; Docker waits ten


class Service:
    def __init__(self, settings: Settings, plans: list[Plan], links: list[Link], state: State, stats: Stats) -> None:
        """`links` are the local broker's and, if there is one, the upstream's."""
        self._settings, self._links, self._local, self._state, self._stats = settings, links, links[0], state, stats
        self._fleet = fleet = Fleet(plans, settings, state)
        self._stewards = {plan.name: Steward(plan) for plan in plans}
        engines = {name: steward.first_engine(fleet.running(name)) for name, steward in self._stewards.items()}
        self._intake = Intake(self._local, state.notes, stats, settings.reorder)
        self._announcer = Announcer(links, settings, state, fleet, stats)
        self._health = Health(stats, self._intake, self._announcer.senders, state, fleet)
        self._maintenance = Maintenance(Desk(settings.state), fleet, self._announcer, stats)
        self._pacer = Pacer(self._local.endpoint.mqtt5)
        self._paced: Connection | None = None
        self._ticked = self._commit_at = time.monotonic()
        self._flush_at: float | None = None
        self._promoted: dict[str, Runtime] = {}  # by the model's name, until they are taken up
        self._disk_error: str | None = None
        self._stopping = False
        self._flowing = False  # the last turn had messages, so this one most likely has too
        self._ignored: Connection | None = None  # some of its messages were not taken, so none may be acknowledged

        self._save(flush=True)  # the last run's work, under its own models
        self._intake.count(Messages(), fleet.start(engines, wall_time()), time.monotonic())
        self._commit(time.monotonic(), flush=True)
        if self._disk_error:
            raise DiskError(self._disk_error)

    def run(self, should_stop: Callable[[], bool]) -> None:
        while not should_stop():
            self._turn()
        self._stop()

    def _turn(self) -> None:
        began = time.monotonic()
        if not self._flowing:
            wait(self._links, min(self._commit_at, self._flush_at or self._commit_at) - began)
        waited, was_ready = time.monotonic() - began, self._local.ready
        messages = self._intake.step()
        for link in self._links[1:]:
            link.step()
        now = time.monotonic()
        connection = self._local.connection
        if connection is not self._paced:
            self._paced, self._pacer = connection, Pacer(self._local.endpoint.mqtt5)
        if was_ready and connection and connection.responsive(now) and not self._disk_error:
            self._fleet.listen(min(now - self._ticked, 2 * COMMIT_EVERY))  # a pause of ours is nobody's silence
        self._ticked = now
        if messages:
            self._take(messages, now)

        unacknowledged = len(connection.unacknowledged) if connection else 0
        if messages:
            self._pacer.arrived(len(messages), unacknowledged, now, waited)
        flush = self._flush_at is not None and now >= self._flush_at
        if timed := now >= self._commit_at:
            self._pacer.timed_out(unacknowledged, now)
        urgent = self._fleet.has_events or self._pacer.window_full(unacknowledged) or was_ready != self._local.ready
        if timed or flush or urgent:
            self._look_around(now)
            self._commit(now, flush)
        self._send(now)
        self._flowing = bool(messages)
        if messages and not (connection and connection.more):
            time.sleep(self._pacer.pause(time.monotonic()))

    def _take(self, messages: Messages, now: float) -> None:
        connection = self._local.connection
        if self._disk_error or self._stopping:
            # Left unacknowledged, so the broker keeps them.
            if self._disk_error:
                self._state.notes.losses.disk_full += messages.packet_ids.count(0)
            if connection:
                self._ignored, connection.unacknowledged = connection, []
            return
        self._intake.count(messages, self._fleet.take(messages, wall_time()), now)
        if self._flush_at is None:
            self._flush_at = now + self._settings.flush

    def _look_around(self, now: float) -> None:
        """For an operator's requests, and for changes in the registry."""
        if not self._stopping:
            self._maintenance.take_requests(now, wall_time())
            for name, steward in self._stewards.items():
                if engine := steward.poll(self._fleet.stages[name], now):
                    self._promoted[name] = engine

    def _commit(self, now: float, flush: bool, snapshot: bool = False) -> None:
        fleet, connection = self._fleet, self._local.connection
        snapshot = snapshot or self._state.snapshot_due or fleet.altered or bool(self._promoted)
        # Frames and checkpoints take milliseconds, so an alarm goes first, unless a full commit is long overdue.
        hurry = fleet.has_events and not (flush or snapshot) and now < self._commit_at + COMMIT_EVERY
        if not hurry:
            self._commit_at = now + COMMIT_EVERY
        try:
            self._save(flush or snapshot, hurry)
            if hurry:
                self._send(now)
                fleet.frame(everything=False)
            if connection and connection is not self._ignored:
                connection.acknowledge()
            if self._promoted:
                while self._promoted:
                    self._intake.count(Messages(), fleet.adopt(*self._promoted.popitem(), wall_time()), now)
                self._save(flush=True)
            self._announcer.committed()
            if snapshot:
                self._send(now)  # an alarm must not wait for the snapshot
                fleet.snapshot()
                give_back()  # or the heap would stay as large as the worst burst made it
        except DiskError as error:
            self._disk_error = str(error)
        else:
            self._disk_error = None
            self._maintenance.committed()
            if connection and connection is self._ignored and not self._stopping:
                connection.abandon("reconnecting for the readings that came while the disk was full")
        self._stats.models = [steward.status(fleet.stages[name]) for name, steward in self._stewards.items()]
        self._health.update(now, self._disk_error)
        self._announcer.update_status(now)

    def _save(self, flush: bool, hurry: bool = False) -> None:
        """Commits the readings since the last time together with the alarms and frames that they led to."""
        settled = self._fleet.settle(wall_time())
        if not hurry:
            self._fleet.frame(everything=flush)
        for change in (change for each in settled.values() for change in each.changes):
            self._announcer.queue(change.event)
        for name, steward in self._stewards.items():
            if isinstance(stage := self._fleet.stages.get(name), Pipeline):
                self._stats.count_scored(stage.engine.model, scored := settled[stage].scored)
                if scored:
                    steward.observe(stage, scored)
        self._announcer.end_shelves(wall_time())
        if not self._fleet.unframed:
            self._flush_at = None
        elif self._flush_at is None:
            self._flush_at = time.monotonic() + self._settings.flush
        self._state.commit(hurry)

    def _send(self, now: float) -> None:
        for sender in self._announcer.senders:
            sender.step(now)

    def _stop(self) -> None:
        self._stopping = True
        self._commit(time.monotonic(), flush=True, snapshot=True)
        self._announcer.say_goodbye()
        deadline = time.monotonic() + _DRAIN
        while not all(sender.idle for sender in self._announcer.senders) and time.monotonic() < deadline:
            self._commit_at = min(self._commit_at, time.monotonic() + 0.02)
            self._turn()
        self._commit(time.monotonic(), flush=True)
        for sender in self._announcer.senders:
            if sender.retained_all:  # otherwise the will must say that the gateway is offline
                sender.link.close()
        if left := self._state.outbox.rows.total():
            log.info("%d messages wait in the outbox for the next start.", left)
