"""Reconstructed readings as the rows that users get."""

from itertools import chain

import numpy as np
import polars as pl

from gateway.model import Model
from gateway.records import Floats, Readings
from gateway.tables.write import time_column


def table_of(
    time: pl.Series, device: pl.Series, values: Floats, model: Model, gateway: pl.Series | None
) -> pl.DataFrame:
    """`time, device, model`, a column for each channel, and `gateway` if it is given."""
    labels = ["time", "device", "model", *(["gateway"] if gateway is not None else [])]
    channels = pl.from_numpy(values, [_free(name, labels, model) for name in model.channels], orient="row")
    rows = pl.select(time=time, device=device, model=pl.lit(model.ref)).hstack(channels)
    return rows if gateway is None else rows.with_columns(gateway=gateway)


def table_of_parts(parts: list[tuple[str, Readings]], model: Model, labelled: bool) -> tuple[pl.DataFrame, pl.Series]:
    """The rows of frames, each given with its gateway, and each row's gateway. `labelled` makes that a column too."""
    sources, readings = zip(*parts, strict=True)
    offsets = np.cumsum([0, *(len(part.names) for part in readings[:-1])])
    names = pl.Series(list(chain.from_iterable(part.names for part in readings)), dtype=pl.String)
    devices = names.gather(np.concatenate([part.device + at for part, at in zip(readings, offsets, strict=True)]))
    gateways = pl.Series(sources).gather(np.repeat(np.arange(len(parts)), list(map(len, readings))))
    times = time_column(np.concatenate([part.time for part in readings]))
    values = np.empty((len(times), len(model.channels)), order="F")  # by column, which polars takes without a copy
    np.concatenate([part.values for part in readings], out=values)
    return table_of(times, devices, values, model, gateways if labelled else None), gateways


def _free(channel: str, labels: list[str], model: Model) -> str:
    """A channel that is named like a label gets underscores after its name."""
    if channel in labels:
        while channel in model.channels:
            channel += "_"
    return channel
