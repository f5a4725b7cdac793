"""Sends the outbox and the retained topics to one broker: alarms first, then what is retained, then frames.

paho holds only what is in flight. A row leaves the outbox when the broker has accepted it, and not before.
"""

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gateway.mqtt.client import TOO_LARGE, Connection
from gateway.mqtt.link import Link
from gateway.store.outbox import Lane, Outbox, Row
from gateway.wire import topics
from gateway.wire.frames.codec import split

log = logging.getLogger(__name__)

_WINDOW = 20  # messages
_WINDOW_BYTES = 32 << 10  # of frames: all that an alarm can find ahead of it on a slow link
_OVERHEAD = 10  # bytes of a PUBLISH besides topic and payload, at most
_ALWAYS_FITS = 256  # bytes
_STRIKES = 3  # hang-ups on one device's topic, by a broker that was answering, before they count as a refusal
# In seconds.
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 300.0
_PAUSE_AFTER_HANG_UP = 30.0  # at least: each try costs the connection, and the rest must get through meanwhile
_SUSPICIOUS = 10.0  # a connection that ends this soon after a message may have ended because of it
_GUESS_LASTS = 900.0  # then the size that was too large is tried again
_RECEIPT_WITHIN = 600.0  # a throttling broker may drop a message unanswered, and still answer pings


