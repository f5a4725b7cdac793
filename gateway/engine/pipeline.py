"""The live stream: drops repeats, joins, scores, and gathers scores into frames.

Its whole state follows from a `dump` and the journal entries that `settle` has returned since, which is how
the service recovers from a crash without writing per-device state at every commit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from gateway.detect.monitor import Change
from gateway.engine.clocks import Clocks
from gateway.engine.engine import Engine
from gateway.engine.join import Join
from gateway.engine.repeats import Fingerprints, Repeats, fingerprints
from gateway.records import Arrays, Floats, JoinRule, Readings, nest, pack_texts, part, unpack_texts
from gateway.wire.frames.codec import FrameEncoder
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.decoder import Decoded
from gateway.wire.payloads.roster import Roster


@dataclass(frozen=True, slots=True)
class Scored:
    """One reading or more, with what the model made of each."""

    readings: Readings
    scores: Floats
    q: Floats
    t2: Floats

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.scores, part.q, part.t2) for part in parts), strict=True)
        return cls(Readings.concatenate([part.readings for part in parts]), *map(np.concatenate, columns))


@dataclass(frozen=True, slots=True)
class Settled:
    """What has happened since the last `settle`."""

    entry: Arrays | None  # for the journal; None if nothing changed
    changes: list[Change]
    scored: Scored | None


@dataclass(frozen=True, slots=True)
class Frame:
    payload: bytes
    readings: int


class Pipeline:
    def __init__(self, engine: Engine, encoder: FrameEncoder, roster: Roster, stream: int) -> None:
        self.engine, self.encoder, self.roster, self._stream = engine, encoder, roster, stream
        self.scored = 0  # readings in the stream so far; each one's index is its id upstream
        self.framed = 0  # how many of them are in frames
        self.clock = 0.0  # seconds spent listening
        self.repeated = 0
        self.clocks = Clocks()
        self.changes: list[Change] = []  # since the last `settle`
        self._repeats = Repeats()
        self.join, self.births = Join(len(engine.model.channels), JoinRule()), Births()
        self._prints: list[Fingerprints] = []  # since the last `settle`
        self._unsettled: list[Scored] = []
        self._unframed: list[tuple[Readings, Floats]] = []
        self._named = 0  # devices whose names are in the journal or the dump

    def take(self, decoded: Decoded) -> None:
        readings = decoded.readings
        self.join.seed(decoded.retained)
        if not len(readings):
            return
        prints = fingerprints(readings, decoded.identity)
        repeat = self._repeats.seen(prints) & decoded.may_repeat
        if repeat.any():
            self.repeated += int(repeat.sum())
            readings, prints = readings.take(~repeat), prints[~repeat]
        self._remember(prints)
        if decoded.updates is not None:
            self.join.add(compress(decoded.updates, (~repeat).tolist()))
            readings = self.join.take(self.roster.names)
        self._score(readings)

    def end_rounds(self, everything: bool = False) -> None:
        """Scores what has waited long enough in the join, or all of it."""
        if everything:
            self.join.finish()
        self.join.tick(self.clock)
        self._score(self.join.take(self.roster.names))

    def settle(self, now: int) -> Settled:
        """Checks for silent devices, and closes a journal entry."""
        changes, self.changes = self.changes + self.engine.monitor.tick(self.clock, now), []
        entry = {"clock": np.array(self.clock), "now": np.array(now)}
        if self._prints or self._unsettled or self.join.changed or self.births.changed:
            entry["names"], self._named = pack_texts(self.roster.names[self._named :]), len(self.roster.names)
            entry["prints"], self._prints = np.concatenate([np.zeros(0, np.uint64), *self._prints]), []
        # The join is not replayed but restored, so that the journal holds whole readings whatever their source.
        if self.join.changed:
            entry |= nest(join=self.join.dump(everything=False))
        if self.births.changed:
            entry |= nest(births=self.births.dump(everything=False))
        if not self._unsettled:
            return Settled(entry if changes or "names" in entry else None, changes, None)
        scored = Scored.concatenate(self._unsettled)
        readings = scored.readings
        self._unsettled = []
        self.clocks.count(readings, now)
        # In a replay, some of the readings are in frames already.
        fresh = slice(max(self.framed - self.scored, 0), None)
        self.scored += len(readings)
        if self.scored > self.framed:
            self._unframed.append((readings.take(fresh), scored.scores[fresh]))
        entry |= {"device": readings.device.astype(np.int32), "time": readings.time, "values": readings.values}
        if readings.held is not None:
            entry["held"] = readings.held
        return Settled(entry, changes, scored)

    def replay(self, entry: Arrays) -> None:
        """Repeats a journal entry. Its alarms were stored with it, so they are not returned again."""
        if "names" in entry:
            self.roster.restore(unpack_texts(entry["names"]))
            self._remember(entry["prints"])
        self._load_sources(entry)
        if "values" in entry:
            device = entry["device"].astype(np.int64)
            self._score(Readings(self.roster.names, device, entry["time"], entry["values"], entry.get("held")))
        self.clock = float(entry["clock"])
        self.settle(int(entry["now"]))

    def frames(self, everything: bool) -> list[Frame]:
        """Encodes the settled readings that fill whole frames, or else all of them."""
        size, waiting = self.encoder.max_readings, self.scored - self.framed
        count = waiting if everything else waiting - waiting % size
        if count <= 0:
            return []
        readings = Readings.concatenate([each for each, _ in self._unframed])
        scores = np.concatenate([each for _, each in self._unframed])
        frames = []
        for start in range(0, count, size):
            rows = slice(start, min(start + size, count))
            payload = self.encoder.encode(readings.take(rows), scores[rows], self._stream, self.framed + start)
            frames.append(Frame(payload, rows.stop - start))
        self.framed += count
        self._unframed = [(readings.take(slice(count, None)), scores[count:])] if count < waiting else []
        return frames

    def switch(self, engine: Engine, encoder: FrameEncoder, now: int) -> None:
        """Goes on with another model or other settings. Frame everything first, and dump afterwards."""
        self.changes += engine.monitor.take_over(self.engine.monitor, now)
        if engine.model.channels != self.engine.model.channels:
            self.join = Join(len(engine.model.channels), self.join.rule)
        self.engine, self.encoder = engine, encoder

    def dump(self) -> Arrays:
        """Call when everything is settled and framed."""
        own = {"names": pack_texts(self.roster.names), "scored": np.array(self.scored), "clock": np.array(self.clock)}
        own |= nest(join=self.join.dump(everything=True), births=self.births.dump(everything=True))
        return own | nest(monitor=self.engine.monitor.dump(), repeats=self._repeats.dump())

    def load(self, arrays: Arrays, framed: int) -> None:
        self.roster.restore(unpack_texts(arrays["names"]))
        self._named = len(self.roster.names)
        self.scored, self.clock, self.framed = int(arrays["scored"]), float(arrays["clock"]), framed
        self.engine.monitor.load(part(arrays, "monitor"), self.roster.names)
        self._repeats.load(part(arrays, "repeats"))
        self._load_sources(arrays)

    def _load_sources(self, arrays: Arrays) -> None:
        if join := part(arrays, "join"):
            self.join.load(join)
        if births := part(arrays, "births"):
            self.births.load(births)

    def _remember(self, prints: Fingerprints) -> None:
        if len(prints):
            self._repeats.remember(prints)
            self._prints.append(prints)

    def _score(self, readings: Readings) -> None:
        if len(readings):
            outcome = self.engine.process(readings)
            self.changes += outcome.changes
            projection = outcome.projection
            self._unsettled.append(Scored(readings, projection.scores, projection.q, projection.t2))
