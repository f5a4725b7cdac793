"""Choosing the whole numbers of a packed frame, so that every value comes back within its bound.

The encoder computes what the decoder will, and gives exactly whatever would miss. Nothing here is part of the format:
any numbers that hold the bound make a valid frame.
"""

import math

import numpy as np

from gateway.pca.projection import Pca
from gateway.records import Bools, Floats, Ints
from gateway.wire.frames.bounds import RESIDUAL_SDS
from gateway.wire.frames.decimals import MOST_MANTISSA, NOT_DECIMAL, Steps, decimals_of_rows
from gateway.wire.frames.exact import NOT_EXACT
from gateway.wire.frames.integers import changes, estimated_bits
from gateway.wire.frames.prediction import LARGEST
from gateway.wire.frames.quantised import CORRECTED, DIRECT, SCORED, Quantised

# Rounding the scores adds this share to the model's own squared error, or 0.85% to its RMSE.
_ADDED_ERROR = 0.017
# This share of each bound is left for the floating-point rounding of a decoder, in whatever order it sums.
_MARGIN = 2.0**-10
_WIDE = 3.0  # residual standard deviations; the scores would often miss a tighter bound
_MISFIT = 0.1  # the share of a channel's values that may need more than the scores
_TRIED = 256  # readings on which the cost of scores is judged
_MOST_STATES = 32
_RUN_BITS = 24  # about what a run of one exact value takes