@dataclass(slots=True)
class _Parcel:
    topic: str
    payload: bytes
    retain: bool = False
    row: Row | None = None  # to remove once this is accepted; of a frame's pieces, only the last has it
    sent_at: float = 0.0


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
        self.link, self._outbox, self._prefix, self._rate = link, outbox, prefix, backlog_rate
        self.lanes, self._on_connect = lanes, on_connect
        self.refusals = self.frames_sent = self.frame_bytes_sent = self.readings_sent = 0
        self._connection: Connection | None = None
        self.newest: dict[str, bytes] = {}  # by retained topic; nothing older is ever sent again
        self._retained: dict[str, bytes] = {}  # those of them that wait
        self._flying: dict[int, _Parcel] = {}  # by packet id, oldest first
        self._pieces: deque[_Parcel] = deque()  # of the frame being sent
        self._cursors = dict.fromkeys(lanes, 0)
        self._drained: dict[Lane, int] = {}  # the outbox's revision at which a lane had no more
        self._refused: dict[str, _Parcel] = {}  # topics that rest until `_retry_at`
        self._retry_at, self._pause = 0.0, _FIRST_PAUSE
        self._suspect: str | None = None  # the topic of what may have ended the last connection
        self._answered = False  # whether this connection has brought a receipt
        self._strikes: Counter[str] = Counter()  # by topic, since its last receipt
        self._too_large, self._too_large_until = 0, 0.0  # a size found to be over a limit that is not stated
        self._credit, self._credited_at, self._credited_frames = 0.0, 0.0, 0

    def retain(self, topic: str, payload: bytes) -> None:
        self._retained[topic] = self.newest[topic] = payload

    @property
    def idle(self) -> bool:
        """Whether all that can be sent now has been accepted."""
        waiting = any(self._outbox.rows[lane] for lane in self.lanes) and not self._refused
        return self._connection is None or not (self._flying or self._retained or waiting)

    @property
    def retained_all(self) -> bool:
        return not (self._retained or any(parcel.retain for parcel in self._flying.values()))

    @property
    def _oldest(self) -> _Parcel | None:
        return next(iter(self._flying.values()), None)

    def step(self, now: float) -> None:
        if self._connection:
            self._take_receipts(self._connection, now)
        if self.link.connection is not self._connection:
            self._change_connection(now)
        connection = self._connection
        if connection is None or not (self._flying or self._retained or self._refused or self._outbox.rows.total()):
            return
        if self._oldest and now - self._oldest.sent_at > _RECEIPT_WITHIN:
            connection.abandon("it does not confirm messages")
            return
        if self._refused and now >= self._retry_at:
            self._rewind()
        # After a suspicious end, one message at a time shows whether it was to blame.
        window = 1 if self._suspect else min(_WINDOW, connection.max_in_flight)
        limit, frame_limit = self._limits(connection, now)
        while len(self._flying) < window and (parcel := self._next(frame_limit, now)):
            if self._size(parcel) > (limit if parcel.retain else connection.max_packet):
                self._refuse(parcel, f"{self._size(parcel)} bytes are over its size limit", now)
                continue
            parcel.sent_at = now
            self._flying[connection.publish(self._prefix + parcel.topic, parcel.payload, 1, parcel.retain).mid] = parcel

    def _next(self, frame_limit: int, now: float) -> _Parcel | None:
        # The status goes ahead of a suspect, since its receipt tells a forbidden topic from a flaky link.
        if self._suspect and topics.STATUS in self._retained and topics.STATUS not in (self._suspect, *self._refused):
            return _Parcel(topics.STATUS, self._retained.pop(topics.STATUS), retain=True)
        for lane in self.lanes:
            while lane != Lane.FRAMES and (row := self._next_row(lane)):
                if row.topic not in self._refused:
                    return _Parcel(row.topic, row.payload, row=row)
        while self._retained:
            topic = next(iter(self._retained))
            parcel = _Parcel(topic, self._retained.pop(topic), retain=True)
            if topic not in self._refused:
                return parcel
            self._refused[topic] = parcel
        if Lane.FRAMES not in self.lanes or topics.SCORES in self._refused:
            return None
        if len(self._flying) >= _WINDOW // 2 or sum(map(self._size, self._flying.values())) >= _WINDOW_BYTES:
            return None
        if not self._pieces:
            if not self._has_credit(now) or not (row := self._next_row(Lane.FRAMES)):
                return None
            self._credit -= 1
            self._pieces.append(_Parcel(row.topic, row.payload, row=row))
        piece = self._pieces.popleft()
        while self._size(piece) > frame_limit and (halves := split(piece.payload)):
            self._pieces.appendleft(_Parcel(piece.topic, halves[1], row=piece.row))
            piece = _Parcel(piece.topic, halves[0])
        return piece

    def _next_row(self, lane: Lane) -> Row | None:
        if self._drained.get(lane) == self._outbox.revision:
            return None
        row = self._outbox.next_after(lane, self._cursors[lane])
        if row:
            self._cursors[lane] = row.id
        else:
            self._drained[lane] = self._outbox.revision
        return row

    def _has_credit(self, now: float) -> bool:
        """Each new frame brings its own credit, so only a backlog is paced."""
        if self._credit < self._rate:
            self._credit = min(self._credit + (now - self._credited_at) * self._rate, self._rate)
        self._credit += self._outbox.frames_added - self._credited_frames
        self._credited_at, self._credited_frames = now, self._outbox.frames_added
        return self._credit >= 1

    def _take_receipts(self, connection: Connection, now: float) -> None:
        receipts, connection.receipts = connection.receipts, []
        for packet_id, code in receipts:
            parcel, self._answered = self._flying.pop(packet_id), True
            self._strikes.pop(parcel.topic, None)
            if self._suspect == parcel.topic:
                self._suspect = None
            if code.value == TOO_LARGE and parcel.topic not in self._refused:
                self._note_too_large(parcel, now)
            if code.is_failure:
                self._refuse(parcel, str(code), now)
                continue
            if parcel.topic == topics.SCORES:
                self.frames_sent += 1
                self.frame_bytes_sent += len(parcel.payload)
            if parcel.row:
                self.readings_sent += parcel.row.readings
                self._outbox.remove(parcel.row)

    def _refuse(self, parcel: _Parcel, why: str, now: float, least_pause: float = 0.0) -> None:
        """Rests the topic, so that its messages stay in order and those of other topics go on."""
        self.refusals += 1
        if not self._refused:
            recovered = now - self._retry_at > 2 * _SUSPICIOUS
            self._pause = max(_FIRST_PAUSE if recovered else min(1.5 * self._pause, _LONGEST_PAUSE), least_pause)
            self._retry_at = now + self._pause
            log.warning(
                "%s refuses %s: %s. It is kept; check the broker's access list and limits. Next try in %.0f s.",
                *(self.link.endpoint, self._prefix + parcel.topic, why, self._pause),
            )
        self._refused[parcel.topic], self._retry_at = parcel, max(self._retry_at, now + least_pause)
        for later in self._flying.values():
            if later.topic == parcel.topic:
                later.row = None
        if parcel.topic == topics.SCORES:
            self._pieces.clear()

    def _rewind(self) -> None:
        """Starts again from the oldest of everything unconfirmed."""
        for parcel in reversed([*self._refused.values(), *self._flying.values()]):
            parcel.row = None  # its row will be sent anew, and must be removed only once
            if parcel.retain:
                self._retained[parcel.topic] = self.newest[parcel.topic]
        self._refused, self._drained, self._cursors = {}, {}, dict.fromkeys(self.lanes, 0)
        self._pieces.clear()

    def _change_connection(self, now: float) -> None:
        oldest, resting = self._oldest, self._refused
        self._refused = {}
        self._rewind()
        self._flying, self._refused = {}, resting
        if self._connection:
            self._blame(oldest if oldest and now - oldest.sent_at < _SUSPICIOUS else None, now)
        self._connection, self._answered = self.link.connection, False
        self._credit, self._credited_at, self._credited_frames = 0.0, now, self._outbox.frames_added
        if self._connection:
            self._on_connect(self, self._connection)

    def _blame(self, parcel: _Parcel | None, now: float) -> None:
        """Some brokers hang up on a forbidden topic, or on a size that they never state. It must not block the rest."""
        earlier, self._suspect = self._suspect, parcel.topic if parcel else None
        # The status is the first message on most connections, so any flaky link would point at it.
        if parcel is None or parcel.topic == topics.STATUS:
            return
        if topics.is_of_device(parcel.topic):
            self._strikes[parcel.topic] += self._answered
            if self._strikes[parcel.topic] >= _STRIKES:
                self._suspect = None
                self._refuse(parcel, "it hangs up on that topic", now, _PAUSE_AFTER_HANG_UP)
        elif parcel.topic == earlier:
            self._note_too_large(parcel, now)

    def _note_too_large(self, parcel: _Parcel, now: float) -> None:
        size = self._size(parcel)
        if size > _ALWAYS_FITS:
            self._too_large, self._too_large_until = size, now + _GUESS_LASTS
            log.warning("%s does not take a message of %d bytes. Sending smaller frames.", self.link.endpoint, size)

    def _limits(self, connection: Connection, now: float) -> tuple[int, int]:
        """The largest message worth sending, and the size to cut frames to."""
        if now >= self._too_large_until:
            return connection.max_packet, connection.max_packet
        limit = min(connection.max_packet, self._too_large - 1)
        return limit, min(limit, max(self._too_large // 4, _ALWAYS_FITS))

    def _size(self, parcel: _Parcel) -> int:
        return _OVERHEAD + len(self._prefix) + len(parcel.topic.encode()) + len(parcel.payload)
