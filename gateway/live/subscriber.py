"""The input side of the local broker: takes messages, acknowledges them, and notices loss at the broker."""

import logging
import time

from gateway.live.pacing import Pacer
from gateway.live.reorder import ReorderBuffer
from gateway.mqtt.client import Connection
from gateway.mqtt.link import Link
from gateway.store.state import Notes
from gateway.web.stats import Stats
from gateway.wire import topics
from gateway.wire.messages import Messages
from gateway.wire.payloads.decoder import Rejection

log = logging.getLogger(__name__)

_LOG_EVERY = 60  # seconds, for each reason
_BROKER_DROPS = topics.BROKER_DROPS.encode()


class Subscriber:
    def __init__(self, link: Link, notes: Notes, stats: Stats, reorder: float) -> None:
        self._link, self._filters, self._notes, self._stats = link, link.filters, notes, stats
        self.topics = " and ".join(link.filters)
        self._logged: dict[str, float] = {}
        self._connection: Connection | None = None
        self._subscribed = False  # on that connection
        self._pacer = Pacer(link.endpoint.mqtt5)
        self._reorder = ReorderBuffer(reorder) if reorder else None
        self.last_rejection = ""
        link.optional_filter = topics.BROKER_DROPS
        link.stale_filters = [each for each in notes.filters if each not in link.filters]
        notes.filters = [*link.stale_filters, *link.filters]

    def step(self, waited: float) -> Messages:
        """What has arrived, after `waited` seconds in which the socket had nothing."""
        messages, connection, now = self._link.step(), self._link.connection, time.monotonic()
        if connection is not self._connection:
            self._connection, self._subscribed, self._pacer = connection, False, Pacer(self._link.endpoint.mqtt5)
        if connection and self._link.ready and not self._subscribed:
            self._subscribed = True
            self._check_session(connection)
        if not self._link.stale_filters and len(self._notes.filters) > len(self._filters):
            self._notes.filters = list(self._filters)
        for count in messages.extract(_BROKER_DROPS):
            if count.isdigit() and len(count) < 20:
                self._check_drops(int(count))
        if self._reorder:
            messages = self._reorder.step(connection, messages, now)
        if messages:
            self._pacer.arrived(len(messages), self._unacknowledged, now, waited)
        return messages

    def listening(self, now: float) -> bool:
        """Whether a device that sent something would be heard."""
        return self._subscribed and self._connection is not None and self._connection.responsive(now)

    @property
    def awaited(self) -> bool:
        """Whether the broker will send no more until some messages are acknowledged."""
        return self._pacer.window_full(self._unacknowledged)

    def acknowledge(self, now: float) -> None:
        """Tells the broker that it may forget every message so far."""
        if self._connection:
            self._pacer.timed_out(self._unacknowledged, now)
            self._connection.acknowledge()

    def pass_over(self) -> None:
        """Leaves the messages so far with the broker, which sends them again after a reconnect."""
        if self._connection:
            self._connection.unacknowledged = []

    def reconnect(self, why: str) -> None:
        if self._connection:
            self._connection.abandon(why)

    def gather(self) -> None:
        """Pauses while the next batch forms, unless it is there already."""
        if not (self._connection and self._connection.more):
            time.sleep(self._pacer.pause(time.monotonic()))

    def count(self, messages: Messages, rejections: list[Rejection], now: float) -> None:
        stats = self._stats
        stats.messages += len(messages)
        stats.payload_bytes += sum(map(len, messages.payloads))
        for rejection in rejections:
            reason = rejection.reason
            stats.rejected[reason] += 1
            if now - self._logged.get(reason, -_LOG_EVERY) >= _LOG_EVERY:
                self._logged[reason] = now
                self.last_rejection = f"{rejection.topic.decode(errors='replace')[:200]!r}: {rejection.detail}"
                log.warning(
                    "Rejected a message on %s (%s: %d so far).", self.last_rejection, reason, stats.rejected[reason]
                )

    @property
    def _unacknowledged(self) -> int:
        return len(self._connection.unacknowledged) if self._connection else 0

    def _check_session(self, connection: Connection) -> None:
        session = f"{connection.session.client_id} at {connection.endpoint}"
        if self._notes.session == session and not connection.session_present:
            self._notes.losses.session_lost += 1
            log.warning(
                "The broker has forgotten the session, so readings sent while the gateway was away are lost. "
                "Turn on its persistence."
            )
        self._notes.session = session

    def _check_drops(self, count: int) -> None:
        before, self._notes.broker_drops = self._notes.broker_drops, count
        if before is None:
            return
        dropped = count - before if count >= before else count  # it starts at 0 with the broker
        if dropped:
            self._notes.losses.broker_queue += dropped
            log.warning(
                "The broker dropped %d messages from a full queue, and they may be readings. "
                "Raise its max_queued_messages.",
                dropped,
            )
