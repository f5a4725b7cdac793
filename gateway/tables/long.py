"""Tables that give one value a row, or only the values that changed, as whole readings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from gateway.engine.join import Join
from gateway.records import JoinRule, Readings, usable
from gateway.tables.progress import Progress

_ALIGNED = 0.8  # the share of channels that the average time has, in a table of whole readings
_HABIT = 5  # gaps; fewer may be dropouts
_STEP = 200_000  # values joined at a time


@dataclass(frozen=True)
class Values:
    names: Sequence[str]  # of devices
    width: int
    rows: pl.DataFrame  # device, time, channel (its number), value (NaN if bad)


def is_aligned(values: Values) -> bool:
    instants = values.rows.select(pl.struct("device", "time").n_unique()).item()
    return bool(len(values.rows) >= _ALIGNED * instants * values.width) and not _has_slow_channel(values, instants)


def _has_slow_channel(values: Values, instants: int) -> bool:
    """Whether a channel usually skips times. One that only starts late or dies does not."""
    counts = np.bincount(values.rows["channel"].to_numpy())
    scarce = np.flatnonzero(counts < _ALIGNED * instants).tolist()
    if not scarce:
        return False
    rows = values.rows.with_columns(instant=pl.col("time").rank("dense").over("device").cast(pl.Int64))
    series = rows.filter(pl.col("channel").is_in(scarce)).group_by("device", "channel")
    gaps = pl.col("instant").sort().diff()
    return bool(series.agg(slow=(gaps.median() > 1) & (gaps.count() >= _HABIT))["slow"].any())


def pivot(values: Values) -> Readings:
    """A reading for each time and device; what it lacks is missing."""
    # A clock may be coarser than the readings, so a channel's second value at one time starts a second reading.
    key = ("time", "turn", "device")
    rows = values.rows.with_columns(turn=pl.int_range(pl.len()).over("device", "time", "channel")).sort(key)
    reading = rows.select(pl.struct(key).rle_id()).to_series().to_numpy()
    firsts = rows[np.flatnonzero(np.diff(reading, prepend=-1))]
    matrix = np.full((len(firsts), values.width), np.nan)
    matrix[reading, rows["channel"].to_numpy()] = rows["value"].to_numpy()
    return Readings(values.names, firsts["device"].to_numpy(), firsts["time"].to_numpy(), usable(matrix))


def joined(values: Values, rule: JoinRule) -> Readings:
    """The readings that the service would make of these values, had they arrived in order of time."""
    join, rows = Join(values.width, rule), values.rows.sort("time", maintain_order=True)
    # Values that share a time go in together, as a message would bring them.
    rows = rows.with_columns(turn=pl.int_range(pl.len()).over("device", "time", "channel"))
    updates = rows.group_by("device", "time", "turn", maintain_order=True).agg("channel", "value").drop("turn")
    parts = []
    with Progress("Joining") as progress:
        for start in range(0, len(updates), _STEP):
            join.add(updates.slice(start, _STEP).iter_rows())
            parts.append(join.take(values.names))
            progress.show((start + _STEP) / len(updates))
    join.finish()
    readings = Readings.concatenate([*parts, join.take(values.names)])
    return readings.take(np.argsort(readings.time, kind="stable"))
