"""The live stream of one model: messages to readings, to scores and alarms, to frames."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gateway.engine.clocks import Clocks
from gateway.engine.ingest import Batch, Ingest
from gateway.engine.runtime import Runtime
from gateway.engine.stage import Scored, Stage
from gateway.records import Arrays, Floats, Readings
from gateway.wire.frames.codec import FrameEncoder
from gateway.wire.payloads.decoder import Rejection
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings


@dataclass(frozen=True, slots=True)
class Frame:
    payload: bytes
    readings: int


class Pipeline(Stage):
    def __init__(
        self, stream: int, devices: DeviceRegistry, engine: Runtime, encoder: FrameEncoder, framed: int = 0
    ) -> None:
        super().__init__(stream, devices, engine.monitor)
        self.engine, self.encoder = engine, encoder
        self.ingest, self.clocks = Ingest(engine.model.channels, devices), Clocks()
        self.scored = 0  # readings in the stream so far; each one's index is its id upstream
        self.framed = framed  # how many are in frames; in a replay it is ahead of `scored`
        self._unsettled: list[Readings] = []
        self._unframed: deque[tuple[Readings, Floats]] = deque()

    def open(self, routes: Sequence[PayloadSettings]) -> None:
        self.ingest.open(routes)

    def take(self, batches: Iterable[Batch]) -> list[Rejection]:
        parts, rejections = self.ingest.take(batches)
        if parts:
            self._judge(Readings.concatenate(parts))
        return rejections

    def end_rounds(self, everything: bool = False) -> None:
        """Scores what has waited long enough in the join, or all of it."""
        self._judge(self.ingest.end_rounds(None if everything else self.clock))

    def switch(self, engine: Runtime, encoder: FrameEncoder, now: int) -> None:
        """Goes on with another version or other settings. Frame everything first, and dump afterwards."""
        self.changes += engine.monitor.take_over(self.monitor, now)
        self.engine, self.monitor, self.encoder = engine, engine.monitor, encoder

    def frames(self, everything: bool) -> list[Frame]:
        """Encodes the settled readings that fill whole frames, or else all of them."""
        size = self.encoder.frame_size(len(self.devices.names))
        self.framed, frames = min(self.framed, self.scored), []
        while (waiting := self.scored - self.framed) >= (1 if everything else size):
            readings, scores = self._take_unframed(min(waiting, size))
            frames.append(Frame(self.encoder.encode(readings, scores, self.stream, self.framed), len(readings)))
            self.framed += len(readings)
        return frames

    def dump(self) -> Arrays:
        """Call when everything is settled and framed."""
        return super().dump() | self.ingest.dump() | {"scored": np.array(self.scored)}

    def load(self, arrays: Arrays) -> None:
        super().load(arrays)
        self.ingest.load(arrays)
        self.scored = int(arrays["scored"])

    def _close_entry(self, now: int) -> tuple[Arrays, Scored | None]:
        entry = self.ingest.news()
        if not self._unsettled:
            return entry, None
        # An alarm does not wait for scores, and they cost less for many batches at once.
        readings, self._unsettled = Readings.concatenate(self._unsettled), []
        projection = self.engine.model.pca.project(readings.values)
        scored = Scored(readings, projection.scores, projection.q, projection.t2)
        self.clocks.count(readings, now)
        fresh = slice(max(self.framed - self.scored, 0), None)
        self.scored += len(readings)
        if self.scored > self.framed:
            self._unframed.append((readings.take(fresh), scored.scores[fresh]))
        return entry | readings.arrays(), scored

    def _repeat(self, entry: Arrays) -> None:
        self.ingest.load(entry)
        if "values" in entry:
            self._judge(Readings.of_arrays(entry, self.devices.names))

    def _judge(self, readings: Readings) -> None:
        if len(readings):
            self.changes += self.engine.process(readings).changes
            self._unsettled.append(readings)

    def _take_unframed(self, count: int) -> tuple[Readings, Floats]:
        parts = []
        while count:
            readings, scores = self._unframed.popleft()
            if len(readings) > count:
                self._unframed.appendleft((readings.take(slice(count, None)), scores[count:]))
                readings, scores = readings.take(slice(count)), scores[:count]
            parts.append((readings, scores))
            count -= len(readings)
        return Readings.concatenate([each for each, _ in parts]), np.concatenate([each for _, each in parts])
