"""When a service may be sent its next message. Whatever comes in the meantime joins that message."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.durations import MINUTE
from gateway.notify.messages import Notice

_GATHER = 1.5  # seconds for the alarms of one moment to come together
_GATHER_CLEARS = 10  # good news can wait
_FLOOD, _FLOOD_WINDOW = 10, 10 * MINUTE  # about ISA-18.2's measure of more alarms than a person can follow
_FREE, _FREE_WINDOW = 3, 30 * MINUTE  # messages that go without a pause
_SHORT_PAUSE, _CLEARS_PAUSE, _LONG_PAUSE = 30, 5 * MINUTE, 10 * MINUTE


@dataclass(frozen=True)
class _Sent:
    time: float
    faults: int
    critical: frozenset[str]  # the kinds and rules


class Throttle:
    """Times are in seconds, on a clock that never jumps."""

    def __init__(self) -> None:
        self._sent: deque[_Sent] = deque()  # the messages of the last `_FREE_WINDOW` that had a raise
        self._raises_at = self._clears_at = self._first_raise = self._first_clear = float("-inf")
        self._has_raise = self._has_clear = self._urgent = False

    def add(self, notice: Notice, now: float) -> None:
        if notice.cleared:
            self._first_clear, self._has_clear = self._first_clear if self._has_clear else now, True
            return
        self._first_raise, self._has_raise = self._first_raise if self._has_raise else now, True
        # A flood must not hold back a critical fault of another kind or rule.
        if notice.severity == "critical" and notice.id == notice.fault:
            recent = [each for each in self._sent if now - each.time < _FLOOD_WINDOW]
            self._urgent |= not any((notice.rule or notice.kind) in each.critical for each in recent)

    def due(self, now: float) -> bool:
        if self._has_raise:
            return now >= self._first_raise + _GATHER and (self._urgent or now >= self._raises_at)
        return self._has_clear and now >= max(self._first_clear + _GATHER_CLEARS, self._clears_at)

    def sent(self, notices: Sequence[Notice], now: float) -> None:
        """Afterwards, `add` those again that have come since the message was made."""
        self._has_raise = self._has_clear = self._urgent = False
        raises = [each for each in notices if not each.cleared]
        if len(raises) < len(notices):
            self._clears_at = now + _CLEARS_PAUSE
        if not raises:
            return
        critical = frozenset(each.rule or each.kind for each in raises if each.severity == "critical")
        self._sent.append(_Sent(now, len({each.fault for each in raises}), critical))
        while now - self._sent[0].time > _FREE_WINDOW:
            self._sent.popleft()
        flood = sum(each.faults for each in self._sent if now - each.time < _FLOOD_WINDOW) >= _FLOOD
        many = len(self._sent) >= _FREE
        self._raises_at = now + (_LONG_PAUSE if flood and many else _SHORT_PAUSE if flood or many else 0)
