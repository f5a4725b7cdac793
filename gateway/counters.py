"""Recognising running totals and row numbers. They leave their training range for good, so no model can hold them."""

import numpy as np

from gateway.records import Floats, Ints, Readings, group_by_device, numbered_channels

_LEAST_RISES = 20  # fewer may be a slow sensor warming up
_GLANCE = 50_000  # rows; nearly every channel falls within these


def only_rises(device: Ints, values: Floats, order: Ints) -> bool:
    """Whether no device's values ever fall, and they often rise. `order` lists the rows by time."""
    for rows in (order[:_GLANCE], order):
        rows = rows[~np.isnan(values[rows])]
        groups = group_by_device(device[rows])
        steps = groups.steps(values[rows[groups.order]])
        if (steps < 0).any():
            return False
    return int(np.count_nonzero(steps)) >= _LEAST_RISES


def fit_for_a_model(readings: Readings, channels: list[str]) -> list[str]:
    """The channels of live readings, less counters and those with no value. Values that come by position stay whole."""
    if channels == numbered_channels(len(channels)):
        return channels
    order, columns = np.arange(len(readings)), zip(channels, readings.values.T, strict=True)
    kept = [name for name, each in columns if not (np.isnan(each).all() or only_rises(readings.device, each, order))]
    return kept or channels
