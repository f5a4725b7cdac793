"""Sends the outbox and the retained topics to one broker, and acts on what becomes of each message.

- Accepted: it leaves the outbox.
- Refused: it is kept, and its topic rests for a while so that the others can go on.
- Ignored or throttled: it is sent again, more slowly. The third time counts as a refusal.
- Followed by a hang-up: it is sent again alone, to see whether its size or its topic is to blame.

`SendQueue` decides the order, `InFlight` how many are under way, and `RateLimit` how many go in a second.
"""

import logging
from collections.abc import Callable, Sequence

from gateway.live.refusals import Refusals
from gateway.live.send_queue import SendQueue
from gateway.mqtt.answers import TOO_FAST, TOO_LARGE, Reason
from gateway.mqtt.client import Connection
from gateway.mqtt.in_flight import Flight, InFlight, Parcel
from gateway.mqtt.link import Link
from gateway.mqtt.rate import RateLimit
from gateway.store.outbox import Lane, Outbox
from gateway.wire import topics

log = logging.getLogger(__name__)

_ROUTINE_SHARE = 0.75  # of the window; the rest is kept for alarms
_ROUTINE_BYTES = 32 << 10  # all that an alarm can find ahead of it on a slow link
_OVERHEAD = 10  # bytes of a PUBLISH besides topic and payload, at most
_STRIKES = 3  # failures in a row on one topic, before they count as a refusal
# In seconds.
_PROMPT = 0.05  # a broker nearby answers within this
_SUSPICIOUS = 10.0  # a connection that ends this soon after a message may have ended because of it
_REST_AFTER_HANG_UP = 30.0  # at least: each try costs the connection, and the rest must get through meanwhile
_LOG_EVERY = 3600.0


