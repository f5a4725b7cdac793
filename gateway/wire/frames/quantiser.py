"""Choosing the whole numbers of a packed frame, so that every value comes back within its bound.

The encoder computes what the decoder will, and corrects what misses. Nothing here is part of the format:
any numbers that hold the bound make a valid frame.
"""

import zlib
from collections.abc import Callable

import numpy as np

from gateway.pca.projection import Pca
from gateway.records import Bools, Floats, Ints, usable
from gateway.wire.frames.bounds import DEFAULT_BOUND_SD
from gateway.wire.frames.integers import changes, estimated_bits, inverse
from gateway.wire.frames.packed import BOUNDED, EXACT, MISSING, Packed, code_of, step_of

# Rounding the scores adds this share to the model's own squared error, or 0.85% to its RMSE.
_ADDED_ERROR = 0.017
# This share of each bound is left for the floating-point rounding of a decoder, in whatever order it sums.
_MARGIN = 2.0**-10
_LARGEST_SCORE = 2.0**40  # in steps
# With corrections in more than this share of its readings, a frame is also tried without scores.
_MISFIT = 0.05
_HOPELESS = 1.5  # times the size with scores


class Quantiser:
    def __init__(self, pca: Pca, bounds: Floats) -> None:
        self._pca = pca
        bounds = np.minimum(bounds, 2.0**64 * pca.residual_sd)  # keeps the sums below finite
        self._limit = bounds * (1 - _MARGIN)
        # Numbers up to this size can be summed without using up the margin.
        self._reach = bounds * _MARGIN / (4 * (pca.k + 8) * np.finfo(np.float64).eps)
        self._score_code = int(code_of(_score_step(pca, bounds)))
        self._held_codes = code_of(self._limit / pca.residual_sd)
        self._rounded_codes = code_of(2 * self._limit / pca.residual_sd)

    def pack(self, values: Floats, scores: Floats, order: Ints, write: Callable[[Packed], bytes]) -> bytes:
        """The frame for values (n, channels) with scores (n, k). `order` groups the rows by device."""
        step = step_of(self._score_code)
        scored = np.abs(scores) @ np.ones(self._pca.k) < _LARGEST_SCORE * step
        whole = np.rint(np.where(scored[:, None], scores, 0.0) / step)
        residual = values - self._pca.reconstruct(whole * step)
        # A reading whose scores cannot be written is sent exactly; the decoder then projects it.
        size = np.where(scored, np.abs(whole) @ np.full(self._pca.k, step), np.inf)
        packed, missed = self._correct(values, residual, size, whole.T.astype(np.int64), order)
        frame = write(packed)
        if missed <= _MISFIT * len(values) or self._size_of_changes(values, order) > _HOPELESS * len(frame):
            return frame
        no_scores = np.zeros((0, len(values)), np.int64)
        direct, _ = self._correct(values, values - self._pca.mean, np.zeros(len(values)), no_scores, order)
        # Both hold the bound, but scores often come well within it. Four times the error must halve the bytes.
        frames = [(frame, self._rms_error(packed, values)), (write(direct), self._rms_error(direct, values))]
        return min(frames, key=lambda pair: (len(pair[0]) * np.sqrt(pair[1]), len(pair[0])))[0]

    def _size_of_changes(self, values: Floats, order: Ints) -> int:
        """Roughly the bytes of a frame without scores, which is slow to make for values that move fast."""
        moves = np.diff(usable(values).take(order, axis=0), axis=0) / self._step(self._rounded_codes)
        steps = np.rint(np.fmin(np.fmax(moves, -127), 127)).astype(np.int8)
        return len(zlib.compress(steps.T.tobytes(), 1))

    def _rms_error(self, packed: Packed, values: Floats) -> float:
        errors = np.where(packed.states.T == BOUNDED, packed.values(self._pca) - values, 0.0) / self._pca.residual_sd
        return float(np.linalg.norm(errors) / np.sqrt(errors.size))

    def _correct(self, values: Floats, residual: Floats, size: Floats, scores: Ints, order: Ints) -> tuple[Packed, int]:
        """Also counts the readings that the scores alone would miss. `size` is each one's sum of |score|."""
        pca = self._pca
        states, corrections = np.zeros((2, *values.T.shape), np.int64)
        codes = np.zeros(len(pca.mean), np.int64)
        within = np.abs(residual) <= self._limit
        if within.all() and (2 * (np.abs(pca.mean) + pca.scale * size.max()) < self._reach).all():
            return Packed(self._score_code, scores, states, codes, corrections, np.zeros(0)), 0

        missing = ~np.isfinite(values)
        exact = ~missing & (np.abs(values) >= self._reach - np.abs(pca.mean) - pca.scale * size[:, None])
        exact |= ~missing & (self._step(self._held_codes) > self._limit)  # a bound below the smallest step
        states[missing.T], states[exact.T] = MISSING, EXACT
        missed = ~(within | missing | exact)
        used = np.flatnonzero(missed.any(axis=0))
        if len(used):
            series = residual.T[used].take(order, axis=1)
            free = states[used].take(order, axis=1) != 0
            codes[used], steps = self._cheapest(_carry_over(series, free), missed.T[used].take(order, axis=1), used)
            corrections[used] = steps.take(inverse(order), axis=1)
        packed = Packed(self._score_code, scores, states, codes, corrections, values.T[exact.T])
        return packed, int(np.count_nonzero((missed | exact).any(axis=1)))

    def _cheapest(self, series: Floats, missed: Bools, used: Ints) -> tuple[Ints, Ints]:
        """Codes and corrections for the `used` channels, each by the method that suits it.

        Rounding to steps of twice the bound suits a channel that moves fast. Half that step leaves a choice of
        two corrections, so a slow or noisy channel can keep one for long.
        """
        rounded = np.rint(series / self._step(self._rounded_codes)[used, None]).astype(np.int64)
        held = _where_needed(_hold(series / self._step(self._held_codes)[used, None]), missed)
        fast = _cost(rounded) < _cost(held)
        held[fast] = rounded[fast]
        return np.where(fast, self._rounded_codes[used], self._held_codes[used]), held

    def _step(self, codes: Ints) -> Floats:
        return step_of(codes) * self._pca.residual_sd


