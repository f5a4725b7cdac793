"""Finding the spikes and wild values in training readings, so that they blunt neither the model nor the baseline."""

import numpy as np

from gateway.records import Bools, Floats, Ints, Readings

_SPIKE = 6.0  # robust standard deviations
_TAIL, _BEYOND_TAIL = 98, 2.5  # where jumps are a way of life, a spike is far beyond this percentile
_WILD = 10.0  # times a channel's usual range, outside it: such as 65535 from a failed link, for however many rows
_MOST = 0.05  # of the rows; more are no accident
_SAMPLE = 20_000  # rows that set the scales
_GROUPS = 8  # of channels, whose residuals are in memory at once
_CHUNK = 8192  # rows that fit in the processor's cache


def spikes(readings: Readings, rows: Bools) -> Bools:
    """Those of the `rows` in which a channel leaps away from its neighbours in time, or from the other channels."""
    values, order = readings.values, np.argsort(readings.device, kind="stable")
    order = order[rows[order]]
    found, whole, grain = np.zeros(len(order), bool), np.ones(len(order), bool), np.zeros(values.shape[1])
    wild = found.copy()
    for channel in range(len(grain)):
        column = values[:, channel].take(order)
        present = ~np.isnan(column)
        whole &= present
        known = column[present]
        changes = np.abs(np.diff(known))
        # A constant with a spike or two has no grain.
        grain[channel] = changes[changes > 0].min() if np.count_nonzero(changes) > 4 else 0
        wild[present] |= _wild(known)
        found[present] |= _leaps(known, grain[channel])

    # A spike that is small beside a channel's own movement still stands out from the other channels.
    whole &= ~(found | wild)
    calm = order[whole]
    varies, weights = _residual_weights(values[calm[:: len(order) // _SAMPLE + 1]])
    for some in np.array_split(np.arange(len(varies)), _GROUPS):
        for channel, residuals in zip(varies[some].tolist(), weights[some] @ values.T, strict=True):
            found[whole] |= _leaps(residuals.take(calm), grain[channel])

    spiky = np.zeros(len(rows), bool)
    spiky[order] = wild | (found & (found.mean() <= _MOST))
    return spiky


def _wild(series: Floats) -> Bools:
    """A channel that nearly always has one value, such as a flag, has no range to go by."""
    if not len(series):
        return np.zeros(0, bool)
    low, high = np.percentile(series[:: len(series) // _SAMPLE + 1], [100 - _TAIL, _TAIL], method="nearest")
    wild: Bools = (np.abs(series - series.clip(low, high)) > _WILD * (high - low)) & (high > low)
    return wild


def _residual_weights(usual: Floats) -> tuple[Ints, Floats]:
    """The channels that vary, and the weights that give each less what the others imply. It overwrites `usual`."""
    varies = np.flatnonzero((usual != usual[:1]).any(axis=0))
    if len(varies) < 2 or len(usual) <= 3 * len(varies):
        return varies[:0], usual[:0]
    usual -= usual.mean(axis=0)
    products = (usual.T @ usual)[np.ix_(varies, varies)]
    spread = np.sqrt(np.diag(products))
    precision = np.linalg.inv(products / np.outer(spread, spread) + 1e-4 * np.eye(len(varies)))
    weights = np.zeros((len(varies), usual.shape[1]))
    weights[:, varies] = precision / np.diag(precision)[:, None] * spread[:, None] / spread
    return varies, weights


def _leaps(series: Floats, grain: float) -> Bools:
    """Distance from the running median is free of offsets and slow change. One `grain` is never a leap."""
    if len(series) < 5:
        return np.zeros(len(series), bool)
    padded = np.pad(series, 2, mode="reflect")
    size = np.concatenate([_off_median(padded[at : at + _CHUNK + 4]) for at in range(0, len(series), _CHUNK)])
    middle, tail = np.percentile(size[:: len(size) // _SAMPLE + 1], [68, _TAIL])
    leaps: Bools = size > max(_SPIKE * middle, _BEYOND_TAIL * tail, 1.5 * grain)
    return leaps


def _off_median(padded: Floats) -> Floats:
    """How far the middle one of every five values is from their median."""
    a, b, middle, c, d = (padded[shift : shift + len(padded) - 4] for shift in range(5))
    low, high = np.maximum(np.minimum(a, b), np.minimum(c, d)), np.minimum(np.maximum(a, b), np.maximum(c, d))
    size: Floats = np.abs(middle - np.clip(middle, np.minimum(low, high), np.maximum(low, high)))
    return size
