"""Finds how many messages a second a broker takes. MQTT cannot ask, so there is no limit until one is dropped."""

import math
from collections import deque

from gateway.mqtt.in_flight import Flight

_USUAL_LIMIT = 100  # messages a second, as at AWS IoT; the first guess
_AS_GOOD_AS_NONE = 1000  # messages a second
_MARGIN = 0.9  # of the rate at which a message was dropped
_ROUTINE_SHARE = 0.8  # of the limit; the rest is kept for alarms
_DOUBLES_IN = 120.0  # seconds; the limit creeps up again, in case the drop had another cause


class RateLimit:
    def __init__(self) -> None:
        self._sent: deque[tuple[float, str]] = deque()  # times and topics within the last second
        self._limit, self._lowered_at, self._hold_until = math.inf, 0.0, 0.0

    def limit(self, now: float) -> float:
        doublings = min((now - self._lowered_at) / _DOUBLES_IN, 30)
        return self._limit * math.exp2(doublings)

    def load(self, now: float) -> int:
        """Messages sent in the last second."""
        while self._sent and now - self._sent[0][0] >= 1:
            self._sent.popleft()
        return len(self._sent)

    def allows(self, now: float, alarm: bool) -> bool:
        return now >= self._hold_until and self.load(now) < self.limit(now) * (1 if alarm else _ROUTINE_SHARE)

    def recent_topics(self, now: float) -> set[str]:
        """Those of the last second, while the broker throttles. It may also limit retained messages by topic."""
        return {topic for _, topic in self._sent} if self.limit(now) < _AS_GOOD_AS_NONE and self.load(now) else set()

    def count(self, topic: str, now: float) -> None:
        self._sent.append((now, topic))

    def lower(self, dropped: Flight, now: float) -> None:
        """A burst loses many messages, and only the first of them shows where the limit is."""
        if dropped.sent_at < self._lowered_at:
            return
        # A stray loss on a quiet link says little about the limit, so that is halved at most.
        least = max(min(self.limit(now) / 2, _USUAL_LIMIT), 1)
        self._limit, self._lowered_at = max(_MARGIN * dropped.load, least), now
        self._hold_until = dropped.sent_at + 1  # the broker's allowance for that second is used up
