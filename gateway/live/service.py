"""The service loop: read, score, commit, acknowledge, send. One thread does all of it, in that order."""

import logging
import time
from collections.abc import Callable

from gateway.engine.engine import Engine
from gateway.live.announcer import Announcer
from gateway.live.health import Health
from gateway.live.intake import Intake
from gateway.live.pacing import COMMIT_EVERY, Pacer
from gateway.live.recovery import encoder_for, recover, take_snapshot
from gateway.model import Model
from gateway.mqtt.client import Connection
from gateway.mqtt.link import Link, wait
from gateway.records import JoinRule
from gateway.settings import Settings
from gateway.store.database import DiskError
from gateway.store.outbox import Lane
from gateway.store.state import State
from gateway.web.stats import Stats
from gateway.wire import topics
from gateway.wire.messages import Messages
from gateway.wire.payloads.decoder import Decoder

log = logging.getLogger(__name__)

_DRAIN = 5.0  # seconds for sending what is left at a stop; Docker waits ten
_CRAMPED_JOURNAL = 1 << 20  # bytes; on a nearly full disk the journal is kept this short


class Service:
    def __init__(
        self,
        settings: Settings,
        model: Model,
        pattern: topics.TopicPattern,
        links: list[Link],
        state: State,
        stats: Stats,
    ) -> None:
        """`links` are the local broker's and, if there is one, the upstream's."""
        self._settings, self._links, self._local, self._state, self._stats = settings, links, links[0], state, stats
        self._pipeline = recover(state, model, settings)
        self._decoder = Decoder(settings, model.channels, self._pipeline.roster, self._pipeline.births)
        self._intake = Intake(self._local, [pattern.filter], state.notes, stats)
        self._announcer = Announcer(links, settings, state, self._pipeline, stats)
        self._health = Health(stats, pattern, self._intake, self._announcer.senders, state, self._pipeline)
        self._pacer = Pacer(self._local.endpoint.mqtt5)
        self._paced: Connection | None = None
        self._ticked = self._commit_at = time.monotonic()
        self._flush_at: float | None = None
        self._disk_error: str | None = None
        self._stopping = False
        self._ignored: Connection | None = None  # some of its messages were not taken, so none may be acknowledged
        self._adopt(model)

    def run(self, should_stop: Callable[[], bool]) -> None:
        while not should_stop():
            self._turn()
        self._stop()

    def _adopt(self, model: Model) -> None:
        """Finishes the last run's work under its model, then changes to this run's."""
        pipeline, detection = self._pipeline, self._settings.detection
        pipeline.join.rule = self._settings.join or JoinRule()
        if pipeline.engine.model.channels != model.channels:
            pipeline.end_rounds(everything=True)
        for each in (pipeline.engine.model, model):
            if each is model or pipeline.scored > pipeline.framed:
                self._state.models[topics.model(each.name, each.version)] = each.published()
        self._save(flush=True)
        if (pipeline.engine.model.ref, pipeline.engine.model.hash, pipeline.engine.settings) != (
            model.ref,
            model.hash,
            detection,
        ):
            log.info("The model or the detection settings have changed since the last run.")
            pipeline.switch(Engine(model, detection), encoder_for(model, self._settings), _wall())
            # Not journalled, since the old model cannot replay them. After a crash here they are sent again.
            for change in pipeline.changes:
                self._announcer.queue(change.event)
            pipeline.changes = []
            self._state.commit()
            take_snapshot(self._state, pipeline)
        self._announcer.committed()
        self._health.update(time.monotonic(), None)

    def _turn(self) -> None:
        wait(self._links, min(self._commit_at, self._flush_at or self._commit_at) - time.monotonic())
        was_ready = self._local.ready
        messages = self._intake.step()
        for link in self._links[1:]:
            link.step()
        now = time.monotonic()
        connection = self._local.connection
        if connection is not self._paced:
            self._paced, self._pacer = connection, Pacer(self._local.endpoint.mqtt5)
        if was_ready and not self._disk_error:
            self._pipeline.clock += min(now - self._ticked, 2 * COMMIT_EVERY)  # a pause of ours is nobody's silence
        self._ticked = now
        if messages:
            self._take(messages, now)

        unacknowledged = len(connection.unacknowledged) if connection else 0
        flush = self._flush_at is not None and now >= self._flush_at
        if timed := now >= self._commit_at:
            self._pacer.timed_out(unacknowledged, now)
        urgent = self._pipeline.changes or self._pacer.window_full(unacknowledged) or was_ready != self._local.ready
        if timed or flush or urgent:
            self._commit(now, flush)
        for sender in self._announcer.senders:
            sender.step(now)
        if messages and not (connection and connection.more):
            time.sleep(self._pacer.linger)

    def _take(self, messages: Messages, now: float) -> None:
        connection = self._local.connection
        if self._disk_error or self._stopping:
            # Left unacknowledged, so the broker keeps them.
            if self._disk_error:
                self._state.notes.losses.disk_full += messages.packet_ids.count(0)
            if connection:
                self._ignored, connection.unacknowledged = connection, []
            return
        decoded = self._decoder.decode(messages, _wall())
        self._pipeline.take(decoded)
        self._intake.count(messages, decoded.rejections, now)
        self._pacer.arrived(len(messages), len(connection.unacknowledged) if connection else 0, now)
        if self._flush_at is None and len(decoded.readings):
            self._flush_at = now + self._settings.flush

    def _commit(self, now: float, flush: bool, snapshot: bool = False) -> None:
        journal, connection = self._state.journal, self._local.connection
        self._commit_at = now + COMMIT_EVERY
        snapshot = snapshot or journal.snapshot_due or (self._state.cramped and journal.bytes > _CRAMPED_JOURNAL)
        try:
            self._save(flush or snapshot)
            if connection and connection is not self._ignored:
                connection.acknowledge()
            if snapshot:
                for sender in self._announcer.senders:
                    sender.step(now)  # an alarm must not wait for the snapshot
                take_snapshot(self._state, self._pipeline)
        except DiskError as error:
            self._disk_error = str(error)
        else:
            self._disk_error = None
            self._announcer.committed()
            if connection and connection is self._ignored and not self._stopping:
                connection.abandon("reconnecting for the readings that came while the disk was full")
        self._health.update(now, self._disk_error)
        self._announcer.update_status(now)

    def _save(self, flush: bool) -> None:
        """Commits the readings since the last time together with the alarms and frames that they led to."""
        pipeline, state = self._pipeline, self._state
        pipeline.end_rounds()
        settled = pipeline.settle(_wall())
        if settled.entry:
            state.journal.add(settled.entry)
        for change in settled.changes:
            self._announcer.queue(change.event)
        for frame in pipeline.frames(everything=flush):
            state.outbox.add(Lane.FRAMES, topics.SCORES, frame.payload, frame.readings)
        state.notes.framed = pipeline.framed
        if pipeline.framed == pipeline.scored:
            self._flush_at = None
        elif self._flush_at is None:
            self._flush_at = time.monotonic() + self._settings.flush
        self._health.count_scored(settled.scored)
        state.commit()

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


def _wall() -> int:
    return time.time_ns() // 1000