class Sender:
    def __init__(
        self,
        link: Link,
        outbox: Outbox,
        lanes: Sequence[Lane],
        prefix: str,
        backlog_rate: float,
        on_connect: Callable[["Sender", Connection], None],
    ) -> None:
        self.link, self.lanes, self._prefix, self._on_connect = link, lanes, prefix, on_connect
        self.frames_sent = self.frame_bytes_sent = self.readings_sent = 0
        self.newest: dict[str, bytes] = {}  # by retained topic, until its removal is confirmed
        self._refusals = Refusals(str(link.endpoint), prefix)
        self._queue = SendQueue(outbox, lanes, backlog_rate, self._refusals.resting)
        self._rate, self._rate_logged_at = RateLimit(), -_LOG_EVERY
        self._in_flight: InFlight | None = None  # of the present connection
        self._suspect: str | None = None  # the topic of what may have ended the last connection
        self._sent_at = 0.0

    def retain(self, topic: str, payload: bytes) -> None:
        self.newest[topic] = payload
        self._queue.retain(Parcel(topic, payload, retain=True))

    def remove(self, whole_topic: str) -> None:
        """Removes a retained message from under another prefix. If the broker refuses one such, all are given up."""
        self._queue.retain(Parcel(whole_topic, b"", retain=True, foreign=True))

    @property
    def refusals(self) -> int:
        return self._refusals.count

    @property
    def idle(self) -> bool:
        """Whether all that can be sent now has been accepted."""
        rows_wait = self._queue.has_rows and not self._refusals.resting
        return self._in_flight is None or not (self._flying or self._queue.has_retained or rows_wait)

    def flooded(self, now: float) -> bool:
        """Whether alarms wait for receipts that are likely to come soon."""
        return bool(self._queue.alarms) and now - self._sent_at < _PROMPT

    @property
    def retained_all(self) -> bool:
        return not (self._queue.has_retained or any(parcel.retain for parcel in self._flying))

    @property
    def _flying(self) -> list[Parcel]:
        return [flight.parcel for flight in self._in_flight.flights.values()] if self._in_flight else []

    def step(self, now: float) -> None:
        if self._in_flight:
            for flight, reason in self._in_flight.take_receipts(now):
                self._answered(flight, reason, now)
            if self._in_flight.connection is not self.link.connection:
                self._hung_up(self._in_flight, now)
        if self.link.connection is None:
            return
        if self._in_flight is None:
            self._in_flight = InFlight(self.link.connection, self._prefix)
            self._queue.start_backlog(now)
            self._on_connect(self, self.link.connection)
        for flight in self._in_flight.take_ignored(now):
            self._dropped(flight, "it does not answer", now)
        for topic in self._refusals.end_rests(now):
            self._queue.wake(topic)
        if self._in_flight.is_spent(now):
            self._in_flight.connection.leave("it leaves messages unanswered")
        elif self._queue.has_retained or self._queue.has_rows:
            self._send(self._in_flight, now)

    def _send(self, in_flight: InFlight, now: float) -> None:
        stated = in_flight.connection.max_packet
        busy = {parcel.topic for parcel in self._flying}
        with in_flight.connection.bundling():
            while parcel := self._next(in_flight, busy, now):
                # Only a retained message is held back on a guess. An alarm is always worth a try.
                if self._size(parcel) > (min(stated, self._refusals.largest(now)) if parcel.retain else stated):
                    self._queue.put_back(parcel)
                    self._refused(parcel, f"{self._size(parcel)} bytes are over its size limit", now)
                else:
                    in_flight.send(parcel, self._rate.load(now), now)
                    self._rate.count(parcel.topic, now)
                    busy.add(parcel.topic)
                    self._sent_at = now

    def _next(self, in_flight: InFlight, busy: set[str], now: float) -> Parcel | None:
        """`busy` has the topics of the messages in flight."""
        count, window = len(in_flight.flights), in_flight.window(alarm=True)
        if count >= (min(window, 1) if self._suspect else window) or not self._rate.allows(now, alarm=True):
            return None
        # The status goes ahead of a suspect, since its receipt tells a forbidden topic from a flaky link.
        if self._suspect not in (None, topics.STATUS) and (status := self._queue.take_status()):
            return status
        if (alarm := self._queue.take_alarm(busy)) or self._queue.alarms:
            return alarm
        if count >= _ROUTINE_SHARE * in_flight.window(alarm=False) or not self._rate.allows(now, alarm=False):
            return None
        if sum(len(each.payload) for each in self._flying) >= _ROUTINE_BYTES:
            return None
        busy = busy | self._rate.recent_topics(now)
        frame_size = int(min(in_flight.connection.max_packet, self._refusals.frame_size(now)))
        return self._queue.take_routine(busy, frame_size - self._size(Parcel(topics.SCORES, b"")), now)

    def _answered(self, flight: Flight, reason: Reason, now: float) -> None:
        parcel = flight.parcel
        if self._suspect == parcel.topic:
            self._suspect = None
        if reason.value in TOO_FAST:
            self._dropped(flight, str(reason), now)
        elif reason.is_failure:
            if reason.value == TOO_LARGE and parcel.topic not in self._refusals.resting:
                self._refusals.note_too_large(self._size(parcel), now)
            self._queue.put_back(parcel)
            self._refused(parcel, str(reason), now)
        else:
            self._accepted(parcel)

    def _accepted(self, parcel: Parcel) -> None:
        self._refusals.accepted(parcel.topic)
        if parcel.topic == topics.SCORES:
            self.frames_sent += 1
            self.frame_bytes_sent += len(parcel.payload)
        if row := self._queue.confirm(parcel):
            self.readings_sent += row.readings
        if self.newest.get(parcel.topic) == parcel.payload == b"":
            del self.newest[parcel.topic]

    def _dropped(self, flight: Flight, why: str, now: float) -> None:
        self._queue.put_back(flight.parcel)
        strikes = self._refusals.strike(flight, now)
        if strikes == 1:  # if it fails again at a lower rate, the rate is not the cause
            self._slow_down(flight, why, now)
        elif strikes >= _STRIKES:
            self._refused(flight.parcel, why, now)

    def _hung_up(self, ended: InFlight, now: float) -> None:
        self._in_flight, earlier, self._suspect = None, self._suspect, None
        flights, end = list(ended.flights.values()), ended.connection.end
        for flight in reversed(flights):
            self._queue.put_back(flight.parcel)
        if not flights or ended.is_spent(now) or now - flights[0].sent_at >= _SUSPICIOUS:
            return
        oldest, topic = flights[0], flights[0].parcel.topic
        if isinstance(end, Reason) and end.value in TOO_FAST:
            self._slow_down(oldest, str(end), now)
            return
        # Some brokers hang up on a forbidden topic, or on a size that they never state. It must not block the rest.
        self._suspect = topic
        if topic == topics.STATUS:  # the first message on most connections, so any flaky link would point at it
            return
        twice = topic == earlier and not topics.is_of_device(topic)
        if twice and self._refusals.note_too_large(self._size(oldest.parcel), now):
            return
        if ended.answered and self._refusals.strike(oldest, now) >= _STRIKES:
            self._refused(oldest.parcel, "it hangs up on that topic", now, _REST_AFTER_HANG_UP)

    def _slow_down(self, dropped: Flight, why: str, now: float) -> None:
        self._rate.lower(dropped, now)
        if now - self._rate_logged_at >= _LOG_EVERY:
            self._rate_logged_at = now
            log.info(
                "%s did not take a message: %s. Sending it again, at up to %.0f messages a second for now.",
                *(self.link.endpoint, why, self._rate.limit(now)),
            )

    def _refused(self, parcel: Parcel, why: str, now: float, least_rest: float = 0.0) -> None:
        if parcel.foreign:
            log.warning("%s does not let this gateway remove %s: %s.", self.link.endpoint, parcel.topic, why)
            self._queue.drop_foreign()
        else:
            self._refusals.rest(parcel.topic, why, now, least_rest)
            self._queue.set_aside(parcel.topic)
        if self._suspect == parcel.topic:
            self._suspect = None

    def _size(self, parcel: Parcel) -> int:
        return _OVERHEAD + len(self._prefix) + len(parcel.topic.encode()) + len(parcel.payload)
