"""Giving each of a device's readings a time of its own, since InfluxDB keeps only one point for each time.

A reading that is not later than all before it gets a count of nanoseconds added. The count depends only on the
order of the readings, so a batch that is sent again gets the same times, and replaces itself.
"""

import sqlite3

import polars as pl

MAX_DEVICES = 1_000_000  # past this, those that have been quiet for longest are forgotten
_MICROSECOND = 1000  # nanoseconds

Clock = tuple[str, str, int, int]  # a gateway, a device, its newest time in microseconds, and its count


def distinct_times(rows: pl.DataFrame, database: sqlite3.Connection) -> tuple[pl.Series, list[Clock]]:
    """Each row's time in nanoseconds, and what to `save_clocks` once the rows are written."""
    device = ["gateway", "device"]
    rows = rows.select(*device, pl.col("time").dt.epoch("us"))
    query = "SELECT * FROM clocks WHERE gateway = ? AND device = ?"
    saved = [clock for each in rows.select(device).unique().rows() for clock in database.execute(query, each)]
    columns = {"gateway": pl.String, "device": pl.String, "newest": pl.Int64, "behind": pl.Int64}
    time, behind, count = pl.col("time"), pl.col("behind"), pl.col("count")
    timed = (
        rows.join(pl.DataFrame(saved, columns, orient="row"), device, "left", maintain_order="left")
        .with_columns(newest=pl.max_horizontal("newest", time.cum_max().shift().over(device)))
        .with_columns(tied=(time <= pl.col("newest")).fill_null(False))
        .with_columns(count=behind.fill_null(0) + pl.col("tied").cum_sum().over(device))
        # Whole microseconds leave the count whenever the clock moves on, so that it stays small.
        .with_columns(spent=pl.when(~pl.col("tied")).then(count // _MICROSECOND * _MICROSECOND))
        .with_columns(count=count - pl.col("spent").forward_fill().over(device).fill_null(0))
    )
    clocks = timed.group_by(device).agg(pl.max_horizontal("newest", "time").last(), count.last())
    return timed.select(time * _MICROSECOND + count * pl.col("tied")).to_series(), clocks.rows()


def save_clocks(clocks: list[Clock], database: sqlite3.Connection) -> None:
    database.executemany("REPLACE INTO clocks VALUES (?, ?, ?, ?)", clocks)
    (span,) = database.execute("SELECT (SELECT max(rowid) FROM clocks) - (SELECT min(rowid) FROM clocks)").fetchone()
    if (span or 0) >= MAX_DEVICES:  # rows are renumbered as they change, so the span only bounds their count
        oldest = "SELECT rowid FROM clocks ORDER BY rowid DESC LIMIT -1 OFFSET ?"
        database.execute(f"DELETE FROM clocks WHERE rowid IN ({oldest})", [MAX_DEVICES])
