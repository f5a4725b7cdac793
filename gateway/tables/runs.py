"""Converting a column once for each run of equal cells: a fleet's times repeat, and so does a model's limit."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import polars as pl

_Converted = TypeVar("_Converted", pl.Series, pl.DataFrame)
_GLANCE = 256  # rows that show whether a column repeats


def repeats(cells: pl.Series) -> bool:
    """Whether `by_runs` is likely to save time."""
    return len(cells) >= _GLANCE and cells.head(_GLANCE).n_unique() <= _GLANCE // 4


def by_runs(convert: Callable[[pl.Series], _Converted], cells: pl.Series) -> _Converted:
    """The same as `convert(cells)`, if that gives a row for each cell."""
    runs = cells.rle().struct.unnest()
    return convert(runs["value"].alias(cells.name))[
        np.arange(len(runs), dtype=np.uint32).repeat(runs["len"].to_numpy())
    ]
