"""How well the model's scores fit a recording: Q and T² over time, a sample of the scores, and each channel's error."""

import numpy as np

from gateway.engine.runtime import Outcome
from gateway.offline.report.backtest import Setup, spread
from gateway.records import SECOND, Bools, Floats

_POINTS, _DOTS = 400, 1500  # the most that a chart draws


class Overview:
    """It watches a backtest. Stopped readings are left out, and Q and T² are multiples of their limits."""

    def __init__(self, setup: Setup) -> None:
        recording, self._pca = setup.recording, setup.model.pca
        self._start, self._done, self._dots = recording.time_at(0), 0, spread(len(recording), _DOTS)
        points = min(len(recording) // len(recording.names) // 2 + 1, _POINTS)
        self._width = (recording.time_at(-1) - self._start) // points + 1
        self.time: Floats = (self._start + (np.arange(points) + 0.5) * self._width) / SECOND
        self.peaks = np.full((2, points), np.nan)  # of Q and T²
        self._sums, self._counts = np.zeros((2, points)), np.zeros(points)
        self._squares, self._present = np.zeros((2, len(setup.model.channels)))
        self._over = 0
        self.dots = np.zeros((0, 3))  # the first score; the second, or else Q; whether it is in an alarm

    def add(self, outcome: Outcome, alarmed: Bools) -> None:
        readings, projection, pca = outcome.readings, outcome.projection, self._pca
        known = outcome.running & ~np.isnan(projection.q)
        q, at = projection.q / pca.q_limit, (readings.time[known] - self._start) // self._width
        for row, ratios in enumerate((q[known], projection.t2[known] / pca.t2_limit)):
            np.add.at(self._sums[row], at, ratios)
            np.fmax.at(self.peaks[row], at, ratios)
        np.add.at(self._counts, at, 1.0)
        self._over += int(np.count_nonzero(q[known] > 1))
        self._squares += (projection.residual[known] ** 2).sum(axis=0)
        self._present += (~np.isnan(readings.values[known])).sum(axis=0)

        rows = self._dots[(self._dots >= self._done) & (self._dots < self._done + len(readings))] - self._done
        rows, scores = rows[known[rows]], projection.scores
        dots = np.column_stack([scores[rows, 0], scores[rows, 1] if pca.k > 1 else q[rows], alarmed[rows]])
        self.dots, self._done = np.concatenate([self.dots, dots]), self._done + len(readings)

    @property
    def means(self) -> Floats:
        return self._sums / np.where(self._counts, self._counts, np.nan)

    @property
    def over_limit(self) -> float:
        """The share of readings whose Q is over its limit."""
        return float(self._over / max(self._counts.sum(), 1))

    @property
    def error(self) -> Floats:
        """(channels,) the root mean square error of values rebuilt from the scores alone; NaN without values."""
        error: Floats = self._pca.scale * np.sqrt(self._squares / np.where(self._present, self._present, np.nan))
        return error
