"""What waits for one broker, and in which order: alarms; the status and models; then states and frames in turn.

A row leaves the outbox when the broker has accepted all its pieces. Only one message of an alarm topic or retained
topic is in flight at a time, so one that has to be sent again can never overtake a newer one.
"""

from bisect import insort
from collections import OrderedDict
from collections.abc import Container, Sequence
from operator import attrgetter

from gateway.mqtt.in_flight import Parcel
from gateway.store.outbox import Lane, Outbox, Row
from gateway.wire import topics
from gateway.wire.frames.codec import split

_ALARMS_AHEAD = 200  # read from the outbox, so that other devices' alarms can pass those that wait their turn


class SendQueue:
    """`resting` holds the topics that are to be passed over; call `wake` for each one that leaves it."""

    def __init__(self, outbox: Outbox, lanes: Sequence[Lane], backlog_rate: float, resting: Container[str]) -> None:
        self._outbox, self._lanes, self._backlog_rate, self._resting = outbox, lanes, backlog_rate, resting
        self._alarm_lanes = [lane for lane in lanes if lane != Lane.FRAMES]
        self._cursors = dict.fromkeys(lanes, 0)  # the id of the last row read
        self._drained: dict[Lane, int] = {}  # the outbox's revision at which a lane had no more
        self._rows: dict[int, tuple[Row, set[Parcel]]] = {}  # by id: those read, with their unconfirmed pieces
        self.alarms: list[Parcel] = []
        self._frames: list[Parcel] = []
        # Retained messages, by topic.
        self._notices: OrderedDict[str, Parcel] = OrderedDict()  # the status and models
        self._states: OrderedDict[str, Parcel] = OrderedDict()
        self._parked: OrderedDict[str, Parcel] = OrderedDict()  # of resting topics
        self._frames_turn = False
        self._credit, self._credited_at, self._credited_frames = 0.0, 0.0, 0  # frames that may be read

    @property
    def has_retained(self) -> bool:
        return bool(self._notices or self._states)

    @property
    def has_rows(self) -> bool:
        return any(self._outbox.rows[lane] for lane in self._lanes)

    def retain(self, parcel: Parcel) -> None:
        """Replaces any message that waits on its topic."""
        self._retained(parcel)[parcel.topic] = parcel

    def take_status(self) -> Parcel | None:
        return self._notices.pop(topics.STATUS, None)

    def take_alarm(self, busy: Container[str]) -> Parcel | None:
        """The oldest whose topic is not `busy` with a message in flight."""
        for lane in self._alarm_lanes:
            while len(self.alarms) < _ALARMS_AHEAD and (parcel := self._read(lane)):
                self.alarms.append(parcel)
        if found := next((parcel for parcel in self.alarms if parcel.topic not in busy), None):
            self.alarms.remove(found)
        return found

    def take_routine(self, busy: Container[str], frame_bytes: int, now: float) -> Parcel | None:
        """A retained message whose topic is not `busy`, or a frame, cut to at most `frame_bytes` if it can be."""
        if notice := _take_first(self._notices, busy):
            return notice
        self._frames_turn = not self._frames_turn
        if self._frames_turn:
            return self._take_frame(frame_bytes, now) or _take_first(self._states, busy)
        return _take_first(self._states, busy) or self._take_frame(frame_bytes, now)

    def put_back(self, parcel: Parcel) -> None:
        """At the front of its line."""
        if parcel.retain:
            waiting = self._retained(parcel)
            waiting.setdefault(parcel.topic, parcel)  # unless a newer one waits
            waiting.move_to_end(parcel.topic, last=False)
        elif not self._is_unconfirmed(parcel):  # an earlier copy was accepted after all
            return
        elif parcel.topic == topics.SCORES:
            insort(self._frames, parcel, key=attrgetter("place"))
        else:
            self.alarms.insert(0, parcel)

    def confirm(self, parcel: Parcel) -> Row | None:
        """Returns the row that has thereby left the outbox, if any."""
        if parcel.retain or not self._is_unconfirmed(parcel):
            return None
        for waiting in (self.alarms, self._frames):
            if parcel in waiting:  # the receipt came after it was given up
                waiting.remove(parcel)
        row, pieces = self._rows[parcel.place[0]]
        pieces.remove(parcel)
        if pieces:
            return None
        del self._rows[row.id]
        self._outbox.remove(row)
        return row

    def set_aside(self, topic: str) -> None:
        """For a topic that has begun to rest. Its alarms may be many, so they stay on disk until it wakes."""
        if parcel := self._notices.pop(topic, None) or self._states.pop(topic, None):
            self._parked[topic] = parcel
        for parcel in [each for each in self.alarms if each.topic == topic]:
            self.alarms.remove(parcel)
            del self._rows[parcel.place[0]]

    def drop_foreign(self) -> None:
        self._states = OrderedDict((topic, parcel) for topic, parcel in self._states.items() if not parcel.foreign)

    def wake(self, topic: str) -> None:
        if parcel := self._parked.pop(topic, None):
            self.retain(parcel)
        elif topic != topics.SCORES:
            self._cursors |= dict.fromkeys(self._alarm_lanes, 0)
            self._drained = {}

    def start_backlog(self, now: float) -> None:
        """The frames so far count as a backlog."""
        self._credit, self._credited_at, self._credited_frames = 0.0, now, self._outbox.frames_added

    def _take_frame(self, most_bytes: int, now: float) -> Parcel | None:
        if Lane.FRAMES not in self._lanes or topics.SCORES in self._resting:
            return None
        if self._frames:
            frame = self._frames.pop(0)
        elif self._has_credit(now) and (fresh := self._read(Lane.FRAMES)):
            frame, self._credit = fresh, self._credit - 1
        else:
            return None
        while len(frame.payload) > most_bytes and (halves := split(frame.payload)):
            early, late = (Parcel(frame.topic, half, place=(*frame.place, at)) for at, half in enumerate(halves))
            _, pieces = self._rows[frame.place[0]]
            pieces.remove(frame)
            pieces.update((early, late))
            self._frames.insert(0, late)
            frame = early
        return frame

    def _has_credit(self, now: float) -> bool:
        """Each new frame brings its own credit, so only a backlog is paced."""
        if self._credit < self._backlog_rate:
            self._credit = min(self._credit + (now - self._credited_at) * self._backlog_rate, self._backlog_rate)
        self._credit += self._outbox.frames_added - self._credited_frames
        self._credited_at, self._credited_frames = now, self._outbox.frames_added
        return self._credit >= 1

    def _read(self, lane: Lane) -> Parcel | None:
        """The lane's next row that is neither resting nor read already."""
        if self._drained.get(lane) == self._outbox.revision:
            return None
        while row := self._outbox.next_after(lane, self._cursors[lane]):
            self._cursors[lane] = row.id
            if row.id not in self._rows and row.topic not in self._resting:
                parcel = Parcel(row.topic, row.payload, place=(row.id,))
                self._rows[row.id] = row, {parcel}
                return parcel
        self._drained[lane] = self._outbox.revision
        return None

    def _is_unconfirmed(self, parcel: Parcel) -> bool:
        return parcel.place[0] in self._rows and parcel in self._rows[parcel.place[0]][1]

    def _retained(self, parcel: Parcel) -> OrderedDict[str, Parcel]:
        if parcel.topic in self._resting:
            return self._parked
        return self._states if parcel.foreign or topics.is_of_device(parcel.topic) else self._notices


def _take_first(waiting: dict[str, Parcel], busy: Container[str]) -> Parcel | None:
    return next((waiting.pop(topic) for topic in waiting if topic not in busy), None)
