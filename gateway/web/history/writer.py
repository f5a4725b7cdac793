"""The thread that saves the history. It writes little and seldom, since the disk may be an SD card.

Writing is counted in cells: one channel of one point, or about 8 bytes. Routine saves are thinned to a steady rate.
Anything more comes out of an allowance: the readings around an alarm, and a backlog or a replay.
"""

import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.clock import wall_time
from gateway.detect.alarms import Alarm
from gateway.detect.listing import by_fault
from gateway.durations import DAY
from gateway.errors import UserError
from gateway.records import SECOND
from gateway.store.alarms import query_alarms
from gateway.web.history import evidence
from gateway.web.history.store import History

log = logging.getLogger(__name__)

_ROUTINE = 100  # cells a second
_REFILL, _MOST_CELLS = 40, 4_000_000  # the allowance: cells a second, and how many can build up
_FOR_ALARMS = _MOST_CELLS // 10  # the part of the allowance that nothing else may spend
_COMMIT_CELLS, _DEVICE_CELLS = 3000, 60  # what a commit, and each device in it, cost besides their points
_INTERVAL = 30  # seconds between saves for one device; for more, times the square root of their number
_SOONEST, _FORGET_EVERY = 2, 10  # seconds between saves, and between deletions should names churn
_MOST_ALARMS, _MOST_COPIES = 2000, 100  # looked at, and given their evidence, at one save


class HistoryWriter:
    def __init__(self, history: History, now: float) -> None:
        self._history = history
        self._allowance: float = _MOST_CELLS
        self._stepped_at = self._saved_at = self._hurried_at = now
        self._forget_at = now

    def step(self, now: float) -> None:
        """Does what is due. `now` is by the monotonic clock."""
        history = self._history
        self._allowance = min(self._allowance + (now - self._stepped_at) * _REFILL, _MOST_CELLS)
        self._stepped_at = now
        if history.forgotten and now >= self._forget_at:
            self._forget_at = now + _FORGET_EVERY
            self._forget()
        with history.buffers() as buffers:
            interval = _INTERVAL * math.sqrt(max(sum(len(each.names) for each in buffers), 1))
            span = max((each.span / SECOND for each in buffers), default=0)
            full = any(each.count >= each.room // 2 for each in buffers)
        waited = now - self._saved_at
        # Readings whose times outrun the clock are a backlog or a replay, of which a kill would lose hours.
        racing = span > 2 * interval and self._allowance > _MOST_CELLS / 2 and not history.problem
        if waited >= interval or (racing and (full or waited >= _SOONEST)):
            self._saved_at = now
            routine = waited * _ROUTINE
            if buffers:
                cells, devices = history.save(max(routine, min(span * _ROUTINE, self._allowance - _FOR_ALARMS)))
                self._spend(max(cells - routine, 0) + (waited < interval) * _overhead(devices))
            self._keep_evidence(self._cleared(ended_after=wall_time() - 2 * DAY * SECOND), wall_time())
        elif history.alarmed and self._allowance > _COMMIT_CELLS and now - self._hurried_at >= _SOONEST:
            self._hurried_at = now
            cells, devices = history.save(self._allowance, set(_emptied(history.alarmed)))
            self._spend(cells + _overhead(devices))

    def finish(self) -> None:
        self._forget()
        self._history.save(math.inf)

    def _spend(self, cells: float) -> None:
        self._allowance = max(self._allowance - cells, 0)

    def _forget(self) -> None:
        """An alarm stays in the log when its device is forgotten, so its evidence is copied first."""
        if names := set(_emptied(self._history.forgotten)):
            self._keep_evidence([fault for fault in self._cleared() if fault[0].raised.device in names], None)
            if not self._history.forget(names):
                self._history.forgotten.extend(names)

    def _cleared(self, ended_after: int | None = None) -> list[list[Alarm]]:
        with suppress(UserError):  # the service looks after its own log
            faults = by_fault(query_alarms(self._history.folder, ended_after=ended_after, limit=_MOST_ALARMS))
            return [fault for fault in faults if fault[0].cleared]
        return []

    def _keep_evidence(self, faults: list[list[Alarm]], now: int | None) -> None:
        lacking = [fault for fault in faults if not evidence.kept_period(self._history, fault[0].raised)]
        # By chance, so that in a flood those that are not ready hold up no others.
        for fault in random.sample(lacking, min(len(lacking), _MOST_COPIES)):
            if evidence.keep(self._history, fault, now):
                self._spend(_COMMIT_CELLS)


def _overhead(devices: int) -> int:
    return _COMMIT_CELLS + devices * _DEVICE_CELLS


def _emptied(names: deque[str]) -> list[str]:
    """Another thread may be adding to them."""
    return [names.popleft() for _ in range(len(names))]


@contextmanager
def recording(folder: Path, quota: int) -> Iterator[History]:
    """A state folder's history, which is saved as time passes and at the end."""
    history, stop = History(folder, quota), threading.Event()
    writer = HistoryWriter(history, time.monotonic())

    def attempt(work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # whatever is wrong with the charts, scoring must go on
            history.close()
            if not history.problem:
                log.exception("The charts' history could not be saved.")
            history.problem = f"The charts' history could not be saved ({error!r}). The log has the details."

    def run() -> None:
        while not stop.is_set():
            history.news.wait(1)
            history.news.clear()
            attempt(lambda: writer.step(time.monotonic()))
        attempt(writer.finish)
        history.close()

    thread = threading.Thread(target=run, name="history", daemon=True)
    thread.start()
    try:
        yield history
    finally:
        stop.set()
        history.news.set()
        thread.join()
