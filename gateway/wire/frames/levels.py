"""Series that take only a few, widely spaced numbers, as state codes and coarse sensors do, written as their ranks."""

import numpy as np

from gateway.records import Ints
from gateway.wire.frames.frame import damaged, within
from gateway.wire.frames.integers import changes, estimated_bits, unzigzag, zigzag
from gateway.wire.frames.rice import CodeReader, CodeWriter

Levels = dict[int, Ints]  # for each ranked series, the numbers that it takes, in rising order

_FEWEST = 32  # readings that can repay a list of levels
_LEVEL_BITS = 8  # about what a level takes to write
_CHEAPER = 0.8  # ranks are no longer in proportion to other series, so they must save more than a little


def rank(series: Ints) -> Levels:
    """Replaces the numbers of those series (s, n) that gain by it."""
    if series.shape[1] < _FEWEST:
        return {}
    rising = np.sort(series, axis=1)
    gaps = np.diff(rising, axis=1)
    levels = {}
    # Most series have neighbouring numbers but for a jump or two, and are passed over without a try.
    for row in np.flatnonzero(4 * (gaps > 1).sum(axis=1) > (gaps == 1).sum(axis=1)).tolist():
        numbers = np.append(rising[row, 0], rising[row, 1:][gaps[row] > 0])
        ranks = numbers.searchsorted(series[row])
        before, after = estimated_bits(np.diff([series[row], ranks]))
        if after + _LEVEL_BITS * (len(numbers) + 2) < _CHEAPER * before:
            series[row], levels[row] = ranks, numbers
    return levels


def unrank(series: Ints, levels: Levels) -> None:
    for row, numbers in levels.items():
        if not within(series[row], 0, len(numbers) - 1):
            raise damaged("a rank has no level")
        series[row] = numbers[series[row]]


def write_levels(codes: CodeWriter, levels: Levels) -> None:
    codes.add([len(levels)], 0)
    for row, numbers in levels.items():
        codes.add([row, len(numbers) - 1, int(zigzag(numbers[0]))], 2)
        codes.add_list(changes(numbers)[1:] - 1)


def read_levels(codes: CodeReader, series: int) -> Levels:
    levels = {}
    if (count := codes.take_one(0)) > series:
        raise damaged("it has more lists of levels than series")
    for _ in range(count):
        row, more, lowest = codes.take(3, 2).tolist()
        if not 0 <= row < series:
            raise damaged("a list of levels has no series")
        levels[row] = np.append(unzigzag(lowest), codes.take_list(more) + 1).cumsum()
    return levels
