"""The bytes that a recording would have cost: it is cut into frames as the service does it, and some are encoded."""

from array import array
from dataclasses import dataclass

import numpy as np

from gateway.durations import DAY
from gateway.engine.framing import Framer, Scored
from gateway.model import Model
from gateway.offline.report.backtest import spread
from gateway.offline.report.recording import Recording
from gateway.offline.simulate import json_payloads
from gateway.records import SECOND, Floats, Ints, Readings
from gateway.settings import Settings
from gateway.wire.frames.codec import FrameEncoder, decode

MONTH = 30 * DAY
_FRAMES, _MESSAGES = 120, 500  # that are encoded
_HEADER = 10  # readings, about, that cost as much as a frame's header
_REMEMBERED = 4  # readings of each device
_LONGEST_PAUSE = 4 * DAY  # a longer one is a hole in the recording, and not the plant's habit


@dataclass(frozen=True)
class Cost:
    """Of payloads. Rates are for 30 days."""

    each: float  # bytes for a reading
    readings: float
    messages: float

    @property
    def monthly(self) -> float:
        return self.each * self.readings


@dataclass(frozen=True)
class Framed(Cost):
    errors: Floats  # (channels,) the furthest that a value came back from its reading
    ranges: Floats  # (channels,) of the recording

    @property
    def roughness(self) -> Floats:
        """(channels,) the error as a share of the range; 0 for a constant."""
        return self.errors / np.where(self.ranges > 0, self.ranges, np.inf)


def encoder_of(model: Model, settings: Settings) -> FrameEncoder:
    return FrameEncoder(model, settings.encoding, settings.bound, settings.bound_sd)


def plain_costs(model: Model, recording: Recording, readings: float) -> tuple[Cost, Cost]:
    """Of a message for each reading: as JSON, and as nothing but its values in float32."""
    sample = recording.take(spread(len(recording), _MESSAGES)).read()
    as_json = float(np.mean(list(map(len, json_payloads(sample, model.channels)))))
    return Cost(as_json, readings, readings), Cost(4 * len(model.channels), readings, readings)


def framed_cost(model: Model, settings: Settings, recording: Recording, alarms: Ints) -> Framed:
    """`recording` is in order of time, and `alarms` are the times of the raises."""
    encoder, times = encoder_of(model, settings), recording.times()
    devices, months = len(recording.names), _seconds_covered(times) / MONTH
    edges = _frame_edges(times, settings, alarms, encoder.frame_size(devices))
    del times
    counts = np.diff(edges)
    chosen, weights = _sample(counts)
    total, errors = 0.0, np.zeros(len(model.channels))
    for frame, weight in zip(chosen.tolist(), weights.tolist(), strict=True):
        start, framer = int(edges[frame]), Framer(stream=0)
        # What a frame holds depends on each device's last few readings, so those are framed first.
        framer.scored = framer.framed = earlier = max(start - _REMEMBERED * devices, 0)
        if earlier < start:
            _frames(framer, model, encoder, recording.take(slice(earlier, start)).read())
        readings = recording.take(slice(start, edges[frame + 1])).read()
        payloads = _frames(framer, model, encoder, readings)
        total += weight * sum(map(len, payloads))
        back = np.concatenate([decode(payload, model).readings.values for payload in payloads])
        errors = np.fmax(errors, np.fmax.reduce(np.abs(back - readings.values)))
    count = len(recording)
    return Framed(total / count, count / months, len(counts) / months, errors, recording.ranges)


def _frames(framer: Framer, model: Model, encoder: FrameEncoder, readings: Readings) -> list[bytes]:
    projection = model.pca.project(readings.values)
    framer.add(Scored(readings, projection.scores, projection.q, projection.t2))
    return [payload for payload, _ in framer.take(encoder, len(readings.names), everything=True)]


def _frame_edges(times: Ints, settings: Settings, alarms: Ints, size: int) -> Ints:
    """The row at which each frame begins, and last the count of rows.

    The service's timer starts with a reading that finds it idle. Until it runs out, only full frames go.
    """
    wait, edges, start = round(settings.longest_wait * SECOND), array("q"), 0
    hurried = iter(alarms.tolist() if settings.flush is None else ())
    alarm, random = next(hurried, None), np.random.default_rng(0)
    while start < len(times):
        first = int(times[start])
        while alarm is not None and alarm < first:
            alarm = next(hurried, None)
        # A reading that is due just as the timer runs out comes a moment before that, or after, by chance.
        deadline = first + wait - (random.random() < 0.5)
        end = max(int(times.searchsorted(deadline if alarm is None else min(deadline, alarm), "right")), start + 1)
        edges.extend(range(start, end, size))
        start = end
    return np.append(edges, len(times))


def _sample(counts: Ints) -> tuple[Ints, Floats]:
    """Some frames, and how many each stands for. The larger a frame, the likelier it is taken (Hansen and Hurwitz)."""
    if len(counts) <= _FRAMES:
        return np.arange(len(counts)), np.ones(len(counts))
    ends = (counts + _HEADER).cumsum()
    # One from each stretch, at random, since even steps could keep time with the plant's shifts.
    points = (np.arange(_FRAMES) + np.random.default_rng(0).random(_FRAMES)) * ends[-1] / _FRAMES
    chosen = ends.searchsorted(points, "right")
    return chosen, ends[-1] / _FRAMES / (counts[chosen] + _HEADER)


def _seconds_covered(times: Ints) -> float:
    """A recording of shift work ends with its last shift, so the night or the weekend after that is added."""
    seconds, longest, steps = 0.0, 0.0, 0
    for start in range(0, len(times), 1 << 20):
        gaps = np.diff(times[start : start + (1 << 20) + 1]) / SECOND
        gaps = gaps[gaps > 0]
        if len(usual := gaps[gaps <= _LONGEST_PAUSE]):
            gaps = usual
        seconds, longest, steps = seconds + gaps.sum(), max(longest, gaps.max(initial=0)), steps + len(gaps)
    for cycle in (7 * DAY, DAY):
        if seconds > DAY and 0 < -seconds % cycle <= 1.1 * longest:
            return seconds + -seconds % cycle
    return seconds + seconds / steps if steps else 1.0
