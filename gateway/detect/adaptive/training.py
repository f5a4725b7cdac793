"""Training readings made fit to learn a baseline from: one stream, with each device about the same mean."""

from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive.spikes import by_channel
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
    order = np.argsort(readings.device, kind="stable")
    device, time = readings.device[order], readings.time[order]
    first = np.concatenate([[True], device[1:] != device[:-1]])
    held = None if readings.held is None else readings.held[order]
    resolution, longest_runs = _changes(by_channel(readings.values, order), first, held)
    values = readings.values.take(order, axis=0)
    values[left_out[order]] = np.nan
    # With only a few readings each, devices cannot be told from noise.
    fleet = bool(1 < first.sum() <= len(values) / 4)
    offsets = _remove_offsets(values, np.flatnonzero(first)) if fleet else values[:0]
    interval = np.abs(np.diff(time, prepend=time[0]))
    breaks = (first | after_gap(interval, np.roll(interval, 1))) & (fleet or first.sum() == 1)
    stretches = max(_MOST_CELLS // values.shape[1] // _STRETCH, 8)
    if len(values) > stretches * _STRETCH:
        keep = (np.linspace(0, len(values) - _STRETCH, stretches).astype(int)[:, None] + np.arange(_STRETCH)).ravel()
        if not np.isnan(values[keep]).all(axis=0).any():
            values, breaks = values[keep], breaks[keep] | (np.diff(keep, prepend=0) > 1)
    values = np.insert(values, np.flatnonzero(breaks[1:]) + 1, np.nan, axis=0)
    return Stream(values, fleet, offsets, resolution, longest_runs)


def _changes(series: Floats, first: Bools, held: Bools | None) -> tuple[Floats, Floats]:
    """The resolution and the longest runs of (channels, rows)."""
    resolution, missing, repeats = np.zeros((3, len(series)))
    for channel, column in enumerate(series):
        present = ~np.isnan(column)
        # One dropout is a fault, not a habit. A channel that reports seldom has many gaps.
        missing[channel] = _longest(~present, first, rank=_HABIT)
        if held is not None:
            present &= ~held[:, channel]
            # A slow channel has no value to hold until it first reports, so its usual wait is no fault.
            waits = _runs(held[:, channel], first)
            if np.count_nonzero(waits) >= _HABIT:
                missing[channel] = max(missing[channel], np.median(waits[waits > 0]))
        change = np.abs(np.diff(column[present], prepend=np.nan))
        repeats[channel] = _longest(change == 0, first[present])
        change = change[(change > 0) & ~first[present]]
        resolution[channel] = change.min() if len(change) else 0
    return resolution, np.concatenate([missing, repeats])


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


def _remove_offsets(values: Floats, starts: Ints) -> Floats:
    """Moves each device's mean to the fleet's, and returns `Stream.offsets`."""
    absent = np.isnan(values)
    values[absent] = 0.0
    devices = np.split(values, starts[1:])
    counts = np.array([len(rows) - rows.sum(axis=0) for rows in np.split(absent, starts[1:])])
    sums = np.array([rows.sum(axis=0) for rows in devices])
    fleet, means = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1), sums / np.maximum(counts, 1)
    # A mean taken from few readings has soaked up some of their variance.
    for rows, mean, gain in zip(devices, means, np.sqrt(counts / np.maximum(counts - 1, 1)), strict=True):
        rows[:] = (rows - mean) * gain + fleet
    values[absent] = np.nan
    offsets: Floats = (means - fleet) * np.sqrt(counts)
    return offsets
