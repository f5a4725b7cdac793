"""The normal band that charts draw around each channel's expected value. No alarm depends on it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.blocks import Blocks
from gateway.detect.adaptive.charts import LEVEL, weights_of
from gateway.detect.adaptive.mixture import Expected
from gateway.detect.adaptive.tiles import Singles
from gateway.detect.findings import Band, Judged
from gateway.records import Floats, Ints, Readings

_SCATTER = 4.0  # times a healthy residual's usual size


def _band(baseline: Baseline, values: Floats, residual: Singles, spread: Singles, limits: Singles) -> Band:
    """It reaches as far as a lasting difference must go to raise an alarm, and at least as far as health scatters."""
    spreads, weights = baseline.spreads, weights_of(spread, baseline.spreads.predicted)
    scatter = _SCATTER * spreads.rms / np.minimum(weights, 1) + spreads.grain / 2
    expected = baseline.mean + baseline.scale * (baseline.standardise(values) - residual)
    return Band(expected, np.where(np.isnan(expected), np.nan, baseline.scale * np.maximum(limits / weights, scatter)))


class Recorder:
    """Keeps the blocks that have been judged. Their bands are worked out later and together, which costs less."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._readings: Readings  # the batch that is being judged
        self._parts: list[tuple[NDArray[Any], ...]] = []

    def begin(self, readings: Readings) -> None:
        self._readings = readings

    def add(self, tile: Blocks, expected: Expected, taken: Ints, limits: Singles) -> None:
        real = (np.arange(len(tile.row))[:, None] < taken).nonzero()
        device, time, values = tile.device[real], self._readings.time[tile.row[real]], tile.values[real]
        lowest = limits[:, LEVEL].min(axis=1)[real[1]]
        self._parts.append((device, time, values, expected.residual[real], expected.spread[real], lowest))

    def take(self) -> list[Judged]:
        if not self._parts:
            return []
        device, time, values, residual, spread, limits = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts = []
        band = _band(self._baseline, values, residual, spread, limits)
        return [Judged(Readings(self._readings.names, device, time, values), band)]
