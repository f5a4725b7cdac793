"""Recognising running totals and row numbers. They leave their training range for good, so no model can hold them."""

import numpy as np

from gateway.records import Floats, Ints, group_by_device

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
