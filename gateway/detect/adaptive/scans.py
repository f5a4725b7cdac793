"""Recursions along time (axis 0) that give the same bits wherever a stream is cut."""

from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gateway.records import Bools, Floats, Ints

_Array = TypeVar("_Array", bound=NDArray[Any])
_NARROW = 200  # cells in a row; with fewer, numpy spends longer on starting a row than on its cells
_FOLD = 16  # rows


def accumulate(operation: np.ufunc, start: _Array, steps: _Array) -> _Array:
    """`operation.accumulate`, continued from `start`. It overwrites `steps`."""
    operation(start, steps[0], out=steps[0])
    # numpy's own loop runs along time, which is slow when time is the short axis.
    if steps[0].size < _NARROW:
        # Each sum waits for the one before. Taken as complex numbers, two columns share that wait.
        paired = operation is np.add and steps.dtype == np.float64 and steps.shape[-1] % 2 == 0
        columns = steps.view(np.complex128) if paired else steps
        operation.accumulate(columns, axis=0, out=columns)
    else:
        for before, row in pairwise(steps):
            operation(before, row, out=row)
    return steps


def total(start: Floats, steps: Floats) -> Floats:
    """The last row of a running sum, for rows of several cells, which numpy adds in order. It overwrites `steps`."""
    steps[0] += start
    sums: Floats = np.add.reduce(steps)
    return sums


def highest(rows: Floats) -> Floats:
    """The maximum of each cell over time. Narrow rows are first laid side by side."""
    if len(rows) % _FOLD == 0 and rows[0].size < _NARROW:
        rows = np.maximum.reduce(rows.reshape(-1, _FOLD, *rows.shape[1:]))
    peaks: Floats = np.maximum.reduce(rows)
    return peaks


def cusum(start: Ints, steps: Ints) -> Ints:
    """s = max(0, s + step) at each row (Page 1954). Whole numbers keep it exact. It overwrites `steps`."""
    sums = accumulate(np.add, start, steps)
    return sums - accumulate(np.minimum, np.zeros_like(start), sums.copy())


def streak(start: Ints, flags: Bools) -> Ints:
    """How many flags in a row are set, continued from `start`."""
    row = np.arange(1, len(flags) + 1).reshape(-1, *[1] * start.ndim)
    runs: Ints = row - accumulate(np.maximum, -start, np.where(flags, -start, row))
    return runs


def sliding(operation: np.ufunc, rows: _Array, width: int) -> _Array:
    """The minimum or maximum of every `width` consecutive rows; `width` is a power of two."""
    span = 1
    while span < width:
        rows = operation(rows[:-span], rows[span:])
        span *= 2
    return rows
