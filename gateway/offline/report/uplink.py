"""The bytes that a recording would have cost, from real frames of samples of it."""

from dataclasses import dataclass

import numpy as np

from gateway.model import Model
from gateway.offline.report.backtest import spread
from gateway.offline.simulate import float32_payloads, json_payloads
from gateway.records import SECOND, Readings
from gateway.settings import Settings
from gateway.wire.frames.codec import FrameEncoder

_FLUSHES = (600, 3600)  # seconds, to compare with the one that is set
_FRAMES, _MESSAGES = 30, 500  # sampled


@dataclass(frozen=True)
class Cost:
    label: str
    bytes: float  # of payload, for each reading


def costs(model: Model, encoder: FrameEncoder, settings: Settings, readings: Readings) -> list[Cost]:
    """First the readings as JSON, then the frames as they are set, then other ways. `readings` are in order of time."""
    sample = readings.take(spread(len(readings), _MESSAGES))
    as_json, as_floats = (
        Cost(f"Every reading as {name}", float(np.mean(list(map(len, encode(sample))))))
        for name, encode in (("JSON", json_payloads), ("float32", float32_payloads))
    )
    frames = [
        Cost(f"{settings.encoding.capitalize()} frames, --flush {flush:g}", _framed(model, encoder, readings, flush))
        for flush in (settings.longest_wait, *(longer for longer in _FLUSHES if longer > settings.longest_wait))
    ]
    return [as_json, *frames, as_floats]


def _framed(model: Model, encoder: FrameEncoder, readings: Readings, flush: float) -> float:
    # Starts are sampled by reading, so the mean of the frames' costs for each reading is the recording's.
    sizes = []
    for start in spread(len(readings), _FRAMES).tolist():
        end = int(readings.time.searchsorted(readings.time[start] + round(flush * SECOND)))
        part = readings.take(slice(start, min(max(end, start + 1), start + encoder.max_readings)))
        sizes.append(len(encoder.encode(part, model.pca.project(part.values).scores, 0, start)) / len(part))
    return float(np.mean(sizes))
