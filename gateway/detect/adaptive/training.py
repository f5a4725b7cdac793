"""Training readings made fit to learn a baseline from: one stream, with each device about the same mean."""

from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive.tiles import after_gap
from gateway.records import Bools, Floats, Ints, Readings

_MOST_CELLS = 2**20  # more would add time and nothing else
_HABIT = 5  # gaps
_STRETCH = 1024  # rows kept together when there are more


@dataclass(frozen=True)
class Stream:
    values: Floats  # device after device, with a row of NaN at every break
    fleet: bool
    offsets: Floats  # (devices, channels) of a fleet's devices from its mean, times the root of their rows
    resolution: Floats  # (channels,) the smallest change; 0 for a constant
    longest_runs: Floats  # (2 * channels,) of missing values, then of repeats


def as_stream(readings: Readings, left_out: Bools) -> Stream:
    """Goes channel by channel, and copies only the rows that it keeps."""
    order = np.argsort(readings.device, kind="stable")
    first = np.diff(readings.device[order], prepend=-1) != 0
    # With only a few readings each, devices cannot be told from noise.
    fleet = bool(1 < first.sum() <= len(order) / 4)
    keep, breaks = _choose_rows(readings, order, left_out), _breaks(readings.time[order], first, fleet)
    places = np.arange(len(keep)) + np.cumsum((breaks[keep] | (np.diff(keep, prepend=0) > 1)) & (keep > 0))
    width, left_out = readings.values.shape[1], left_out[order]
    values, offsets = np.full((places[-1] + 1, width), np.nan), np.zeros((first.sum() * fleet, width))
    resolution, missing, repeats = np.zeros((3, width))
    for channel in range(width):
        column = readings.values[:, channel].take(order)
        held = None if readings.held is None else readings.held[:, channel].take(order)
        resolution[channel], missing[channel], repeats[channel] = _changes(column, first, held)
        column[left_out] = np.nan
        if fleet:
            offsets[:, channel] = _remove_offsets(column, np.flatnonzero(first))
        values[places, channel] = column[keep]
    return Stream(values, fleet, offsets, resolution, np.concatenate([missing, repeats]))


def _choose_rows(readings: Readings, order: Ints, left_out: Bools) -> Ints:
    """Places in `order`: stretches spread evenly over a large table, unless they would miss a channel."""
    stretches = max(_MOST_CELLS // readings.values.shape[1] // _STRETCH, 8)
    if len(order) > stretches * _STRETCH:
        starts = np.linspace(0, len(order) - _STRETCH, stretches).astype(int)
        keep: Ints = (starts[:, None] + np.arange(_STRETCH)).ravel()
        rows = order[keep]
        if not np.isnan(readings.values)[rows[~left_out[rows]]].all(axis=0).any():
            return keep
    return np.arange(len(order))


def _breaks(time: Ints, first: Bools, fleet: bool) -> Bools:
    interval = np.abs(np.diff(time, prepend=time[0]))
    return (first | after_gap(interval, np.roll(interval, 1))) & (fleet or first.sum() == 1)


def _changes(column: Floats, first: Bools, held: Bools | None) -> tuple[float, float, float]:
    """A channel's resolution, and its longest runs of missing values and of repeats."""
    present = ~np.isnan(column)
    # One dropout is a fault, not a habit. A channel that reports seldom has many gaps.
    missing: float = _longest(~present, first, rank=_HABIT)
    if held is not None:
        present &= ~held
        # A slow channel has no value to hold until it first reports, so its usual wait is no fault.
        waits = _runs(held, first)
        if np.count_nonzero(waits) >= _HABIT:
            missing = max(missing, float(np.median(waits[waits > 0])))
    change = np.abs(np.diff(column[present], prepend=np.nan))
    repeats = _longest(change == 0, first[present])
    change = change[(change > 0) & ~first[present]]
    return change.min() if len(change) else 0, missing, repeats


def _longest(flags: Bools, first: Bools, rank: int = 1) -> int:
    """The length of the `rank`th longest run of flags."""
    if not flags.any():
        return 0
    runs = _runs(flags, first)
    runs = runs[runs > 0]  # partition is slow among many equal values
    return int(np.partition(runs, -rank)[-rank]) if len(runs) >= rank else 0


def _runs(flags: Bools, first: Bools) -> Ints:
    """The number of flags between each row that has none and the next. No run goes on into another device."""
    return np.diff(np.flatnonzero(np.concatenate([[True], ~flags | first, [True]]))) - 1


def _remove_offsets(column: Floats, starts: Ints) -> Floats:
    """Moves each device's mean to the fleet's, and returns the channel's `Stream.offsets`."""
    present, lengths = ~np.isnan(column), np.diff(starts, append=len(column))
    counts, sums = np.add.reduceat(present, starts), np.add.reduceat(np.where(present, column, 0.0), starts)
    fleet, means = sums.sum() / max(counts.sum(), 1), sums / np.maximum(counts, 1)
    column -= np.repeat(means, lengths)
    # A mean taken from few readings has soaked up some of their variance.
    column *= np.repeat(np.sqrt(counts / np.maximum(counts - 1, 1)), lengths)
    column += fleet
    offsets: Floats = (means - fleet) * np.sqrt(counts)
    return offsets
