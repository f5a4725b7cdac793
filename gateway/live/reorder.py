"""Holds the first messages after a break until the broker has sent its older ones again.

MQTT has a broker send unacknowledged messages again before any others. NATS sends them when a timer runs out,
behind newer ones, and detection depends on the order of a device's readings. A break is a reconnect, or a
silence: that is all a client sees when another node dies with its messages on their way.
"""

from math import inf

from gateway.mqtt.client import Connection
from gateway.wire.messages import UNORDERED, Messages

_MOST = 100_000  # messages; the broker's window does not limit those at QoS 0
_SILENCE = 2.0  # seconds; NATS takes longer than this to replace a dead leader


class ReorderBuffer:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._connection: Connection | None = None
        self._holding = False
        self._since: float | None = None  # the first arrival: a cluster may be silent for long while it elects
        self._passed_at = inf  # when messages were last passed on
        self._held = Messages()
        self._held_ids: dict[int, None] = {}  # in order of arrival

    def step(self, connection: Connection | None, messages: Messages, now: float) -> Messages:
        """The messages to take now. Those that are held cannot be acknowledged meanwhile."""
        if connection is not self._connection:
            # The broker will send the unacknowledged messages again, so only those at QoS 0 must be kept.
            kept = Messages()
            for topic, payload, flags, packet_id in self._held.rows():
                if not packet_id:
                    kept.append(topic, payload, flags)
            self._connection, self._held, self._held_ids, self._since = connection, kept, {}, None
            resumed = connection is None or connection.session_present
            self._holding = self._seconds > 0 and (resumed or bool(kept))
            self._passed_at = inf
        if not self._holding:
            if messages:
                self._passed_at = now
            elif self._seconds and now - self._passed_at > _SILENCE and connection and not connection.unacknowledged:
                self._holding = True
            return messages
        for topic, payload, flags, packet_id in messages.rows():
            if packet_id not in self._held_ids:  # NATS also sends again what is held here unacknowledged
                self._held.append(topic, payload, flags | UNORDERED, packet_id)
                if packet_id:
                    self._held_ids[packet_id] = None
        if connection is None or not self._held:
            return Messages()
        self._since = now if self._since is None else self._since
        if now - self._since < self._seconds and len(self._held) < _MOST:
            connection.unacknowledged = []
            return Messages()
        connection.unacknowledged = list(self._held_ids)
        released, self._held, self._held_ids, self._holding = self._held, Messages(), {}, False
        self._since, self._passed_at = None, now
        return released
