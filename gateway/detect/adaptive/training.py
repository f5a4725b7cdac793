"""Training readings as the detector will meet live ones: in blocks, device after device."""

from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.blocks import Averager, Clock, Pace
from gateway.detect.adaptive.runs import Habits, Runs, longest_runs
from gateway.detect.adaptive.tiles import Singles
from gateway.records import SECOND, Bools, Floats, Ints, Readings, group_by_device

_MOST_CELLS = 2**20  # of blocks times channels; more would add time and nothing else
_STRETCH = 2048  # blocks kept together when there are more
_OFTEN_MISSING = 0.01  # of the values. Beyond it, too many blocks of several readings would lack a channel.


@dataclass(frozen=True)
class Stream:
    values: Floats  # (blocks, channels)
    device: Ints  # (blocks,)
    gap: Bools
    share: Singles  # of a step
    timed: bool  # False if the times only number the rows
    pace: Pace
    habits: Habits
    grain: Floats  # (channels,) the smallest change; 0 for a constant
    machine: str | None  # the device's name, if there is only one


def as_stream(readings: Readings, left_out: Bools, timed: bool = True, period: float | None = None) -> Stream:
    """`period` is the seconds between a device's readings, if these are only some of them."""
    groups, width = group_by_device(readings.device), readings.values.shape[1]
    spacing = _spacing(groups.steps(readings.time[groups.order]) / SECOND)
    sparse = np.isnan(readings.values[:: len(readings) // 10_000 + 1]).mean() > _OFTEN_MISSING
    most = 1 if sparse else tuning.MOST_READINGS
    size = int(
        np.clip(
            min(round(tuning.LONGEST_BLOCK / spacing), len(readings) // tuning.FEWEST_BLOCKS), 1, most if timed else 1
        )
    )
    rows, stretch = _choose_rows(readings, groups.order, size)
    kept = readings.take(rows)
    # Leaps within the usual range are a habit of the machine, such as its starts, and the limits must allow for them.
    usual = kept.values[~left_out[rows]]
    glitches = ((kept.values < np.nanmin(usual, axis=0)) | (kept.values > np.nanmax(usual, axis=0))).any(axis=1)
    kept.values[glitches] = np.nan

    # With only a few blocks each, devices can be told neither from noise nor apart, so they are taken as one.
    fleet = groups.first.sum() * size * tuning.WINDOW <= len(readings)
    pieces = group_by_device(np.cumsum(np.diff(stretch, prepend=0) | (np.diff(kept.device, prepend=-1) * fleet) != 0))
    time = kept.time if fleet else np.zeros_like(kept.time)
    rest = np.array([np.nanmin(kept.values, axis=0), np.nanmax(kept.values, axis=0)])
    clock, averager = Clock(spacing), Averager(width, Pace(spacing, size, most, size * spacing))
    runs = Runs(Habits(spacing, 0, np.zeros(2 * width), rest))
    for each in (clock, averager, runs):
        each.grow(int(pieces.device[-1]) + 1)
    interval, gap = clock.intervals(pieces, time)
    longest = longest_runs(runs.lengths(pieces, readings.values[rows], kept.held, interval), kept.held, width)
    blocks = averager.blocks(pieces, kept.values, interval, gap)

    change = np.abs(pieces.steps(kept.values))
    grain = np.nan_to_num(np.where(change > 0, change, np.inf).min(axis=0), posinf=0)
    pace = Pace(period or spacing, size, most, size * spacing)
    habits = Habits(spacing, len(rows), longest, rest)
    device = kept.device[blocks.row] * fleet
    machine = readings.names[groups.device[0]] if groups.first.sum() == 1 else None
    return Stream(blocks.values, device, blocks.gap, blocks.pace, timed, pace, habits, grain, machine)


def _spacing(steps: Floats) -> float:
    """The usual seconds between rows. It is a mean, since a coarse clock gives several rows one time."""
    if not (steps > 0).any():
        return 1.0
    usual = steps[(steps >= 0) & (steps <= 3 * np.median(steps[steps > 0]))]
    return float(usual.mean())


def _choose_rows(readings: Readings, order: Ints, size: int) -> tuple[Ints, Ints]:
    """Stretches spread evenly over a large table, unless they would miss a channel; and each row's stretch."""
    length = _STRETCH * size
    count = max(_MOST_CELLS // readings.values.shape[1] // length, 8)
    if len(order) > count * length:
        rows = order[(np.linspace(0, len(order) - length, count).astype(int)[:, None] + np.arange(length)).ravel()]
        if not np.isnan(readings.values[rows]).all(axis=0).any():
            return rows, np.arange(len(rows)) // length
    return order, np.zeros(len(order), np.int64)
