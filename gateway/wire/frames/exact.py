"""The values that format 2 gives outright, as runs: missing ones, ones at rest, and ones that fit no step."""

import numpy as np

from gateway.records import Floats
from gateway.wire.frames.blocks import block_lengths, read_blocks, write_blocks
from gateway.wire.frames.decimals import MOST_DECIMALS, NOT_DECIMAL, Steps, decimals_of
from gateway.wire.frames.frame import damaged, within
from gateway.wire.frames.integers import changes
from gateway.wire.frames.rice import CodeReader, CodeWriter

# In a table of exact values, this marks a place that has none. NaN is a missing value, as everywhere.
NOT_EXACT = np.inf
# A run's form. The forms from _DECIMAL up are those of a number with 0, 1, 2 ... decimals.
_DOUBLE, _MISSING, _DECIMAL = -1, 0, 1
_FIELDS = 4  # of a run: the places before it, its length less 1, its form and its digits


def write_exact(codes: CodeWriter, exact: Floats | None) -> Floats:
    """Writes a table (channels, n) of exact values, and returns those that must go as doubles."""
    if exact is None:
        codes.add([0], 0)
        return np.zeros(0)
    # A further row marks the readings that have no value at all, so that each channel need not repeat them.
    empty = np.isnan(exact).all(axis=0)
    cells = np.append(exact, np.where(empty, np.nan, NOT_EXACT))
    cells[: exact.size].reshape(exact.shape)[:, empty] = NOT_EXACT
    bits = cells.view(np.int64)  # so that NaN equals NaN
    edges = np.flatnonzero(np.concatenate([[True], bits[1:] != bits[:-1], [True]]))
    given = cells[edges[:-1]] != NOT_EXACT
    starts, ends = edges[:-1][given], edges[1:][given]
    values = cells[starts]
    decimals = decimals_of(values)
    forms = np.where(decimals != NOT_DECIMAL, _DECIMAL + decimals, np.where(np.isnan(values), _MISSING, _DOUBLE))
    digits = np.rint(np.where(forms >= _DECIMAL, values, 0) * 10.0**decimals).astype(np.int64)
    codes.add([len(starts)], 0)
    if len(starts):
        fields = [changes(ends) - (ends - starts), ends - starts - 1, forms, changes(digits)]
        write_blocks(codes, np.concatenate(fields), block_lengths(_FIELDS, len(starts)))
    doubles: Floats = values[forms == _DOUBLE]
    return doubles


def read_exact(codes: CodeReader, doubles: Floats, channels: int, n: int) -> Floats | None:
    runs, size = codes.take_one(0), (channels + 1) * n
    if not runs and not len(doubles):
        return None
    if not 0 < runs <= size:
        raise damaged("its exact values do not fit its readings")
    fields = read_blocks(codes, block_lengths(_FIELDS, runs)).reshape(_FIELDS, runs)
    spans, forms = (fields[:2].T + np.array([0, 1])).ravel(), fields[2]
    if not within(fields[:2], 0, size) or spans.sum() > size or not within(forms, _DOUBLE, _DECIMAL + MOST_DECIMALS):
        raise damaged("its exact values do not fit its readings")
    if np.count_nonzero(forms == _DOUBLE) != len(doubles) or not np.isfinite(doubles).all():
        raise damaged("an exact value is absent or not finite")
    values = Steps(np.ones(runs, np.int64), _DECIMAL - forms).times(fields[3].cumsum()[:, None])[:, 0]
    values[forms == _MISSING], values[forms == _DOUBLE] = np.nan, doubles
    pieces = np.full(2 * runs + 1, NOT_EXACT)
    pieces[1::2] = values
    table = pieces.repeat(np.append(spans, size - spans.sum())).reshape(-1, n)
    table[:, table[-1] != NOT_EXACT] = np.nan
    return table[:-1]
