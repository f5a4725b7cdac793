"""Which rows of a recording the model has not seen. Only those make a fair test."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from gateway.detect.running import Gate
from gateway.fitting import MIN_ROWS, values_hash
from gateway.model import Model
from gateway.offline.report.backtest import running_rows
from gateway.records import SECOND, Readings


@dataclass(frozen=True)
class Later:
    readings: Readings
    left_out: int = 0  # as training rows
    doubt: str = ""  # why the test may not be fair


def later_rows(model: Model, readings: Readings, timed: bool) -> Later:
    """`readings` are in the order that `fit` takes them."""
    origin, seen = model.fitted_on, np.zeros(len(readings), bool)
    trained = origin.rows + origin.rows_set_aside
    first = readings.take(slice(trained))
    running = running_rows(Gate(origin.running, origin.settle, model.channels), first)
    certain = values_hash(first.values[running]) == origin.sha256
    if certain:
        seen[:trained] = True
    elif timed and origin.start and origin.end:
        start, end = (round(datetime.fromisoformat(each).timestamp() * SECOND) for each in (origin.start, origin.end))
        seen = (readings.time >= start) & (readings.time <= end)
    if not seen.any():
        return Later(readings)
    if (~seen).sum() >= MIN_ROWS:
        return Later(readings.take(~seen), int(seen.sum()))
    if certain:
        return Later(readings, doubt="These are the readings that the model was fitted on, so they flatter it.")
    return Later(
        readings, doubt="These readings are from the training period. If it was fitted on them, they flatter it."
    )