def _score_step(pca: Pca, bounds: Floats) -> float:
    """Rounding to a step adds step² / 12 to the variance of each score."""
    noise = pca.residual_sd / pca.scale
    squared_error = float(noise @ noise)
    loading = np.maximum(np.linalg.norm(pca.components, axis=0), 1e-9)
    step = min(
        np.sqrt(12 * _ADDED_ERROR * squared_error / pca.k),
        np.sqrt(squared_error / (len(noise) - pca.k)),  # a score's own noise
        (np.sqrt(12) * 0.5 * noise / loading).min(),  # no channel gets more than half its noise again
    )
    # Where every bound is looser than the default, the scores can be coarser too.
    return float(step * max(1.0, (bounds / pca.residual_sd).min() / DEFAULT_BOUND_SD))


def _cost(series: Ints) -> Floats:
    return np.minimum(estimated_bits(series), estimated_bits(changes(series)))


def _latest(marked: Bools) -> Ints:
    """For each place along the last axis, the latest marked one up to it, or 0."""
    return np.maximum.accumulate(np.where(marked, np.arange(marked.shape[-1]), 0), axis=-1)


def _carry_over(series: Floats, free: Bools) -> Floats:
    """Where any correction will do, repeats the value before, which costs least."""
    return np.take_along_axis(np.where(free, 0.0, series), _latest(~free), axis=1) if free.any() else series


def _hold(series: Floats) -> Ints:
    """The whole number below or above each value, chosen so that the result changes as seldom as it can."""
    flat = series.ravel()
    below = np.floor(flat).astype(np.int64)
    moves = changes(below)
    moves[:: series.shape[1]] = 2  # a new series has nothing to keep
    starts = np.flatnonzero(moves != 0)  # of runs that have the same two choices
    move, following = moves[starts], np.append(moves[starts[1:]], 0)
    # When a change cannot be avoided, lean the way that the series goes next, or at its end to the nearer number.
    lean = following > 0
    last = np.append(starts[1:] % series.shape[1] == 0, True)
    lean[last] = flat[starts[last]] - below[starts[last]] > 0.5
    # A move of one shares a number with the run before. Along a slope, keeping that number means taking the upper
    # and the lower choice in turn; anywhere else the shared number is the one to lean to anyway.
    slope = move == np.where(lean, 1, -1)
    anchor = _latest(~slope)
    upper = lean[anchor] ^ ((np.arange(len(starts)) - anchor) % 2 == 1)
    return np.repeat(below[starts] + upper, np.diff(starts, append=len(flat))).reshape(series.shape)


def _where_needed(corrections: Ints, missed: Bools) -> Ints:
    """Without the runs of one correction in which no value needs any: they would only make good values worse."""
    flat = corrections.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    needed = np.logical_or.reduceat(missed.ravel(), starts)
    return np.where(np.repeat(needed, np.diff(starts, append=len(flat))), flat, 0).reshape(corrections.shape)
