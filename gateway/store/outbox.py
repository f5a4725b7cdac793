"""Messages that no broker has confirmed yet. Changes reach the disk with the state's next commit."""

import sqlite3
import zlib
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

from gateway.store.database import DamagedStateError, translated


class Lane(IntEnum):
    LOCAL_ALARMS = 0
    UPSTREAM_ALARMS = 1
    FRAMES = 2
    NOTIFICATIONS = 3


@dataclass(frozen=True, slots=True)
class Row:
    id: int
    lane: int
    size: int
    readings: int
    topic: str = ""  # under the gateway's prefix
    payload: bytes = b""


class Outbox:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._added: list[tuple[int, int, int, int, bytes, bytes]] = []
        self._removed: set[int] = set()
        # By lane, uncommitted changes included.
        self.rows: Counter[int] = Counter()
        self.bytes: Counter[int] = Counter()
        self.readings = 0  # in the frames
        totals = "SELECT lane, count(*), sum(size), sum(readings) FROM outbox GROUP BY lane"
        for lane, rows, size, readings in database.execute(totals):
            self.rows[lane], self.bytes[lane] = rows, size
            self.readings += readings if lane == Lane.FRAMES else 0
        self.revision = 0  # rises when a commit adds rows
        self.frames_added = 0
        self._shed_until: Counter[int] = Counter()  # by lane, the id of the last row shed

    def add(self, lane: Lane, topic: str, payload: bytes, readings: int = 0) -> None:
        name = topic.encode()
        self._added.append((lane, len(payload), readings, zlib.crc32(name + payload), name, payload))
        self.rows[lane] += 1
        self.bytes[lane] += len(payload)
        if lane == Lane.FRAMES:
            self.frames_added += 1
            self.readings += readings

    def remove(self, row: Row) -> None:
        if row.id > self._shed_until[row.lane]:  # a row can be shed while in flight
            self._removed.add(row.id)
            self.rows[row.lane] -= 1
            self.bytes[row.lane] -= row.size
            self.readings -= row.readings if row.lane == Lane.FRAMES else 0

    def next_after(self, lane: Lane, cursor: int) -> Row | None:
        """The oldest committed row of `lane` with an id above `cursor`."""
        query = "SELECT id, size, readings, checksum, topic, payload FROM outbox WHERE lane = ? AND id > ? ORDER BY id"
        with translated():
            for row_id, size, readings, checksum, topic, payload in self._database.execute(query, (lane, cursor)):
                if not _intact(checksum, topic, payload):
                    raise DamagedStateError(f"row {row_id} of the outbox fails its checksum")
                if row_id not in self._removed:
                    return Row(row_id, lane, size, readings, topic.decode(), payload)
        return None

    def shed(self, lane: Lane, quota: int) -> list[Row]:
        """Removes the lane's oldest rows until the rest fit in `quota` bytes, and returns them."""
        shed = []
        if self.bytes[lane] > quota:
            query = "SELECT id, lane, size, readings FROM outbox WHERE lane = ? ORDER BY id"
            for row in (Row(*columns) for columns in self._database.execute(query, (lane,))):
                if self.bytes[lane] <= quota:
                    break
                if row.id not in self._removed:
                    self.remove(row)
                    self._shed_until[lane] = row.id
                    shed.append(row)
        return shed

    def salvage(self, damaged: sqlite3.Connection, *lanes: Lane) -> None:
        """Adds the rows of `lanes` that can still be read from a damaged database."""
        query = "SELECT id, lane, readings, checksum, topic, payload FROM outbox WHERE id >= ? ORDER BY id"
        cursor, leap = 0, 1
        while leap < 1 << 32:
            try:
                for row_id, lane, readings, checksum, topic, payload in damaged.execute(query, (cursor,)):
                    if not isinstance(row_id, int) or row_id < cursor:
                        raise sqlite3.DatabaseError("rows out of order")
                    cursor, leap = row_id + 1, 1
                    if lane in lanes and isinstance(readings, int) and _intact(checksum, topic, payload):
                        self.add(Lane(lane), topic.decode(), payload, readings)
                return
            except sqlite3.DatabaseError:  # leap ever further to get past the bad page
                cursor, leap = cursor + leap, leap + 1 + leap // 8

    @property
    def dirty(self) -> bool:
        return bool(self._added or self._removed)

    def write(self) -> None:
        self._database.executemany("DELETE FROM outbox WHERE id = ?", [(row_id,) for row_id in self._removed])
        self._database.executemany(
            "INSERT INTO outbox (lane, size, readings, checksum, topic, payload) VALUES (?, ?, ?, ?, ?, ?)", self._added
        )

    def committed(self) -> None:
        self.revision += bool(self._added)
        self._added, self._removed = [], set()


def _intact(checksum: object, topic: object, payload: object) -> bool:
    return isinstance(topic, bytes) and isinstance(payload, bytes) and zlib.crc32(topic + payload) == checksum
