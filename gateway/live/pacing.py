"""When to read and when to commit.

Work on large batches costs little for each reading, and few commits spare the disk. But a broker sends
only so many messages ahead of their acknowledgements, and none is acknowledged before a commit. So commits
follow the clock, unless the broker is seen to be waiting for one.

An alarm waits for its batch, so a batch gathers only briefly. But a healthy device cannot raise an alarm with its
next few readings, and the time that those take is added for nothing.
"""

# In seconds.
COMMIT_EVERY = 0.5
_LINGER_WARY, _LINGER_BUSY, _LINGER_QUIET = 0.013, 0.018, 0.050
_LINGER_HELD_BACK, _AT_ONCE = 0.0005, 0.001

_BUSY = 20  # messages in a batch
_MOST_UNACKNOWLEDGED = 4000  # sets the size of a commit, and with it the peak memory
_USUAL_WINDOW = 20  # Mosquitto's default; only MQTT 5 can ask for more


class Pacer:
    """Serves one connection."""

    def __init__(self, mqtt5: bool) -> None:
        self._assumed = self._window = _MOST_UNACKNOWLEDGED if mqtt5 else _USUAL_WINDOW
        self._peak = 0
        self._last_arrival = 0.0
        self._linger = 0.0  # from one read to the next

    def arrived(self, count: int, unacknowledged: int, now: float, waited: float, leisure: float = 0.0) -> None:
        """`waited` is how long the socket had nothing. A broker that was holding messages back sends at once.

        `leisure` is how many more such batches can come before an alarm can.
        """
        took, self._last_arrival = max(now - self._last_arrival, _AT_ONCE), now
        self._peak = max(self._peak, unacknowledged)
        if unacknowledged > self._window:
            self._window = self._assumed
        if unacknowledged == self._window and waited < _AT_ONCE:
            self._linger = _LINGER_HELD_BACK
        elif count < _BUSY:
            self._linger = _LINGER_QUIET
        elif not leisure:
            self._linger = _LINGER_WARY
        elif self.window_full(unacknowledged):
            self._linger = _LINGER_BUSY
        else:
            self._linger = min(_LINGER_BUSY + leisure * took, _LINGER_QUIET)

    def pause(self, now: float) -> float:
        """How much longer to let the next batch gather. A slow commit counts, so that it delays no alarm twice."""
        return max(self._last_arrival + self._linger - now, _LINGER_HELD_BACK)

    def window_full(self, unacknowledged: int) -> bool:
        return unacknowledged >= self._window

    def timed_out(self, unacknowledged: int, now: float) -> None:
        """A stream that stopped at a count which it has never passed has probably met the broker's window."""
        if 0 < unacknowledged == self._peak and now - self._last_arrival > COMMIT_EVERY / 2:
            self._window = unacknowledged
