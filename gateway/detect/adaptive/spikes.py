"""Finding the spikes in training readings, so that they blunt neither the model nor the baseline."""

import numpy as np

from gateway.records import Bools, Floats, Ints, Readings

_SPIKE = 6.0  # robust standard deviations
_TAIL, _BEYOND_TAIL = 98, 2.5  # where jumps are a way of life, a spike is far beyond this percentile
_MOST = 0.05  # of the rows; more are no accident
_SAMPLE = 20_000  # rows that set the scales
_CHUNK = 8192  # rows that fit in the processor's cache


def spikes(readings: Readings) -> Bools:
    """The rows in which a channel leaps away from its neighbours in time, or from the other channels."""
    order = np.argsort(readings.device, kind="stable")
    series = by_channel(readings.values, order)
    found, whole, grain = np.zeros(len(order), bool), np.ones(len(order), bool), np.zeros(len(series))
    for channel, values in enumerate(series):
        present = ~np.isnan(values)
        whole &= present
        known = values[present]
        changes = np.abs(np.diff(known))
        # A constant with a spike or two has no grain.
        grain[channel] = changes[changes > 0].min() if np.count_nonzero(changes) > 4 else 0
        found[present] |= _leaps(known, grain[channel])

    # A spike that is small beside a channel's own movement still stands out from the other channels.
    whole &= ~found
    usual = series[:, np.flatnonzero(whole)[:: len(order) // _SAMPLE + 1]]
    varies = np.flatnonzero((usual != usual[:, :1]).any(axis=1))
    if len(varies) > 1 and usual.shape[1] > 3 * len(varies):
        spread = usual[varies].std(axis=1)
        precision = np.linalg.inv(np.corrcoef(usual[varies]) + 1e-4 * np.eye(len(varies)))
        weights = np.zeros((len(varies), len(series)))
        weights[:, varies] = precision / np.diag(precision)[:, None] * spread[:, None] / spread
        for at in range(0, len(order), _CHUNK):  # in place, to save a copy of the table
            series[: len(varies), at : at + _CHUNK] = weights @ series[:, at : at + _CHUNK]
        for channel, residuals in zip(varies.tolist(), series, strict=False):
            found[whole] |= _leaps(residuals[whole], grain[channel])

    spiky = np.empty_like(found)
    spiky[order] = found if found.mean() <= _MOST else False
    return spiky


def by_channel(values: Floats, order: Ints) -> Floats:
    """(channels, rows) with the rows in this order."""
    series = np.empty((values.shape[1], len(order)))
    for at in range(0, len(order), _CHUNK):
        series[:, at : at + _CHUNK] = values.take(order[at : at + _CHUNK], axis=0).T
    return series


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
