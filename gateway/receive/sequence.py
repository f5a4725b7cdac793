"""Which indexes of each stream have arrived, and so where it has holes."""

import sqlite3
from dataclasses import dataclass

from gateway.clock import wall_time
from gateway.receive.inbox import Span
from gateway.records import Ints
from gateway.wire.frames.frame import Header

MAX_SPANS = 100_000  # past this, the streams that have been quiet for longest are forgotten

_OF_STREAM = "WHERE gateway = :gateway AND stream = :stream"
# The usual frame carries on from the stream's last span.
_EXTEND = (
    f"UPDATE spans SET stop = :end, touched = :now {_OF_STREAM}"
    f" AND start = (SELECT max(start) FROM spans {_OF_STREAM}) AND stop = :first"
)


@dataclass(frozen=True, slots=True)
class Arrival:
    fresh: list[Span]  # the frame's indexes that had not arrived before
    gap: Span | None  # indexes that this frame shows to be missing
    late: int  # how many of the fresh ones had been missing
    opens: bool = False  # it is the first of its stream to arrive


class Sequences:
    """Keeps each stream as its unbroken spans, so that a stream without gaps is one row however long it is."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute
        self._spans: int = self._execute("SELECT count(*) FROM spans").fetchone()[0]
        self._upgraded = set(self._execute("SELECT gateway, stream FROM inherited"))

    def add(self, gateway: str, header: Header) -> Arrival:
        first, end = header.first, header.first + header.count
        at = {"gateway": gateway, "stream": header.stream, "first": first, "end": end, "now": wall_time()}
        if self._execute(_EXTEND, at).rowcount:
            return Arrival([(first, end)], None, 0)
        spans = self._around(at)
        touching = [span for span in spans if span[0] <= end and span[1] >= first]
        if fresh := _outside(first, end, touching):
            starts, stops = zip((first, end), *touching, strict=True)
            merged = at | {"start": min(starts), "stop": max(stops)}
            self._execute(f"DELETE FROM spans {_OF_STREAM} AND start BETWEEN :start AND :stop", merged)
            self._execute("INSERT INTO spans VALUES (:gateway, :stream, :start, :stop, :now)", merged)
            self._spans += 1 - len(touching)
            if self._spans > MAX_SPANS:
                self._forget_quiet()
        if not spans:
            return Arrival(fresh, None, 0, opens=True)
        lowest, highest = spans[0][0], spans[-1][1]
        gap = (highest, first) if first > highest else (end, lowest) if end < lowest else None
        return Arrival(fresh, gap, sum(stop - start for start, stop in fresh if lowest < start < highest))

    def missing(self) -> dict[str, int]:
        """By gateway, the readings that lie between others that have arrived."""
        totals = self._execute(
            "SELECT gateway, total(lack) FROM (SELECT gateway, max(stop) - min(start) - sum(stop - start) AS lack"
            " FROM spans GROUP BY gateway, stream) WHERE lack GROUP BY gateway"
        )
        return {gateway: int(total) for gateway, total in totals}

    def unseen_before_upgrade(self, gateway: str, header: Header, times: Ints) -> list[Span]:
        """The frame's indexes, less those that were written under format 1, which kept no frames to compare with.

        It kept the newest time of each span. That is weak evidence, so it serves only for what is sent again just
        after the upgrade: until the stream's first new reading, and never for a clock that is stuck or ahead.
        """
        first, end = header.first, header.first + header.count
        if (gateway, header.stream) not in self._upgraded:
            return [(first, end)]
        at = {"gateway": gateway, "stream": header.stream, "first": first, "end": end}
        query = f"SELECT start, stop, newest FROM inherited {_OF_STREAM} AND start < :end AND stop > :first ORDER BY 1"
        seen = []
        for start, stop, newest in self._execute(query, at).fetchall():
            shared = times[max(start - first, 0) : stop - first]
            if shared.max() <= newest and shared.min() < newest:
                seen.append((start, stop))
        if unseen := _outside(first, end, seen):
            self._execute(f"DELETE FROM inherited {_OF_STREAM}", at)
            self._upgraded.remove((gateway, header.stream))
        return unseen

    def _around(self, at: dict[str, object]) -> list[Span]:
        """In order: the spans that start within the frame, and one on either side."""
        select = f"SELECT start, stop FROM spans {_OF_STREAM}"
        return [
            *self._execute(f"{select} AND start < :first ORDER BY start DESC LIMIT 1", at),
            *self._execute(f"{select} AND start BETWEEN :first AND :end ORDER BY start", at),
            *self._execute(f"{select} AND start > :end ORDER BY start LIMIT 1", at),
        ]

    def _forget_quiet(self) -> None:
        """Whole streams go, since a span that went alone would look like a hole."""
        streams = self._execute("SELECT gateway, stream FROM spans GROUP BY 1, 2 ORDER BY max(touched)").fetchall()
        for stream in streams:
            if self._spans > 0.9 * MAX_SPANS:
                self._spans -= self._execute("DELETE FROM spans WHERE gateway = ? AND stream = ?", stream).rowcount


def _outside(first: int, end: int, spans: list[Span]) -> list[Span]:
    """What is left of the indexes `first` to `end` without `spans`, which are in order and each touch them."""
    edges = [first, *(edge for span in spans for edge in span), end]
    return [(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop]
