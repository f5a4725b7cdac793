"""Notices readings that were lost at the local broker, before the gateway could acknowledge them."""

import logging
import time

from gateway.engine.deduplicator import PACKET_IDS
from gateway.live.pacing import COMMIT_EVERY
from gateway.mqtt.client import Connection
from gateway.store.state import StateFolder
from gateway.wire import topics
from gateway.wire.messages import REDELIVERED, Messages

log = logging.getLogger(__name__)

_BROKER_DROPS = topics.BROKER_DROPS.encode()
_OVERFLOW_LASTS = 60  # seconds after the last gap, by when the broker's count has caught up
_LOG_EVERY = 60  # seconds, unless the losses double sooner


class BrokerLoss:
    """Mosquitto gives each message a packet id before it drops it from a full queue, so a loss is a gap in the ids.

    A gap between two messages of one MQTT 5 connection is proof enough. Any other may have a harmless cause: a broker
    that went back to an older save, or two filters that match one message. It is called a loss only if Mosquitto's
    count of drops bears it out. That count proves nothing alone, since it is for all its clients together, and it
    starts again with the broker.
    """

    def __init__(self, state: StateFolder) -> None:
        self._notes, self._receipt = state.notes, state.receipt
        self._crashed, state.receipt.running = state.receipt.running, True
        self._first_qos0, self._qos0 = 0.0, 0  # on this connection: when the first came, and how many have
        self._period = 0.0  # between those of the connection before
        self._log_at = 0.0
        # On this connection.
        self._is_mosquitto = False  # it has sent its count; other brokers may choose ids as they like
        self._last_id = 0
        self._going_over = False  # messages come again whose gaps have been seen
        self._ahead_of_count = 0  # drops that are counted, and that the broker's own count has yet to show
        self._overflow_until, self._unexplained = 0.0, 0  # drops of this overflow that have left no gap

    def subscribed(self, connection: Connection) -> None:
        """Call once for each connection, when what was queued for it has begun to come."""
        notes, receipt = self._notes, self._receipt
        session = _session_of(connection)
        if notes.session == session and not connection.session_present:
            notes.losses.session_lost += 1
            log.warning(
                "The broker has forgotten the session, so readings sent while the gateway was away are lost. "
                "Turn on its persistence."
            )
        notes.session = session
        away, period = time.time() - receipt.heard_at, self._period
        if period and not self._qos0 and away > 2 * period:
            notes.losses.qos0_gap += 1
            log.warning(
                "Readings come at QoS 0, and the broker kept none in the %.0f seconds that the gateway was away. At "
                "the earlier rate, %.0f are lost. Publish at QoS 1, or set Mosquitto's queue_qos0_messages.",
                *(away, away / period),
            )
        elif self._crashed and 0 < period < COMMIT_EVERY:
            notes.losses.qos0_gap += 1
            log.warning("The crash has lost up to half a second of readings that came at QoS 0. Publish at QoS 1.")
        self._crashed, receipt.qos0_period = False, 0.0

    def connected(self, connection: Connection) -> None:
        self._qos0, self._period = 0, self._receipt.qos0_period
        self._is_mosquitto, self._last_id, self._going_over, self._ahead_of_count = False, 0, False, 0
        if not connection.session_present or self._notes.session != _session_of(connection):
            self._receipt.packet_id = self._receipt.ids_skipped = self._receipt.ids_dropped = 0

    def watch(self, messages: Messages, connection: Connection) -> None:
        """Looks at messages as they came, and takes the broker's own count out of them."""
        if ids := list(filter(None, messages.packet_ids)):
            self._follow_ids(messages, ids, connection.endpoint.mqtt5)
        for payload, packet_id in messages.extract(_BROKER_DROPS):
            if payload.isdigit() and len(payload) < 20:
                self._is_mosquitto = True
                (self._close_count if packet_id else self._follow_count)(int(payload), connection)
        self._count_drops()
        if count := messages.flags.count(0):  # neither retained nor QoS 1
            now = self._receipt.heard_at = time.time()
            self._first_qos0, self._qos0 = self._first_qos0 if self._qos0 else now, self._qos0 + count
            self._receipt.qos0_period = (now - self._first_qos0) / self._qos0

    def _follow_ids(self, messages: Messages, ids: list[int], mqtt5: bool) -> None:
        receipt = self._receipt
        if self._last_id and not self._going_over and (ids[-1] - self._last_id) % PACKET_IDS == len(ids):
            self._last_id = receipt.packet_id = ids[-1]
            return
        for flags, packet_id in zip(messages.flags, messages.packet_ids, strict=True):
            if not packet_id:
                continue
            newest = receipt.packet_id
            gap = (packet_id - newest - 1) % PACKET_IDS if newest else 0
            behind = self._going_over if self._last_id else gap > PACKET_IDS // 2
            if behind and flags & REDELIVERED:
                self._going_over = packet_id != newest
            else:
                if mqtt5 and self._last_id and not behind:
                    receipt.ids_dropped += gap
                else:
                    receipt.ids_skipped += gap
                self._going_over, receipt.packet_id = False, packet_id
            self._last_id = packet_id

    def _follow_count(self, count: int, connection: Connection) -> None:
        before, self._notes.broker_drops = self._notes.broker_drops, count
        if before is None or count == before:
            return
        if count < before:  # it starts at 0 with the broker, whose packet ids may have gone back too
            self._receipt.drops_reported = self._receipt.ids_skipped = before = 0
        self._receipt.drops_reported += count - before
        # A gap shows only with the next message, so one is asked for: a retained one, sent anew to each subscription.
        connection.subscribe(topics.BROKER_DROPS, 1)
        connection.subscribe(topics.BROKER_DROPS, 0)

    def _close_count(self, count: int, _: Connection) -> None:
        """The message that was asked for has come. Drops up to its count that left no gap were another client's."""
        self._count_drops()
        since = max((self._notes.broker_drops or 0) - count, 0)
        left = max(self._receipt.drops_reported - since, 0)
        self._receipt.drops_reported -= left
        # Unless they add up to a whole round of ids during an overflow. Several counts may each have a part of one.
        unexplained = self._unexplained + left if time.monotonic() < self._overflow_until else 0
        self._unexplained = unexplained % PACKET_IDS
        self._lose(unexplained - self._unexplained)

    def _count_drops(self) -> None:
        receipt, dropped = self._receipt, 0
        if self._is_mosquitto:
            dropped, receipt.ids_dropped = receipt.ids_dropped, 0
            self._ahead_of_count += dropped
        if shown := min(receipt.drops_reported, self._ahead_of_count + receipt.ids_skipped):
            borne_out = max(shown - self._ahead_of_count, 0)
            rounds = (receipt.drops_reported - shown) // PACKET_IDS * PACKET_IDS  # which a gap cannot show
            self._ahead_of_count -= shown - borne_out
            receipt.ids_skipped -= borne_out
            receipt.drops_reported -= shown + rounds
            dropped += borne_out + rounds
        if dropped:
            self._overflow_until = time.monotonic() + _OVERFLOW_LASTS
            self._lose(dropped)

    def _lose(self, dropped: int) -> None:
        if dropped:
            losses = self._notes.losses
            before, losses.broker_queue = losses.broker_queue, losses.broker_queue + dropped
            if time.monotonic() >= self._log_at or losses.broker_queue.bit_length() > before.bit_length():
                self._log_at = time.monotonic() + _LOG_EVERY
                log.warning(
                    "The broker dropped %d messages from the gateway's full queue, %d so far. Raise its "
                    "max_queued_messages.",
                    *(dropped, losses.broker_queue),
                )


def _session_of(connection: Connection) -> str:
    return f"{connection.session.client_id} at {connection.endpoint}"
