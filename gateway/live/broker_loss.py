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


class BrokerLoss:
    """Mosquitto counts the messages that it drops from full queues, but for all its clients together. It also gives
    each one a packet id before it drops it. So those of ours show as a gap in the ids, and only what both the gap and
    the count bear out is called a loss.
    """

    def __init__(self, state: StateFolder) -> None:
        self._notes, self._receipt = state.notes, state.receipt
        self._crashed, state.receipt.running = state.receipt.running, True
        self._first_qos0, self._qos0 = 0.0, 0  # on this connection: when the first came, and how many have
        self._period = 0.0  # between those of the connection before

    def subscribed(self, connection: Connection) -> None:
        """Call once for each connection, when what was queued for it has begun to come."""
        notes, receipt = self._notes, self._receipt
        session = f"{connection.session.client_id} at {connection.endpoint}"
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
        if not connection.session_present:
            self._receipt.packet_id = 0

    def watch(self, messages: Messages, connection: Connection) -> None:
        """Looks at messages as they came, and takes the broker's own count out of them."""
        if ids := list(filter(None, messages.packet_ids)):
            self._follow_ids(messages, ids)
        for payload, packet_id in messages.extract(_BROKER_DROPS):
            if payload.isdigit() and len(payload) < 20:
                (self._close_count if packet_id else self._follow_count)(int(payload), connection)
        self._count_drops()
        if count := messages.flags.count(0):  # neither retained nor QoS 1
            now = self._receipt.heard_at = time.time()
            self._first_qos0, self._qos0 = self._first_qos0 if self._qos0 else now, self._qos0 + count
            self._receipt.qos0_period = (now - self._first_qos0) / self._qos0

    def _follow_ids(self, messages: Messages, ids: list[int]) -> None:
        last, self._receipt.packet_id = self._receipt.packet_id, ids[-1]
        if (ids[-1] - last) % PACKET_IDS == len(ids):
            return
        for flags, packet_id in zip(messages.flags, messages.packet_ids, strict=True):
            if packet_id and last and not flags & REDELIVERED:
                self._receipt.ids_skipped += (packet_id - last - 1) % PACKET_IDS
            last = packet_id or last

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
        self._receipt.drops_reported = min(self._receipt.drops_reported, since)

    def _count_drops(self) -> None:
        receipt = self._receipt
        if dropped := min(receipt.drops_reported, receipt.ids_skipped):
            receipt.ids_skipped -= dropped
            # A gap cannot show how often the ids went round.
            dropped += (receipt.drops_reported - dropped) // PACKET_IDS * PACKET_IDS
            receipt.drops_reported -= dropped
            self._notes.losses.broker_queue += dropped
            log.warning(
                "The broker dropped %d messages from the gateway's full queue. Raise its max_queued_messages.", dropped
            )
