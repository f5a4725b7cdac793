"""`charts.db`: each device's points as a tree of chunks, and the evidence of alarms, within a quota.

New points are leaves. Every eight chunks of one level get a parent, which sums them up in no more points than one may
have. A chart starts from the chunks that have no parent, and goes down only as far as its width needs, so a year costs
no more than an hour. Space is made by dropping children, whose parent keeps their extremes. Nothing here depends on
the time of day, or on readings coming in order.
"""

import json
import shutil
import sqlite3
import zlib
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gateway.errors import UserError
from gateway.web.history.packing import pack, unpack
from gateway.web.history.points import Points

FILE, FORMAT_VERSION = "charts.db", 1
_FAN_OUT = 8
_MOST_READ = 200  # chunks for one chart, should the same weeks have been replayed again and again
_EVIDENCE_SHARE = 0.25  # of the quota
_RESERVE = 100_000_000  # bytes of the disk that are left to readings and alarms

_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
-- `newest` is the time of the reading that came last, which after a jump of its clock is not the latest.
CREATE TABLE devices (name TEXT PRIMARY KEY, newest INTEGER NOT NULL) WITHOUT ROWID;
-- A device has a series for each list of channels that it has had.
CREATE TABLE series (
    id INTEGER PRIMARY KEY, device TEXT NOT NULL REFERENCES devices ON DELETE CASCADE, channels TEXT NOT NULL,
    UNIQUE (device, channels)
);
-- `first` and `last` are the times of readings, and `width` is that of the points, all in microseconds.
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY, series INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
    parent INTEGER REFERENCES chunks ON DELETE CASCADE, level INTEGER NOT NULL,
    first INTEGER NOT NULL, last INTEGER NOT NULL, width INTEGER NOT NULL, size INTEGER NOT NULL
);
CREATE INDEX chunks_by_series ON chunks (series, parent, level);
CREATE INDEX chunks_by_parent ON chunks (parent) WHERE parent IS NOT NULL;
-- Apart, so that giving a chunk its parent does not write its points again.
CREATE TABLE points (chunk INTEGER PRIMARY KEY REFERENCES chunks ON DELETE CASCADE, packed BLOB NOT NULL);
CREATE TABLE evidence (
    fault TEXT NOT NULL, channel TEXT NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL, packed BLOB NOT NULL,
    UNIQUE (fault, channel)
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Archive:
    """For one thread at a time. Changes last once `commit` has been called."""

    def __init__(self, folder: Path, quota: int) -> None:
        self.path, self._quota = folder / FILE, quota
        self._has_forgotten = False
        self.path.touch(0o600)  # SQLite gives its other files the same mode
        self._database = database = sqlite3.connect(self.path, timeout=1, check_same_thread=False)
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise UserError("a newer pca-gateway wrote it")
            if not version:
                database.executescript(_SCHEMA)
            database.executescript(
                """
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;  -- a power cut may take the last commits, but does no damage
                PRAGMA journal_size_limit = 0;
                PRAGMA wal_autocheckpoint = 250;
                PRAGMA secure_delete = OFF;
                PRAGMA cache_size = -400;
                PRAGMA foreign_keys = ON;
                """
            )
        except BaseException:
            database.close()
            raise

    def close(self) -> None:
        """Drops what has not been committed."""
        self._database.close()

    def add(self, device: str, channels: Sequence[str], points: Points, newest: int, most: int) -> None:
        """`points` are in order of time. A chunk has at most `most`."""
        update = "ON CONFLICT (name) DO UPDATE SET newest = excluded.newest"
        self._database.execute(f"INSERT INTO devices VALUES (?, ?) {update}", (device, newest))
        key = (device, json.dumps(list(channels)))
        self._database.execute("INSERT OR IGNORE INTO series (device, channels) VALUES (?, ?)", key)
        series = self._one("SELECT id FROM series WHERE device = ? AND channels = ?", *key)
        for start in range(0, len(points), most):
            self._insert(series, 0, points.take(slice(start, start + most)), 0)
            level = 0
            while self._sum_up(series, level, most):
                level += 1

    def read(self, device: str, channel: str, begin: int, end: int, width: int) -> list[Points]:
        """One channel's points in that time, in no order. They are no wider than `width` where such are still kept."""
        overlapping = "AND last >= ? AND first <= ? ORDER BY level DESC"
        found = []
        for series, channels in self._series(device):
            if channel not in channels:
                continue
            query = f"SELECT id, width FROM chunks WHERE series = ? AND parent IS NULL {overlapping}"
            waiting, chosen = deque(self._database.execute(query, (series, begin, end))), list[int]()
            while waiting:
                chunk, own_width = waiting.popleft()
                finer = own_width > width and len(waiting) + len(chosen) < _MOST_READ
                if finer and self._has_children(chunk):
                    query = f"SELECT id, width FROM chunks WHERE parent = ? {overlapping}"
                    waiting += self._database.execute(query, (chunk, begin, end))
                else:
                    chosen.append(chunk)
            found += [each.within(begin, end) for each in self._load(chosen, [channels.index(channel)])]
        return found

    def channels(self, device: str) -> list[str]:
        """All that it has had, the latest first."""
        return list(dict.fromkeys(name for _, channels in self._series(device) for name in channels))

    def newest(self, device: str) -> int | None:
        row = self._database.execute("SELECT newest FROM devices WHERE name = ?", (device,)).fetchone()
        return int(row[0]) if row else None

    def forget(self, device: str) -> None:
        self._database.execute("DELETE FROM devices WHERE name = ?", (device,))
        self._has_forgotten = True

    def keep_evidence(self, fault: str, channel: str, begin: int, end: int, points: Points) -> None:
        self._database.execute(
            "REPLACE INTO evidence VALUES (?, ?, ?, ?, ?)", (fault, channel, begin, end, pack(points))
        )

    def evidence_period(self, fault: str) -> tuple[int, int] | None:
        row = self._database.execute("SELECT first, last FROM evidence WHERE fault = ?", (fault,)).fetchone()
        return (int(row[0]), int(row[1])) if row else None

    def evidence(self, fault: str, channel: str) -> Points:
        query = "SELECT packed FROM evidence WHERE fault = ? AND channel = ?"
        for (blob,) in self._database.execute(query, (fault, channel)).fetchall():
            with suppress(zlib.error):
                return unpack(blob)
        return Points.none(1)

    def commit(self) -> None:
        """Keeps to the quota, and gives the disk back what forgotten devices took."""
        held = self.path.stat().st_size
        room = min(self._quota, held + max(shutil.disk_usage(self.path).free - _RESERVE, 1_000_000 - held, 0))
        if self._used() > room:
            self._shrink(int(0.97 * room))  # a little further, so that it is not needed at every commit
        self._database.commit()
        # Other free pages will soon be used again, and closing their gaps would only wear the disk.
        if self._one("PRAGMA page_count") * self._one("PRAGMA page_size") > room or self._has_forgotten:
            self._has_forgotten = False
            self._database.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def _series(self, device: str) -> list[tuple[int, list[str]]]:
        rows = self._database.execute("SELECT id, channels FROM series WHERE device = ? ORDER BY id DESC", (device,))
        return [(series, json.loads(channels)) for series, channels in rows]

    def _insert(self, series: int, level: int, points: Points, width: int) -> int | None:
        blob = pack(points)
        row = (series, level, int(points.first.min()), int(points.last.max()), width, len(blob))
        chunk = self._database.execute("INSERT INTO chunks VALUES (NULL, ?, NULL, ?, ?, ?, ?, ?)", row).lastrowid
        self._database.execute("INSERT INTO points VALUES (?, ?)", (chunk, blob))
        return chunk

    def _sum_up(self, series: int, level: int, most: int) -> bool:
        """Gives a level's chunks a parent, if there are enough of them."""
        where, key = "WHERE series = ? AND parent IS NULL AND level = ?", (series, level)
        rows = self._database.execute(f"SELECT id, width FROM chunks {where}", key).fetchall()
        if len(rows) < _FAN_OUT:
            return False
        if parts := self._load([chunk for chunk, _ in rows], None):
            points, width = Points.concatenate(parts).thinned(most)
            parent = self._insert(series, level + 1, points, max(width, *(own for _, own in rows)))
            # Children that say no more than their parent are not worth keeping, unless they have children.
            if len(points) < sum(map(len, parts)) or any(self._has_children(chunk) for chunk, _ in rows):
                self._database.execute(f"UPDATE chunks SET parent = ? {where}", (parent, *key))
        self._database.execute(f"DELETE FROM chunks {where}", key)
        return True

    def _has_children(self, chunk: int) -> bool:
        return bool(self._one("SELECT count(*) FROM chunks WHERE parent = ?", chunk))

    def _load(self, chunks: list[int], channels: list[int] | None) -> list[Points]:
        """A damaged chunk is left out, and shows as a gap."""
        parts = []
        for chunk in chunks:
            for (blob,) in self._database.execute("SELECT packed FROM points WHERE chunk = ?", (chunk,)).fetchall():
                with suppress(zlib.error):
                    parts.append(unpack(blob, channels))
        return parts

    def _shrink(self, room: int) -> None:
        """Drops the oldest of whichever level takes most, so that each ends up with a like share of the room."""
        database = self._database
        excess = self._one("SELECT total(length(packed)) FROM evidence") - _EVIDENCE_SHARE * room
        while excess > 0:
            oldest = "(SELECT min(rowid) FROM evidence)"
            excess -= self._one(f"SELECT length(packed) FROM evidence WHERE rowid = {oldest}")
            database.execute(f"DELETE FROM evidence WHERE rowid = {oldest}")
        families: dict[int, deque[tuple[int, int]]] = {}  # by level, each parent and its children's size, oldest first
        query = "SELECT level, parent, sum(size) FROM chunks WHERE parent IS NOT NULL GROUP BY parent ORDER BY parent"
        for level, parent, size in database.execute(query):
            families.setdefault(level, deque()).append((parent, size))
        sizes = {level: sum(size for _, size in each) for level, each in families.items()}
        while any(sizes.values()) and self._used() > room:
            level = max(sizes, key=sizes.__getitem__)
            parent, size = families[level].popleft()
            database.execute("DELETE FROM chunks WHERE parent = ?", (parent,))
            sizes[level] -= size
        # Only summaries are left, and the oldest of those must go too. That is how a history ends.
        for table in ("chunks", "evidence"):
            oldest = f"DELETE FROM {table} WHERE rowid = (SELECT min(rowid) FROM {table})"
            while self._used() > room and database.execute(oldest).rowcount:
                pass
        database.execute("DELETE FROM series WHERE NOT EXISTS (SELECT 1 FROM chunks WHERE series = series.id)")
        database.execute("DELETE FROM devices WHERE name NOT IN (SELECT device FROM series)")

    def _used(self) -> int:
        return (self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")) * self._one("PRAGMA page_size")

    def _one(self, query: str, *values: object) -> int:
        return int(self._database.execute(query, values).fetchone()[0])
