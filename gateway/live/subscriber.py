"""The input side of the local broker: takes messages, counts bad ones, and acknowledges them."""

import logging
import time

from gateway.live.broker_loss import BrokerLoss
from gateway.live.pacing import Pacer
from gateway.live.reorder import ReorderBuffer
from gateway.mqtt.client import Connection
from gateway.mqtt.link import Link
from gateway.store.state import StateFolder
from gateway.web.stats import Stats
from gateway.wire import topics
from gateway.wire.messages import QUEUED, Messages
from gateway.wire.payloads.decoder import Rejection
from gateway.wire.payloads.parts import IGNORED

log = logging.getLogger(__name__)

_DRAINED_AFTER = 1.0  # seconds with everything acknowledged, and nothing new
_LOG_EVERY = 60  # seconds, for each reason


class Subscriber:
    def __init__(self, link: Link, state: StateFolder, stats: Stats, reorder: float) -> None:
        notes, self._loss = state.notes, BrokerLoss(state)
        self._link, self._filters, self._notes, self._stats = link, link.filters, notes, stats
        self.topics = " and ".join(link.filters) or "the topics of the earlier --id"
        self._logged: dict[str, float] = {}
        self._connection: Connection | None = None
        self._subscribed = False  # on that connection
        self._busy_at = time.monotonic()
        self._passed_over = False  # any message, on that connection
        self._last_ping: int | None = None  # the number of the one that asks whether the queue is empty
        self.caught_up = False  # with what the broker had queued for it
        self._pacer = Pacer(link.endpoint.mqtt5)
        self._reorder = ReorderBuffer(reorder)
        self.last_rejection = ""
        link.optional_filter = topics.BROKER_DROPS
        link.stale_filters = [each for each in notes.filters if each not in link.filters]
        notes.filters = [*link.stale_filters, *link.filters]

    def step(self, waited: float) -> Messages:
        """What has arrived, after `waited` seconds in which the socket had nothing."""
        messages, connection, now = self._link.step(), self._link.connection, time.monotonic()
        if connection is not self._connection:
            self._connection, self._pacer = connection, Pacer(self._link.endpoint.mqtt5)
            self._subscribed = self.caught_up = self._passed_over = False
            if connection:
                self._loss.connected(connection)
        if connection:
            self._loss.watch(messages, connection)
            if not self.caught_up:
                self._catch_up(messages, connection)
        messages = self._reorder.step(connection, messages, now)
        if messages or self._unacknowledged or self._passed_over or not self._subscribed:
            self._busy_at, self._last_ping = now, None
        elif connection and not self._filters and self._last_ping is None and now - self._busy_at > _DRAINED_AFTER:
            connection.ping()
            self._last_ping = connection.pings_sent
        if messages:
            self._pacer.arrived(len(messages), self._unacknowledged, now, waited)
        return messages

    def listening(self, now: float) -> bool:
        """Whether a device that sent something would be heard."""
        return self._subscribed and self._connection is not None and self._connection.responsive(now)

    @property
    def drained(self) -> bool:
        """Whether a session without filters is empty. Silence could be a slow broker's, so it must answer a ping."""
        return bool(self._connection and self._last_ping and self._connection.pings_answered >= self._last_ping)

    @property
    def awaited(self) -> bool:
        """Whether the broker will send no more until some messages are acknowledged."""
        return self._pacer.window_full(self._unacknowledged)

    @property
    def behind(self) -> bool:
        """Whether messages wait for the gateway, in the socket or at the broker."""
        return self.awaited or bool(self._connection and self._connection.more)

    def acknowledge(self, now: float) -> None:
        """Tells the broker that it may forget every message so far."""
        if self._connection:
            self._pacer.timed_out(self._unacknowledged, now)
            self._connection.acknowledge()

    def pass_over(self) -> None:
        """Leaves the messages so far with the broker, which sends them again after a reconnect."""
        if self._connection:
            self._connection.unacknowledged, self._passed_over = [], True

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
            if reason in IGNORED:
                stats.ignored[reason] += 1
                continue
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

    def _catch_up(self, messages: Messages, connection: Connection) -> None:
        """A broker sends what it has queued ahead of its answers to SUBSCRIBE and UNSUBSCRIBE, as far as it may."""
        if connection.session_present:
            messages.flags[:] = [flags | QUEUED for flags in messages.flags]
        if not self._link.ready or self._link.stale_filters:
            return
        if not self._subscribed:
            self._subscribed = True
            self._loss.subscribed(connection)
        if self._filters:  # otherwise this is an earlier --id's session, and another may still hold the old topics
            self._notes.filters, self.caught_up = list(self._filters), not self.behind
