"""What one broker does not take: topics, which rest so that the others can go on, and a size that it never stated."""

import logging
import math
from dataclasses import dataclass

from gateway.mqtt.in_flight import Flight

log = logging.getLogger(__name__)

_ALWAYS_FITS = 256  # bytes
# In seconds.
_FIRST_REST, _LONGEST_REST = 2.0, 300.0
_GUESS_LASTS = 900.0  # then the size that was too large is tried again
_LOG_EVERY = 300.0  # for each kind of topic


@dataclass(slots=True)
class _Trouble:
    """A topic's failures since the broker last accepted a message on it."""

    strikes: int = 0
    struck_at: float = -math.inf
    rest: float = 0.0  # the length of the last one


class Refusals:
    def __init__(self, broker: str, prefix: str) -> None:
        self._broker, self._prefix = broker, prefix
        self.count = 0
        self.resting: dict[str, float] = {}  # topics, and until when
        self._wake_at = math.inf
        self._troubles: dict[str, _Trouble] = {}
        self._logged_at: dict[str, float] = {}
        self._too_large, self._too_large_until = 0, -math.inf

    def accepted(self, topic: str) -> None:
        self._troubles.pop(topic, None)

    def strike(self, flight: Flight, now: float) -> int:
        """Counts a failure that may be chance, and returns the topic's count. Those in flight together count once."""
        trouble = self._troubles.setdefault(flight.parcel.topic, _Trouble())
        if flight.sent_at >= trouble.struck_at:
            trouble.strikes, trouble.struck_at = trouble.strikes + 1, now
        return trouble.strikes

    def rest(self, topic: str, why: str, now: float, at_least: float = 0.0) -> None:
        """Each rest is longer than the topic's last."""
        self.count += 1
        if topic in self.resting:
            return
        trouble = self._troubles.setdefault(topic, _Trouble())
        trouble.rest = min(max(1.5 * trouble.rest, _FIRST_REST, at_least), _LONGEST_REST)
        self.resting[topic] = now + trouble.rest
        self._wake_at = min(self._wake_at, self.resting[topic])
        kind = topic.partition("/")[0]
        if now - self._logged_at.get(kind, -math.inf) >= _LOG_EVERY:
            self._logged_at[kind] = now
            log.warning(
                "%s refuses %s: %s. It is kept and tried again; check the broker's access list and limits.",
                *(self._broker, self._prefix + topic, why),
            )

    def end_rests(self, now: float) -> list[str]:
        """Returns the topics that may be tried again. They wake in batches, since each batch rereads the outbox."""
        if now < self._wake_at:
            return []
        woken = [topic for topic, until in self.resting.items() if until <= now]
        for topic in woken:
            del self.resting[topic]
        self._wake_at = max(min(self.resting.values(), default=math.inf), now + _FIRST_REST)
        return woken

    def note_too_large(self, size: int, now: float) -> bool:
        """Returns whether this is news, and so may explain a failure."""
        if not _ALWAYS_FITS < size <= self.largest(now):
            return False
        self._too_large, self._too_large_until = size, now + _GUESS_LASTS
        log.warning("%s does not take a message of %d bytes. Sending smaller frames.", self._broker, size)
        return True

    def largest(self, now: float) -> float:
        """The largest message that is not known to fail."""
        return self._too_large - 1 if now < self._too_large_until else math.inf

    def frame_size(self, now: float) -> float:
        """The size to cut frames to: well under what failed, since each further failure may cost the connection."""
        return max(self.largest(now) / 4, _ALWAYS_FITS)
