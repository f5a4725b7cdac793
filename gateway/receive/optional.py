"""Subscriptions that the receiver can do without, so that a broker that refuses one does not stop the frames."""

import logging
import time
from collections.abc import Sequence

from gateway.mqtt.client import Connection

log = logging.getLogger(__name__)

_STRIKES = 2  # connections that ended on a request, before it counts as refused; some brokers refuse by hanging up
_REST = 600.0  # seconds until a filter that was hung up on is tried again
_RETAINED_WITHIN = 2.0  # seconds; MQTT does not say when there is no retained message


class OptionalFilters:
    """Asks for one filter at a time, so that it is clear which one a broker objects to."""

    def __init__(self, lasting: Sequence[str]) -> None:
        self._lasting = lasting  # subscribed to on each connection
        self._once: list[str] = []  # exact topics, wanted only for their retained message
        self._connection: Connection | None = None
        self._due: list[str] = []
        self._asked: tuple[int | None, str] | None = None  # the packet id and the filter
        self._leave_at: dict[str, float] = {}
        self._strikes: dict[str, tuple[int, float]] = {}  # how many, and when the last was

    @property
    def settled(self) -> bool:
        """Whether the lasting filters have all been answered."""
        return bool(self._connection) and not self._due and not (self._asked and self._asked[1] in self._lasting)

    def fetch(self, topics: Sequence[str]) -> None:
        """In place of those that have not been asked for yet."""
        self._once = [each for each in topics if each not in self._leave_at]

    def step(self, connection: Connection | None) -> None:
        now = time.monotonic()
        if connection is not self._connection:
            self._change_connection(connection, now)
        if not connection:
            return
        if self._asked and self._asked[0] in connection.grants:
            (packet_id, wanted), self._asked = self._asked, None
            assert packet_id is not None
            self._strikes.pop(wanted, None)
            for code in connection.grants.pop(packet_id):
                if code.is_failure:
                    log.warning("%s refuses to send %s: %s. Check its access list.", connection.endpoint, wanted, code)
        if self._asked:
            return
        self._strikes = {wanted: each for wanted, each in self._strikes.items() if now - each[1] < _REST}
        if self._due or self._once:
            wanted = (self._due or self._once).pop(0)
            if self._strikes.get(wanted, (0, now))[0] < _STRIKES:
                self._asked = connection.subscribe(wanted, 1)[1], wanted
                if wanted not in self._lasting:
                    self._leave_at[wanted] = now + _RETAINED_WITHIN
        elif done := next((topic for topic, at in self._leave_at.items() if at < now), None):
            del self._leave_at[done]  # AWS IoT allows a connection 50 subscriptions
            self._asked = connection.unsubscribe(done)[1], done

    def _change_connection(self, connection: Connection | None, now: float) -> None:
        if self._asked and self._connection:
            wanted = self._asked[1]
            self._strikes[wanted] = self._strikes.get(wanted, (0, now))[0] + 1, now
            if self._strikes[wanted][0] == _STRIKES:
                log.warning("%s hangs up when asked for %s. Check its access list.", self._connection.endpoint, wanted)
        self._connection, self._asked, self._due = connection, None, list(self._lasting)
