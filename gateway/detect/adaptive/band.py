"""The normal band that charts draw around each channel's expected value. No alarm depends on it."""

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.charts import LEVEL, weights_of
from gateway.detect.adaptive.mixture import Expected
from gateway.detect.adaptive.tiles import Singles
from gateway.detect.findings import Band
from gateway.records import Floats


def band_of(baseline: Baseline, expected: Expected, values: Singles | Floats, limits: Singles, single: bool) -> Band:
    """For a tile of standardised `values`, and its devices' limits. The values are `single` readings, or blocks.

    The band reaches as far as a lasting difference must go to raise an alarm, and at least as far as healthy
    readings scatter.
    """
    spreads, weights = baseline.spreads, weights_of(expected, baseline.spreads.predicted)
    lasting = limits[:, LEVEL].min(axis=1) / weights
    # The spreads are those of blocks, in which the noise of several readings has partly cancelled.
    variance = spreads.rms**2 + single * (baseline.pace.readings - 1) * spreads.noise**2
    scatter = tuning.BAND * np.sqrt(variance) / np.minimum(weights, 1) + spreads.grain / 2
    centre = values - expected.residual
    half_width = np.where(np.isnan(centre), np.nan, np.maximum(lasting, scatter))
    return Band(baseline.mean + baseline.scale * centre, baseline.scale * half_width)
