"""Signed numbers in blocks, each coded in the way that suits it, so that calm and busy stretches both come cheap.

A code takes at least one bit, which is too much where most numbers are 0. Such a block is sparse: it lists where its
other numbers are, then which of those are larger than 1.
"""

import numpy as np

from gateway.records import Bools, Ints
from gateway.wire.frames.frame import damaged, within
from gateway.wire.frames.integers import changes, unzigzag, zigzag
from gateway.wire.frames.rice import CodeReader, CodeWriter, best_shifts, floor_log2

_BLOCK = 128
_SHORT = 8  # rows shorter than this do not repay a block each
_SPARSE = 0.5  # the share of numbers other than 0 below which listing them is cheaper
_MOST_MODE = 54
_COUNT_SHIFT = 3


def block_lengths(rows: int, length: int) -> list[int]:
    """How a table is cut, row after row."""
    if length < _SHORT:
        rows, length = 1, rows * length
    blocks = max(length // _BLOCK, 1)
    return ([_BLOCK] * (blocks - 1) + [length - _BLOCK * (blocks - 1)]) * rows if length else []


def write_blocks(codes: CodeWriter, numbers: Ints, cuts: list[int]) -> None:
    lengths, unsigned = np.array(cuts), zigzag(numbers)
    starts = _starts(lengths)
    sparse = np.add.reduceat(numbers != 0, starts, dtype=np.int32) < _SPARSE * lengths
    shifts = best_shifts(unsigned, starts, lengths)
    codes.add(zigzag(changes(np.where(sparse, 0, shifts + 1))), 0)
    if not np.count_nonzero(sparse):
        codes.add_groups(unsigned, shifts, lengths)
        return
    listed = sparse.repeat(lengths)
    codes.add_groups(unsigned[~listed], shifts[~sparse], lengths[~sparse])
    _write_sparse(codes, numbers[listed], lengths[sparse])


def read_blocks(codes: CodeReader, cuts: list[int]) -> Ints:
    lengths = np.array(cuts)
    modes = np.add.accumulate(unzigzag(codes.take(len(cuts), 0)))
    if not within(modes, 0, _MOST_MODE):
        raise damaged("a block has an unknown mode")
    sparse = modes == 0
    shifts = (modes - 1).repeat(np.where(sparse, 0, lengths))
    dense = unzigzag(codes.take(len(shifts), shifts))
    if not np.count_nonzero(sparse):
        return dense
    numbers = np.zeros(sum(cuts), np.int64)
    numbers[(~sparse).repeat(lengths)] = dense
    _read_sparse(codes, numbers, _starts(lengths)[sparse], lengths[sparse])
    return numbers


def _write_sparse(codes: CodeWriter, numbers: Ints, lengths: Ints) -> None:
    places, counts, gaps = _gaps(numbers != 0, lengths)
    codes.add(counts, _COUNT_SHIFT)
    if not len(places):
        return
    listed = numbers[places]
    codes.add_groups(2 * gaps + (listed < 0), _gap_shifts(counts, lengths) + 1, counts)
    sizes, lengths = np.abs(listed), counts[counts > 0]
    places, counts, gaps = _gaps(sizes > 1, lengths)
    codes.add(counts, 0)
    if not len(places):
        return
    codes.add_groups(gaps, _gap_shifts(counts, lengths), counts)
    excess, lengths = sizes[places] - 2, counts[counts > 0]
    shifts = best_shifts(excess, _starts(lengths), lengths)
    codes.add(shifts, 0)
    codes.add_groups(excess, shifts, lengths)


def _read_sparse(codes: CodeReader, numbers: Ints, starts: Ints, lengths: Ints) -> None:
    """Fills in the blocks of `numbers` that begin at `starts`."""
    counts = _read_counts(codes, lengths, _COUNT_SHIFT)
    shifts = _gap_shifts(counts, lengths).repeat(counts)
    if not len(shifts):
        return
    marks = codes.take(len(shifts), shifts + 1)
    places = _places(marks >> 1, counts, starts, lengths)
    listed, lengths = 1 - 2 * (marks & 1), counts[counts > 0]
    counts = _read_counts(codes, lengths, 0)
    shifts = _gap_shifts(counts, lengths).repeat(counts)
    if len(shifts):
        larger = _places(codes.take(len(shifts), shifts), counts, _starts(lengths), lengths)
        lengths = counts[counts > 0]
        listed[larger] *= codes.take(len(larger), codes.take(len(lengths), 0).repeat(lengths)) + 2
    numbers[places] = listed


def _read_counts(codes: CodeReader, lengths: Ints, shift: int) -> Ints:
    counts = codes.take(len(lengths), shift)
    if np.count_nonzero(counts > lengths):
        raise damaged("a block lists more numbers than it has")
    return counts


def _starts(lengths: Ints) -> Ints:
    return np.add.accumulate(lengths) - lengths


def _gaps(marked: Bools, lengths: Ints) -> tuple[Ints, Ints, Ints]:
    """The marked places, how many each block has, and the unmarked ones before each since the last in its block."""
    (places,) = marked.nonzero()
    ends = np.add.accumulate(lengths)
    counts = changes(places.searchsorted(ends))
    return places, counts, np.minimum(changes(places + 1) - 1, places - (ends - lengths).repeat(counts))


def _places(gaps: Ints, counts: Ints, starts: Ints, lengths: Ints) -> Ints:
    """Undoes `_gaps`."""
    reached = np.zeros(len(gaps) + 1, np.int64)
    np.add.accumulate(np.minimum(gaps, 2 * _BLOCK) + 1, out=reached[1:])
    ends = np.add.accumulate(counts)
    before = reached[ends - counts]
    if np.count_nonzero(reached[ends] - before > lengths):
        raise damaged("a block lists a number past its end")
    places: Ints = reached[1:] + (starts - before - 1).repeat(counts)
    return places


def _gap_shifts(counts: Ints, lengths: Ints) -> Ints:
    """A block's count gives its mean gap, so the shift need not be written."""
    return floor_log2(np.maximum((2 * lengths - counts) // (2 * counts + 1), 1))