class Quantiser:
    def __init__(self, pca: Pca, bounds: Floats, faithful: Bools) -> None:
        """The `faithful` channels get round steps, and their states and values at rest come back exactly."""
        self._pca, self._faithful = pca, faithful
        self._bounds = bounds = np.minimum(bounds, 1e100)  # keeps the sums below finite
        self._limit = bounds * (1 - _MARGIN)
        self._widest = Steps.up_to(2 * self._limit)
        rounded = self._widest.rounded()
        self._steps = Steps(
            np.where(faithful, rounded.mantissa, self._widest.mantissa),
            np.where(faithful, rounded.exponent, self._widest.exponent),
        )
        self._sizes = self._steps.sizes

        # Numbers up to this size can be summed without using up the margin.
        reach = bounds * _MARGIN / (8 * (pca.k + 8) * np.finfo(np.float64).eps)
        self._wide = (bounds >= _WIDE * pca.residual_sd) & (2 * np.abs(pca.mean) < reach)
        self._fewest_scored = max(pca.k + 1, len(bounds) // 2)  # channels that repay the scores
        self._uses_scores = np.count_nonzero(self._wide) >= self._fewest_scored
        if self._uses_scores:
            self._score_steps = Steps.up_to(np.full(pca.k, _score_step(pca, bounds, self._wide)))
            self._score_step = step = self._score_steps.sizes[0]
            self._basis = np.ascontiguousarray((step * pca.components * pca.scale).T)
            self._most_steps = min(LARGEST, (reach / 2 / pca.scale)[self._wide].min() / step)  # in a reading's scores

    def quantise(self, values: Floats, scores: Floats, resting: Bools | None, order: Ints) -> Quantised:
        """For values (n, channels), their scores (n, k) and which are at rest. `order` groups rows by device."""
        tries_scores = self._uses_scores and not self._cheaper_without(values, scores, order[:_TRIED])
        values = np.ascontiguousarray(values.T)
        wanted = values == 0  # exactly: a stopped machine must not come back turning slowly
        if resting is not None:
            wanted |= resting.T
        wanted[~self._faithful] = False
        if tries_scores and (with_scores := self._with_scores(values, scores, wanted)):
            return with_scores
        channels = np.arange(len(values))
        steps, series, missed = self._direct(values, wanted, channels)
        return Quantised(0, np.full(len(values), DIRECT), steps, series, _exact(values, missed))

    def _cheaper_without(self, values: Floats, scores: Floats, rows: Ints) -> bool:
        """Scores come well within a wide bound. Whoever chose such a bound would rather have the bytes."""
        if self._faithful[self._wide].any():
            return False
        direct, whole = _nearest(values[rows].T, self._steps)[0], _nearest(scores[rows].T, self._score_steps)[0]
        without, with_scores = (estimated_bits(changes(series)[:, 1:]).sum() for series in (direct, whole))
        return bool(without < with_scores)

    def _with_scores(self, values: Floats, scores: Floats, wanted: Bools) -> Quantised | None:
        """None unless the scores alone give most values of most channels."""
        pca, n = self._pca, values.shape[1]
        whole = np.rint(np.ascontiguousarray(scores.T) / self._score_step)
        # A reading whose scores cannot be written is sent exactly; the decoder then projects it.
        unscored = ~(np.abs(whole).sum(axis=0) <= self._most_steps)
        whole[:, unscored] = 0
        residual = values - self._basis @ whole
        residual -= pca.mean[:, None]
        held = np.abs(residual) <= self._limit[:, None]
        if self._wide.all() and held.all() and not wanted.any() and not unscored.any():  # as most frames are
            return Quantised(pca.k, np.full(len(values), SCORED), self._score_steps, whole.astype(np.int64), None)

        missed = wanted | np.isnan(values)
        missed[:, unscored] = True
        astray = ~(held | missed)
        roles = np.where(self._wide, SCORED, DIRECT)
        for channel in np.flatnonzero((astray | wanted).any(axis=1) & self._wide):
            if np.count_nonzero(astray[channel] | wanted[channel]) > _MISFIT * n + 1:
                roles[channel] = DIRECT
            elif astray[channel].any():
                roles[channel] = CORRECTED
        if np.count_nonzero(roles != DIRECT) < self._fewest_scored:
            return None
        if not roles.any():
            return Quantised(pca.k, roles, self._score_steps, whole.astype(np.int64), _exact(values, missed))

        mantissa, exponent = self._widest.mantissa.copy(), self._widest.exponent.copy()
        series = np.zeros(values.shape, np.int64)
        if len(rows := np.flatnonzero(roles == CORRECTED)):
            series[rows], back = _nearest(residual[rows], self._widest[rows])
            # The margin is halved, or rounding would fail the values that lie midway between two steps.
            missed[rows] |= np.abs(back - residual[rows]) > self._bounds[rows, None] * (1 - _MARGIN / 2)
        if len(rows := np.flatnonzero(roles == DIRECT)):
            steps, series[rows], off = self._direct(values[rows], wanted[rows], rows)
            mantissa[rows], exponent[rows], missed[rows] = steps.mantissa, steps.exponent, off | unscored
        own = roles != SCORED
        steps = Steps(
            np.append(self._score_steps.mantissa, mantissa[own]), np.append(self._score_steps.exponent, exponent[own])
        )
        return Quantised(pca.k, roles, steps, np.vstack([whole.astype(np.int64), series[own]]), _exact(values, missed))

    def _direct(self, values: Floats, wanted: Bools, channels: Ints) -> tuple[Steps, Ints, Bools]:
        """The steps and series of some channels, and the values that those miss."""
        missing = ~np.isfinite(values)
        known = np.where(missing, 0, values) if missing.any() else values
        steps = self._steps_for(known, wanted, channels)
        series, back = _nearest(known, steps)
        errors = np.abs(back - known)
        return steps, series, missing | (errors > self._bounds[channels, None]) | (wanted & (errors > 0))

    def _steps_for(self, values: Floats, wanted: Bools, channels: Ints) -> Steps:
        """Each channel's usual step, or one that suits the decimals which its values have in this frame."""
        usual, sizes, faithful = self._steps[channels], self._sizes[channels], self._faithful[channels]
        decimals = decimals_of_rows(values)
        resolution = np.where(decimals == NOT_DECIMAL, np.nan, 10.0**-decimals)
        # No value lies midway between steps of an odd number of resolutions, so those can exceed twice the bound.
        odd = np.where(faithful, 1, 2 * np.floor(self._limit[channels] / resolution) + 1)
        suits = (odd * resolution >= sizes) & (odd <= MOST_MANTISSA)
        for row in np.flatnonzero(faithful & (resolution < sizes)):
            suits[row] = _best_kept_whole(values[row], wanted[row], sizes[row], decimals[row])
        return Steps(np.where(suits, odd, usual.mantissa).astype(np.int64), np.where(suits, -decimals, usual.exponent))


def _best_kept_whole(values: Floats, wanted: Bools, step: float, decimals: int) -> bool:
    """Whether a channel is a state, or rests so often that all its digits cost less than giving each rest exactly."""
    if decimals == 0 and len(np.unique(values)) <= _MOST_STATES:
        return True
    moved = values[1:] != values[:-1]
    rests = np.count_nonzero(wanted[1:] & moved & (values[1:] != 0))
    return bool(rests * _RUN_BITS > np.count_nonzero(moved) * math.log2(step * 10**decimals))


def _nearest(values: Floats, steps: Steps) -> tuple[Ints, Floats]:
    """The nearest whole numbers of steps, and the values that they stand for."""
    with np.errstate(over="ignore"):
        counts = np.rint(values / steps.sizes[:, None])
    counts[~(np.abs(counts) <= LARGEST)] = 0
    return counts.astype(np.int64), steps.times(counts)


def _exact(values: Floats, missed: Bools) -> Floats | None:
    if not len(places := np.flatnonzero(missed)):
        return None
    exact, given = np.full(values.shape, NOT_EXACT), values.take(places)
    exact.put(places, np.where(np.isfinite(given), given, np.nan))
    return exact


def _score_step(pca: Pca, bounds: Floats, wide: Bools) -> float:
    """Rounding to a step adds step² / 12 to the variance of each score."""
    noise = pca.residual_sd / pca.scale
    squared_error = float(noise @ noise)
    loading = np.maximum(np.linalg.norm(pca.components, axis=0), 1e-9)
    step = min(
        np.sqrt(12 * _ADDED_ERROR * squared_error / pca.k),
        np.sqrt(squared_error / (len(noise) - pca.k)),  # a score's own noise
        (np.sqrt(12) * 0.5 * noise / loading)[wide].min(),  # no channel gets more than half its noise again
    )
    # Where every bound is looser than usual, the scores can be coarser too.
    return float(step * max(1.0, (bounds / pca.residual_sd)[wide].min() / RESIDUAL_SDS))
