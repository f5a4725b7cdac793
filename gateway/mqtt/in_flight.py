"""The messages that one connection has sent and the broker has not answered, and which of them it never will.

A throttling broker may drop a message without a word. A slow link looks the same by the clock, so a ping tells them
apart: once the broker has answered a ping that was sent after a message, it has read the message too.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from gateway.mqtt.answers import Reason
from gateway.mqtt.client import Connection

_WINDOW = 20  # messages
_MOST_UNANSWERED = 100  # what AWS IoT allows; MQTT 3.1.1 cannot state a limit
_UNSTATED = 65_535
# In seconds.
_PING_AFTER = 1.0
_LEAST_GRACE, _MOST_GRACE = 1.0, 60.0  # from the ping's answer, since a receipt may wait for the broker's disk
_CLOGGED_AFTER = 10.0
_RECEIPT_WITHIN = 600.0


@dataclass(eq=False, slots=True)
class Parcel:
    topic: str  # under the gateway's prefix, unless it is foreign
    payload: bytes
    retain: bool = False
    place: tuple[int, ...] = ()  # its outbox row's id; then 0 or 1 for each time that a frame was halved
    foreign: bool = False  # the removal of a retained message from under another prefix


@dataclass(slots=True)
class Flight:
    parcel: Parcel
    sent_at: float
    load: int  # messages sent in the second before it
    pings_before: int
    read_at: float | None = None  # when the broker was known to have read it


class InFlight:
    def __init__(self, connection: Connection, prefix: str) -> None:
        self.connection, self._prefix = connection, prefix
        self.flights: dict[int, Flight] = {}  # by packet id, oldest first
        self.answered = False  # whether this connection has brought a receipt
        self._given_up: dict[int, Flight] = {}  # these still count against the broker's limit
        self._grace = _LEAST_GRACE
        self._waiting_since: float | None = None  # the first message after the last receipt

    def window(self, alarm: bool) -> int:
        """How many messages may be in flight. Alarms may use all that the broker has said it takes."""
        room = self._allowance - len(self._given_up)
        return room if alarm and self.connection.max_in_flight < _UNSTATED else min(_WINDOW, room)

    def send(self, parcel: Parcel, load: int, now: float) -> None:
        flight = Flight(parcel, now, load, self.connection.pings_sent)
        topic = parcel.topic if parcel.foreign else self._prefix + parcel.topic
        self.flights[self.connection.publish(topic, parcel.payload, 1, parcel.retain).mid] = flight
        if self._waiting_since is None:
            self._waiting_since = now

    def take_receipts(self, now: float) -> Iterator[tuple[Flight, Reason]]:
        """They may come in any order. One that accepts a message after it was given up still counts."""
        receipts, self.connection.receipts = self.connection.receipts, []
        for packet_id, reason in receipts:
            self.answered, self._waiting_since = True, None
            if flight := self.flights.pop(packet_id, None):
                self._adapt_grace(flight, now)
                yield flight, reason
            elif flight := self._given_up.pop(packet_id, None):
                self._adapt_grace(flight, now)
                if not reason.is_failure:
                    yield flight, reason

    def take_ignored(self, now: float) -> Iterator[Flight]:
        """Gives up the messages that the broker has read and not answered."""
        connection = self.connection
        for packet_id, flight in list(self.flights.items()):
            if connection.pings_answered <= flight.pings_before:
                if now - flight.sent_at >= _PING_AFTER and connection.pings_sent == flight.pings_before:
                    connection.ping()
            elif flight.read_at is None:
                flight.read_at = now
            elif now - flight.read_at >= self._grace:
                self._given_up[packet_id] = self.flights.pop(packet_id)
                yield flight

    def is_spent(self, now: float) -> bool:
        """Whether a new connection is needed: this one confirms nothing, or ignored messages use half its allowance."""
        if self._waiting_since is not None and now - self._waiting_since > _RECEIPT_WITHIN:
            return True
        if 2 * len(self._given_up) < self._allowance:
            return False
        # Until a receipt has come, nothing shows how long this broker takes over one.
        patience = max(self._grace, _CLOGGED_AFTER) if self.answered else _MOST_GRACE
        return now - next(iter(self._given_up.values())).sent_at > patience

    def _adapt_grace(self, answered: Flight, now: float) -> None:
        """Twice the longest that the broker has lately taken over a receipt."""
        took = 0 if answered.read_at is None else now - answered.read_at
        self._grace = min(max(2 * took, 0.99 * self._grace, _LEAST_GRACE), _MOST_GRACE)

    @property
    def _allowance(self) -> int:
        return min(self.connection.max_in_flight, _MOST_UNANSWERED)
