"""Which readings of each stream have arrived: what is a repeat, and what is missing."""

import sqlite3
from dataclasses import dataclass

from gateway.receive.inbox import Span
from gateway.records import Ints
from gateway.wire.frames.frame import Header

_OF_STREAM = "WHERE gateway = :gateway AND stream = :stream"
# The usual frame carries on from the stream's last span.
_EXTEND = (
    f"UPDATE spans SET stop = :end, newest = max(newest, :newest) {_OF_STREAM}"
    f" AND start = (SELECT max(start) FROM spans {_OF_STREAM}) AND stop = :first"
)


@dataclass(frozen=True, slots=True)
class Arrival:
    fresh: list[Span]  # the frame's indexes that had not arrived before
    gap: Span | None  # indexes that this frame shows to be missing
    late: int  # how many of the fresh ones had been missing
    rewound: bool  # the gateway has given these indexes to other readings
    opens: bool = False  # it is the first of its stream to arrive


class Sequences:
    """Keeps each stream as its unbroken spans, so that a stream without gaps is one row however long it is."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute

    def add(self, gateway: str, header: Header, times: Ints) -> Arrival:
        first, end = header.first, header.first + header.count
        at = {"gateway": gateway, "stream": header.stream, "first": first, "end": end}
        if self._execute(_EXTEND, at | {"newest": int(times.max())}).rowcount:
            return Arrival([(first, end)], None, 0, False)
        spans = self._around(at)
        # A repeat is never newer than what it repeats. If it is, the gateway's state has gone back in time.
        rewound = any(
            times[max(start - first, 0) : stop - first].max() > newest
            for start, stop, newest in spans
            if start < end and stop > first
        )
        if rewound:
            self._execute(f"DELETE FROM spans {_OF_STREAM} AND start >= :first", at)
            self._execute(f"UPDATE spans SET stop = :first {_OF_STREAM} AND stop > :first", at)
            spans = self._around(at)

        touching = [span for span in spans if span[0] <= end and span[1] >= first]
        edges = [first, *(edge for start, stop, _ in touching for edge in (start, stop)), end]
        fresh = [(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop]
        if fresh:
            starts, stops, newest = zip((first, end, int(times.max())), *touching, strict=True)
            merged = at | {"start": min(starts), "stop": max(stops), "newest": max(newest)}
            self._execute(f"DELETE FROM spans {_OF_STREAM} AND start BETWEEN :start AND :stop", merged)
            self._execute("INSERT INTO spans VALUES (:gateway, :stream, :start, :stop, :newest)", merged)
        if not spans:
            return Arrival(fresh, None, 0, rewound, opens=not rewound)
        lowest, highest = spans[0][0], spans[-1][1]
        gap = (highest, first) if first > highest else (end, lowest) if end < lowest else None
        return Arrival(fresh, gap, sum(stop - start for start, stop in fresh if lowest < start < highest), rewound)

    def missing(self) -> dict[str, int]:
        """By gateway, the readings that lie between others that have arrived."""
        return dict(
            self._execute(
                "SELECT gateway, sum(lack) FROM (SELECT gateway, max(stop) - min(start) - sum(stop - start) AS lack"
                " FROM spans GROUP BY gateway, stream) WHERE lack GROUP BY gateway"
            )
        )

    def _around(self, at: dict[str, object]) -> list[tuple[int, int, int]]:
        """In order: the spans that start within the frame, and one on either side."""
        select = f"SELECT start, stop, newest FROM spans {_OF_STREAM}"
        return [
            *self._execute(f"{select} AND start < :first ORDER BY start DESC LIMIT 1", at),
            *self._execute(f"{select} AND start BETWEEN :first AND :end ORDER BY start", at),
            *self._execute(f"{select} AND start > :end ORDER BY start LIMIT 1", at),
        ]
