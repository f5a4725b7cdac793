"""Numbers one model's scored readings, and gathers them into frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gateway.records import Bools, Floats, Readings
from gateway.wire.frames.codec import FrameEncoder
from gateway.wire.frames.rests import Rests


@dataclass(frozen=True, slots=True)
class Scored:
    """One reading or more, with what the model made of each."""

    readings: Readings
    scores: Floats
    q: Floats
    t2: Floats

    def take(self, rows: slice | Bools) -> Self:
        return type(self)(self.readings.take(rows), self.scores[rows], self.q[rows], self.t2[rows])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.scores, part.q, part.t2) for part in parts), strict=True)
        return cls(Readings.concatenate([part.readings for part in parts]), *map(np.concatenate, columns))


class Framer:
    def __init__(self, stream: int) -> None:
        self.stream = stream
        self.scored = 0  # readings in the stream so far; each one's index is its id upstream
        self.framed = 0  # how many are in frames; in a replay it is ahead of `scored`
        self._unframed: list[Scored] = []
        self._rests = Rests()

    @property
    def waiting(self) -> int:
        return self.scored - self.framed

    def add(self, scored: Scored) -> None:
        framed_before = max(self.framed - self.scored, 0)
        self.scored += len(scored.readings)
        if self.waiting > 0:
            self._unframed.append(scored.take(slice(framed_before, None)))

    def take(self, encoder: FrameEncoder, devices: int, everything: bool) -> list[tuple[bytes, int]]:
        """Frames of the usual size, or else of all that waits. Each comes with its count of readings."""
        size, waiting = encoder.frame_size(devices), self.waiting
        count = waiting if everything else waiting // size * size
        if count <= 0:
            return []
        scored, frames = Scored.concatenate(self._unframed), []
        for start in range(0, count, size):
            some = scored.take(slice(start, start + size))
            frame = encoder.encode(some.readings, some.scores, self.stream, self.framed, self._rests)
            frames.append((frame, len(some.readings)))
            self.framed += len(some.readings)
        self._unframed = [scored.take(slice(count, None))] if count < waiting else []
        return frames
