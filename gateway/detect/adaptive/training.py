"""Training readings made fit to learn a baseline from: one stream, without its spikes."""

from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive.method import after_gap
from gateway.records import Bools, Floats, Ints, Readings

_MOST_CELLS = 2**20  # more would add time and nothing else
_STRETCH = 1024  # rows kept together when there are more
_SPIKE = 6.0  # robust standard deviations
_TAIL, _BEYOND_TAIL = 98, 2.5  # where jumps are a way of life, a spike is far beyond this percentile
_MOST_SPIKES = 0.05  # of the rows


@dataclass(frozen=True)
class Stream:
    values: Floats  # device after device, with a row of NaN at every break
    fleet: bool
    resolution: Floats  # (channels,) the smallest change; 0 for a constant
    longest_runs: Floats  # (2 * channels,) of missing values, then of repeats


def as_stream(readings: Readings, left_out: Bools) -> Stream:
    order = np.argsort(readings.device, kind="stable")
    device, time, values = readings.device[order], readings.time[order], readings.values[order]
    first = np.concatenate([[True], device[1:] != device[:-1]])
    resolution, longest_runs = _changes(values, first, None if readings.held is None else readings.held[order])
    values[left_out[order]] = np.nan
    # With only a few readings each, devices cannot be told from noise.
    fleet = bool(1 < first.sum() <= len(values) / 4)
    if fleet:
        _remove_offsets(values, np.flatnonzero(first))
    interval = np.abs(np.diff(time, prepend=time[0]))
    breaks = (first | after_gap(interval, np.roll(interval, 1))) & (fleet or first.sum() == 1)
    stretches = max(_MOST_CELLS // values.shape[1] // _STRETCH, 8)
    if len(values) > stretches * _STRETCH:
        keep = (np.linspace(0, len(values) - _STRETCH, stretches).astype(int)[:, None] + np.arange(_STRETCH)).ravel()
        if not np.isnan(values[keep]).all(axis=0).any():
            values, breaks = values[keep], breaks[keep] | (np.diff(keep, prepend=0) > 1)
    return Stream(np.insert(values, np.flatnonzero(breaks[1:]) + 1, np.nan, axis=0), fleet, resolution, longest_runs)


def spikes(readings: Readings) -> Bools:
    """The rows in which a channel leaps away from both its neighbours in time and the other channels."""
    order = np.argsort(readings.device, kind="stable")
    values = readings.values[order]
    sample = slice(None, None, max(len(values) // 20_000, 1))
    # Leaps from the running median are free of offsets and slow change.
    leaps = np.empty(values.shape[::-1])
    grain = np.zeros(len(leaps))
    for channel, column in enumerate(np.ascontiguousarray(values.T)):
        present = ~np.isnan(column)
        column = column[present]
        leaps[channel] = 0
        if len(column) >= 5:
            leaps[channel, present] = column - _median_of_five(column)
            change = np.abs(np.diff(column))
            grain[channel] = change[change > 0].min() if np.count_nonzero(change) > 4 else 0
    found = _outlying(leaps, sample, grain)
    # A spike that is small beside a channel's own movement still stands out from the other channels.
    complete = ~found & ~np.isnan(values).any(axis=1)
    usual = values[complete][sample]
    varies = np.ptp(usual, axis=0) > 0 if len(usual) else np.zeros(len(leaps), bool)
    if varies.sum() > 1 and len(usual) > 3 * varies.sum():
        usual = usual[:, varies]
        spread = usual.std(axis=0)
        precision = np.linalg.inv(np.corrcoef(usual.T) + 1e-4 * np.eye(len(spread)))
        weights = precision / np.diag(precision)[:, None] * spread[:, None] / spread
        residuals = weights @ (values[complete][:, varies] - usual.mean(axis=0)).T
        leaps = np.array([row - _median_of_five(row) for row in residuals])
        found[complete] = _outlying(leaps, sample, grain[varies])
    if found.mean() > _MOST_SPIKES:
        found[:] = False
    result = np.empty_like(found)
    result[order] = found
    return result


def _outlying(leaps: Floats, sample: slice, grain: Floats) -> Bools:
    size = np.abs(leaps)
    middle, tail = np.percentile(size[:, sample], [68, _TAIL], axis=1)
    limit = np.maximum(np.maximum(_SPIKE * middle, _BEYOND_TAIL * tail), 1.5 * grain)
    found: Bools = (size > limit[:, None]).any(axis=0)
    return found


def _median_of_five(series: Floats) -> Floats:
    padded = np.pad(series, 2, mode="reflect")
    a, b, c, d, e = (padded[shift : shift + len(series)] for shift in range(5))
    low, high = np.maximum(np.minimum(a, b), np.minimum(d, e)), np.minimum(np.maximum(a, b), np.maximum(d, e))
    median: Floats = np.maximum(np.minimum(low, high), np.minimum(np.maximum(low, high), c))
    return median


def _changes(values: Floats, first: Bools, held: Bools | None) -> tuple[Floats, Floats]:
    resolution, missing, repeats = np.zeros((3, values.shape[1]))
    for channel, column in enumerate(np.ascontiguousarray(values.T)):
        present = ~np.isnan(column)
        missing[channel] = _longest(~present, first)
        if held is not None:
            present &= ~held[:, channel]
        change = np.abs(np.diff(column[present], prepend=np.nan))
        repeats[channel] = _longest(change == 0, first[present])
        change = change[(change > 0) & ~first[present]]
        resolution[channel] = change.min() if len(change) else 0
    return resolution, np.concatenate([missing, repeats])


def _longest(flags: Bools, first: Bools) -> int:
    if not flags.any():
        return 0
    ends = np.flatnonzero(np.concatenate([[True], ~flags | first, [True]]))
    return int(np.diff(ends).max()) - 1


def _remove_offsets(values: Floats, starts: Ints) -> None:
    """Moves each device's mean to the fleet's."""
    present = ~np.isnan(values)
    fleet = np.nanmean(values, axis=0)
    counts = np.add.reduceat(present, starts, dtype=np.int64)
    means = np.add.reduceat(np.where(present, values, 0), starts) / np.maximum(counts, 1)
    lengths = np.diff(starts, append=len(values))
    values -= np.repeat(means, lengths, axis=0)
    # A mean taken from few readings has soaked up some of their variance.
    values *= np.repeat(np.sqrt(counts / np.maximum(counts - 1, 1)), lengths, axis=0)
    values += fleet
