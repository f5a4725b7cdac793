"""When to read and when to commit.

A large batch costs little for each reading, but an alarm waits for its batch. So the service pauses between reads
for as long as a full batch takes to arrive at the present rate, and never for more than 45 ms.

Few commits spare the disk. But a broker sends only a window of messages ahead of their acknowledgements, and none
is acknowledged before a commit. So commits follow the clock, unless the window is full.
"""

# In seconds.
COMMIT_EVERY = 0.5
LONGEST_PAUSE, _FULL_WINDOW_PAUSE, _SHORTEST_PAUSE = 0.045, 0.013, 0.0005
_AT_ONCE = 0.001  # a broker that was holding messages back sends them within this

_FULL_BATCH = 2000  # messages
_MOST_UNACKNOWLEDGED = 6000  # sets the size of a commit, and with it the peak memory
_USUAL_WINDOW = 20  # Mosquitto's default; only MQTT 5 can ask for more


class Pacer:
    """Serves one connection. Brokers do not state their window, so it is inferred from where the stream stalls."""

    def __init__(self, mqtt5: bool) -> None:
        self._assumed = self._window = _MOST_UNACKNOWLEDGED if mqtt5 else _USUAL_WINDOW
        self._peak = 0  # of unacknowledged messages
        self._last_arrival = self._next_read = 0.0

    def arrived(self, count: int, unacknowledged: int, now: float, waited: float) -> None:
        """A read has brought `count` messages, after `waited` seconds in which the socket had nothing."""
        self._peak = max(self._peak, unacknowledged)
        if unacknowledged > self._window:
            self._window = self._assumed
        if unacknowledged < self._window or self._window == _MOST_UNACKNOWLEDGED:  # the broker holds nothing back
            pause = min((now - self._last_arrival) * _FULL_BATCH / count, LONGEST_PAUSE)
        elif unacknowledged == self._window and waited < _AT_ONCE:
            pause = _SHORTEST_PAUSE
        else:
            pause = _FULL_WINDOW_PAUSE
        self._last_arrival, self._next_read = now, now + pause

    def pause(self, now: float) -> float:
        """What is left of the pause. The time spent on the last batch and its commit counts towards it."""
        return max(self._next_read - now, _SHORTEST_PAUSE)

    def window_full(self, unacknowledged: int) -> bool:
        return unacknowledged >= self._window

    def timed_out(self, unacknowledged: int, now: float) -> None:
        """A stream that stopped at a count which it has never passed has probably met the broker's window."""
        if 0 < unacknowledged == self._peak and now - self._last_arrival > COMMIT_EVERY / 2:
            self._window = unacknowledged
