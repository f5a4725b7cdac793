"""Recognising running totals and row numbers. They leave their training range for good, so no model can hold them."""

import numpy as np

from gateway.records import Floats, Ints

_LEAST_RISES = 20  # fewer may be a slow sensor warming up
_GLANCE = 50_000  # rows; nearly every channel falls within these


def only_rises(device: Ints, values: Floats, order: Ints) -> bool:
    """Whether no device's values ever fall, and they often rise. `order` lists the rows by time."""
    for rows in (order[:_GLANCE], order):
        rows = rows[~np.isnan(values[rows])]
        rows = rows[np.argsort(device[rows], kind="stable")]
        steps = np.diff(values[rows])[np.diff(device[rows]) == 0]
        if (steps < 0).any():
            return False
    return int(np.count_nonzero(steps)) >= _LEAST_RISES
