"""One service's waiting notices, and the sending of them. Each service has its own, so a dead one delays no other."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import islice

from gateway.background import in_background
from gateway.detect.alarms import Alarm
from gateway.durations import MINUTE
from gateway.health import ServiceHealth
from gateway.notify.destinations import Delivery, Destination
from gateway.notify.messages import Letterhead, Notice, compose
from gateway.notify.throttle import Throttle
from gateway.store.outbox import Outbox, Row

log = logging.getLogger(__name__)

MOST_WAITING = 10_000  # notices; then the oldest go
_SHORTEST_RETRY, _LONGEST_RETRY = 2, 5 * MINUTE
_OVERDUE = 2 * MINUTE  # for an answer


@dataclass(frozen=True)
class _Attempt:
    outcome: Future[Delivery]
    began: float
    rows: list[int]  # none for a reminder
    notices: list[Notice]


class Courier:
    def __init__(self, name: str, destination: Destination, outbox: Outbox) -> None:
        self.name, self.destination, self._outbox = name, destination, outbox
        self._waiting: dict[int, tuple[Row, Notice]] = {}  # by the row's id, oldest first
        self._throttle = Throttle()
        self._attempt: _Attempt | None = None
        self._failing_since: float | None = None
        self._retry_at = 0.0
        self._problem: str | None = None
        self._sent = self._failures = 0
        # Reminders follow from the alarm log, so they need no place in the outbox, and cannot pile up there.
        self._remind_at: dict[str, float] = {}  # by the alarm's id
        self._reminders: list[Notice] = []  # that are due

    @property
    def health(self) -> ServiceHealth:
        return ServiceHealth(self.name, self._problem, len(self._waiting), self._sent, self._failures)

    @property
    def idle(self) -> bool:
        """Whether a stop can gain nothing by waiting."""
        return self._failing_since is not None or not (self._attempt or self._waiting)

    def add(self, row: Row, notice: Notice, now: float) -> int:
        """Takes a committed row. Returns how many were dropped to make room."""
        self._waiting[row.id] = (row, notice)
        self._throttle.add(notice, now)
        return self.drop(len(self._waiting) - MOST_WAITING)

    def drop(self, count: int) -> int:
        oldest = list(islice(self._waiting, max(count, 0)))
        self._remove(oldest)
        return len(oldest)

    def redirect(self, destination: Destination) -> None:
        """A corrected URL is tried at once."""
        if destination.recipient.url != self.destination.recipient.url:
            self._attempt, self._failing_since, self._retry_at, self._problem = None, None, 0.0, None
        self.destination = destination

    def watch(self, standing: Sequence[Alarm], describe: Callable[[Alarm], Notice], every: float, now: float) -> None:
        """Takes the alarms that wait for an acknowledgement. When one is due they all go, so they stay one message."""
        wants, latest = self.destination.recipient.wants, now + every
        own = {each.raised.id: each for each in standing if wants(each.raised.device, each.raised.severity)}
        self._remind_at = {key: min(self._remind_at.get(key, latest), latest) for key in own}
        due = any(time <= now for time in self._remind_at.values())
        self._reminders = [describe(alarm) for alarm in own.values()] if due else []

    def step(self, head: Letterhead, now: float, hurry: bool) -> None:
        """It never blocks. With `hurry`, notices wait for no others."""
        if self._attempt and self._attempt.outcome.done():
            self._finish(self._attempt, now)
        if self._attempt:
            if now - self._attempt.began > _OVERDUE:
                self._report("it has not answered")
        elif now >= self._retry_at:
            crowded = len(self._waiting) >= MOST_WAITING // 2  # a pause must not cost any
            if self._waiting and (hurry or crowded or self._throttle.due(now)):
                self._start(list(self._waiting), [notice for _, notice in self._waiting.values()], head, now)
            elif self._reminders:
                self._start([], self._reminders, head, now)

    def _start(self, rows: list[int], notices: list[Notice], head: Letterhead, now: float) -> None:
        destination = self.destination
        outcome = in_background(lambda: destination.send(compose(notices, head, destination.room, reminder=not rows)))
        self._attempt = _Attempt(outcome, now, rows, notices)

    def _finish(self, attempt: _Attempt, now: float) -> None:
        self._attempt, error = None, attempt.outcome.exception()
        # An exception's text may quote the URL.
        delivery = Delivery(False, f"sending failed ({type(error).__name__})") if error else attempt.outcome.result()
        self._failures += delivery.problem is not None
        self._report(delivery.problem)
        if not delivery.delivered:
            self._failing_since = now if self._failing_since is None else self._failing_since
            self._retry_at = now + min(max((now - self._failing_since) / 4, _SHORTEST_RETRY), _LONGEST_RETRY)
            return
        self._failing_since, self._sent = None, self._sent + 1
        if not attempt.rows:
            self._remind_at, self._reminders = {}, []
            return
        self._remove(attempt.rows)
        self._throttle.sent(attempt.notices, now)
        for _, notice in self._waiting.values():
            self._throttle.add(notice, now)

    def _remove(self, rows: list[int]) -> None:
        for row_id in rows:
            if entry := self._waiting.pop(row_id, None):  # it may have been dropped while it was being sent
                self._outbox.remove(entry[0])

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            log.warning("Cannot notify %s: %s. Check it with `pca-gateway notify test`.", self.name, problem)
        elif self._problem and not problem:
            log.info("Notifications reach %s again.", self.name)
        self._problem = problem
