"""The history as one whole, in memory and on disk. No failure of it reaches the service.

The service's thread only queues what it has scored. The writer and the HTTP threads take turns at all the rest.
"""

import logging
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from gateway.errors import UserError
from gateway.web.history.archive import FILE, Archive
from gateway.web.history.buffer import FOLD_CELLS, Buffer, Scoring
from gateway.web.history.points import Points

log = logging.getLogger(__name__)
T = TypeVar("T")

_QUEUE_CELLS = 4_000_000  # values that may wait for a slow disk; then the charts get a gap
_QUEUE_COMMITS = 2000
_MOST_BUFFERS = 64  # that cannot be written; each change of channels or of the devices' numbers starts another
_FEWEST_POINTS, _MOST_POINTS, _CHUNK_CELLS = 16, 400, 64_000  # in a chunk
_CELL_BYTES, _CHUNKS_KEPT = 8, 25  # roughly, of a point's channel; and the chunks of a device that have no parent


class History:
    def __init__(self, folder: Path, quota: int) -> None:
        self.folder, self._quota = folder, quota
        self.problem: str | None = None  # why it is not being saved
        self.missed = 0  # readings that found the queue full
        self.news = threading.Event()  # for the writer
        self.alarmed: deque[str] = deque(maxlen=10_000)  # devices whose alarms have changed
        self.forgotten: deque[str] = deque(maxlen=1_000_000)  # devices whose past is yet to be deleted
        self._queue: deque[Scoring] = deque()
        self._queued = self._taken = 0  # cells ever; each is changed by one side only
        self._lock = threading.RLock()
        self._buffers: deque[Buffer] = deque(maxlen=_MOST_BUFFERS)  # oldest first
        self._archive: Archive | None = None

    def record(self, commit: Scoring) -> None:
        """Never waits."""
        waiting = self._queued - self._taken
        if waiting > _QUEUE_CELLS or len(self._queue) > _QUEUE_COMMITS:
            self.missed += len(commit.scored.readings)
            return
        self._queued += commit.scored.readings.values.size
        self._queue.append(commit)
        if waiting + commit.scored.readings.values.size >= FOLD_CELLS:
            self.news.set()

    @contextmanager
    def buffers(self) -> Iterator[deque[Buffer]]:
        """With all that has been recorded. No other thread uses the history meanwhile."""
        with self._lock:
            for _ in range(len(self._queue)):
                commit = self._queue.popleft()
                self._taken += commit.scored.readings.values.size
                if (buffer := next((each for each in self._buffers if each.suits(commit)), None)) is None:
                    self._buffers.append(buffer := Buffer(commit))
                buffer.add(commit)
            yield self._buffers

    def read(self, device: str, channel: str, begin: int, end: int, most: int) -> Points:
        """At most that many points, in order of time."""
        with self.buffers() as buffers:
            parts = [part for buffer in buffers for part in buffer.of(device, channel)]
            parts += (
                self.stored(lambda archive: archive.read(device, channel, begin, end, 2 * (end - begin) // most)) or []
            )
        points = Points.concatenate([Points.none(1), *parts]).within(begin, end)
        points.device[:] = 0
        return points.thinned(most)[0]

    def channels(self, device: str) -> list[str]:
        """All that it has had, the present ones first."""
        with self.buffers() as buffers:
            own = [name for each in reversed(buffers) if each.newest_of(device) is not None for name in each.channels]
            return list(dict.fromkeys(own + (self.stored(lambda archive: archive.channels(device)) or [])))

    def newest(self, device: str) -> int | None:
        """The time of the reading that came last."""
        with self.buffers() as buffers:
            for buffer in reversed(buffers):
                if (time := buffer.newest_of(device)) is not None:
                    return time
            return self.stored(lambda archive: archive.newest(device))

    def save(self, cells: float, devices: Collection[str] | None = None) -> tuple[int, int]:
        """Writes those devices' points, or all, thinned to about that many cells. Returns the cells and the devices."""
        with self.buffers() as buffers:
            chosen = []
            for buffer in buffers:
                buffer.fold()
                own = buffer.newest.keys() & (buffer.newest if devices is None else map(buffer.device, devices))
                points = buffer.points()
                chosen.append((buffer, own, points if devices is None else points.take(np.isin(points.device, [*own]))))
            share = min(cells / max(sum(points.fields[:, 0].size for *_, points in chosen), 1), 1)
            thinned = [(buffer, points.thinned(int(share * len(points)))[0]) for buffer, _, points in chosen]
            if not self.change(lambda archive: self._write(archive, thinned)):
                return 0, 0
            for buffer, own, _ in chosen:
                buffer.drop(own)
            if devices is None:
                buffers.clear()
            return sum(points.fields[:, 0].size for _, points in thinned), sum(len(own) for _, own, _ in chosen)

    def forget(self, devices: Collection[str]) -> bool:
        def delete(archive: Archive) -> None:
            for device in devices:
                archive.forget(device)

        with self.buffers() as buffers:
            for buffer in buffers:
                buffer.drop([at for name in devices if (at := buffer.device(name)) is not None])
            return self.change(delete)

    def change(self, work: Callable[[Archive], None]) -> bool:
        """Returns whether it was done and committed."""

        def commit(archive: Archive) -> bool:
            work(archive)
            archive.commit()
            if self.problem:
                log.info("The charts' history is being saved again.")
            self.problem = None
            return True

        return bool(self.stored(commit))

    def stored(self, work: Callable[[Archive], T]) -> T | None:
        """What `work` makes of the file, or None if that has failed."""
        with self._lock:
            try:
                self._archive = self._archive or Archive(self.folder, self._quota)
                return work(self._archive)
            except (sqlite3.Error, OSError, UserError) as error:
                self.close()
                self._deal_with(error)
                return None

    def close(self) -> None:
        with self._lock:
            if self._archive:
                self._archive.close()
            self._archive = None

    def _write(self, archive: Archive, parts: list[tuple[Buffer, Points]]) -> None:
        fleet = sum(len(buffer.names) * len(buffer.channels) for buffer, _ in parts)
        for buffer, points in parts:
            # The larger the fleet, the fewer points in a chunk, so that the summaries of every device fit the quota.
            fitting = self._quota // 2 // (fleet * _CELL_BYTES * _CHUNKS_KEPT)
            most = max(min(fitting, _MOST_POINTS, _CHUNK_CELLS // len(buffer.channels)), _FEWEST_POINTS)
            for device, own in points.by_device():
                archive.add(buffer.names[device], buffer.channels, own, buffer.newest[device], most)

    def _deal_with(self, error: Exception) -> None:
        path, code = self.folder / FILE, getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT):
            with suppress(OSError):
                for suffix in ("-wal", "-shm"):
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
                aside = path.replace(f"{path}.damaged")
                log.error("%s is damaged (%s), so the charts start afresh. It was moved to %s.", path, error, aside)
                return
        problem = f"The charts' history cannot be saved in {path}: {error}. Scoring and alarms are not affected."
        if not self.problem:
            log.error("%s", problem)
        self.problem = problem
