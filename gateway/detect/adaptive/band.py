"""The normal band that charts draw around each channel's expected value. No alarm depends on it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.blocks import Blocks
from gateway.detect.adaptive.charts import LEVEL, weights_of
from gateway.detect.adaptive.mixture import Expected
from gateway.detect.adaptive.tiles import Singles
from gateway.detect.findings import Band, Judged
from gateway.records import Floats, Ints, Readings


def band_of(
    baseline: Baseline, values: Floats, residual: Singles, spread: Singles, limits: Singles, single: bool
) -> Band:
    """For `single` readings, or else blocks. Each array is (rows, channels), and `limits` are the `lowest_limits`.

    The band reaches as far as a lasting difference must go to raise an alarm, and at least as far as healthy
    readings scatter.
    """
    spreads, weights = baseline.spreads, weights_of(spread, baseline.spreads.predicted)
    # The spreads are those of blocks, in which the noise of several readings has partly cancelled.
    variance = spreads.rms**2 + single * (baseline.pace.readings - 1) * spreads.noise**2
    scatter = tuning.BAND * np.sqrt(variance) / np.minimum(weights, 1) + spreads.grain / 2
    expected = baseline.mean + baseline.scale * (baseline.standardise(values) - residual)
    return Band(expected, np.where(np.isnan(expected), np.nan, baseline.scale * np.maximum(limits / weights, scatter)))


def lowest_limits(limits: Singles) -> Singles:
    """(devices, channels) the least lasting residual that trips a level chart."""
    lowest: Singles = limits[:, LEVEL].min(axis=1)
    return lowest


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
        lowest = lowest_limits(limits)[real[1]]
        self._parts.append((device, time, values, expected.residual[real], expected.spread[real], lowest))

    def take(self) -> list[Judged]:
        if not self._parts:
            return []
        device, time, values, residual, spread, limits = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts = []
        band = band_of(self._baseline, values, residual, spread, limits, single=False)
        return [Judged(Readings(self._readings.names, device, time, values), band)]
