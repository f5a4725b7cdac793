"""The baseline of a model from release 0.1.0, as today's detector needs it.

That release stored the covariance of three consecutive readings, which is a vector autoregression. Readings drawn from
it stand in for the training rows. They are Gaussian and have one mode, so the stored peaks are kept where higher.
"""

import base64
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.calibration import learn_baseline
from gateway.detect.adaptive.charts import JUMP, LEVEL, NOISE, RESIDUAL, SURPRISE
from gateway.detect.adaptive.runs import STILL
from gateway.detect.adaptive.training import as_stream
from gateway.records import SECOND, Floats, Readings

_MOST_CELLS = 2**18  # that are drawn, since this is done at every start
_FARTHEST = 6.0  # sd; keeps an autoregression that is barely stable from running away


def upgraded(stored: Mapping[str, Any], period: float | None) -> Baseline:
    """`period` is the seconds between the training rows, if they had times."""
    mean, scale, usual = (np.array(stored[key], np.float64) for key in ("mean", "scale", "usual"))
    width, rows = len(mean), int(stored["rows"])
    whitening = np.zeros((3 * width, 3 * width))
    whitening[np.tril_indices(3 * width)] = np.frombuffer(base64.b64decode(stored["whitening"]), "<f4")
    values = mean + scale * _drawn(whitening[-width:], min(rows, _MOST_CELLS // width))
    time = np.arange(len(values)) * round((period or 1) * SECOND)
    readings = Readings([""], np.zeros(len(values), np.int64), time, values)
    baseline = learn_baseline(as_stream(readings, np.zeros(len(values), bool), timed=period is not None))

    missing, stuck, step, spike, level, noise = usual[:-2].reshape(6, width)
    longest = np.concatenate([missing, np.where(STILL * stuck < rows, stuck, np.inf)])
    peaks, spreads, units = baseline.peaks.copy(), baseline.spreads, scale / baseline.scale
    if not stored["steady"]:
        peaks[LEVEL] = np.maximum(peaks[LEVEL], level * units)
        peaks[RESIDUAL] = np.maximum(peaks[RESIDUAL], (level + spike) * units)
        peaks[NOISE] = np.maximum(peaks[NOISE], np.log1p(noise))
        peaks[JUMP] = np.maximum(peaks[JUMP], (step > 0) * tuning.ISOLATED)
        peaks[SURPRISE] = max(peaks[SURPRISE], usual[-2])
    return replace(
        baseline,
        habits=replace(baseline.habits, rows=rows, longest=longest),
        unlike=bool(stored["unlike"]),
        machine=None,
        spreads=replace(
            spreads,
            seconds=spreads.seconds * rows / len(values),
            wanders=not stored["steady"],
            grain=np.array(stored["resolution"]) * units,
        ),
        peaks=peaks,
    )


def _drawn(innovation: Floats, rows: int) -> Floats:
    """`innovation` (channels, 3 * channels) turns three consecutive readings into white noise."""
    width = len(innovation)
    colour = np.linalg.inv(innovation[:, -width:])
    carry = -colour @ innovation[:, :-width]
    values: Floats = np.random.default_rng(0).standard_normal((rows + 2, width)) @ colour.T
    for row in range(2, len(values)):
        values[row] = (values[row] + carry @ values[row - 2 : row].ravel()).clip(-_FARTHEST, _FARTHEST)
    return values[2:]
