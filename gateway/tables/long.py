"""Tables that give one value a row, or only the values that changed, as whole readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gateway.counters import only_rises
from gateway.engine.join import Join
from gateway.names import loose
from gateway.records import JoinRule, Readings, usable
from gateway.tables.progress import Progress
from gateway.tables.rows import plain_name

_ALIGNED = 0.8  # the share of channels that the average time has, in a table of whole readings
_HABIT = 5  # gaps; fewer may be dropouts
_STEP = 200_000  # values joined at a time


@dataclass(frozen=True)
class Values:
    names: Sequence[str]  # of devices
    width: int
    rows: pl.DataFrame  # device, time, channel (its number), value (NaN if bad)
    fields: Mapping[str, pl.DataFrame]  # each with device, time and value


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


def with_fields(readings: Readings, values: Values) -> Readings:
    """Each reading gets the last value of each field, since a historian stores a state only when it changes."""
    where = pl.DataFrame({"device": readings.device, "time": readings.time})
    fields = {
        name: where.join_asof(rows.sort("time", maintain_order=True), on="time", by="device", check_sortedness=False)
        for name, rows in values.fields.items()
    }
    return replace(readings, fields={name: rows["value"].to_numpy() for name, rows in fields.items()})


def spellings(rows: pl.DataFrame) -> dict[str, str]:
    """A name for each tag. Those that differ only in case or spacing are one, unless they share a time."""
    plain = {tag: plain_name(tag) for tag in rows["tag"].unique(maintain_order=True)}
    firsts: dict[str, str] = {}
    merged = {tag: firsts.setdefault(loose(name), name) for tag, name in plain.items()}
    if merged == plain:
        return plain
    keys = rows.select(key for key in ("time", "device", "tag") if key in rows.columns)
    return merged if keys.with_columns(pl.col("tag").replace(merged)).n_unique() == keys.n_unique() else plain


def is_counter(rows: pl.DataFrame) -> bool:
    return only_rises(rows["device"].to_numpy(), usable(rows["value"].to_numpy()), np.argsort(rows["time"].to_numpy()))
