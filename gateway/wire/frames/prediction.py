"""Series of whole numbers, written as what cannot be predicted. Nothing is lost here, and decoding uses no floats.

A series first becomes its moves: each number less the one before it, or less a fixed centre if it only jitters. Then
each move is predicted from those of up to three earlier series at the same reading, with weights fitted to the frame.
"""

from typing import NamedTuple

import numpy as np

from gateway.records import Bools, Floats, Ints
from gateway.wire.frames.blocks import block_lengths, read_blocks, write_blocks
from gateway.wire.frames.frame import damaged, within
from gateway.wire.frames.integers import changes, estimated_bits, inverse, unzigzag, zigzag
from gateway.wire.frames.levels import rank, read_levels, unrank, write_levels
from gateway.wire.frames.rice import CodeReader, CodeWriter

LARGEST = 2**40  # of a series' numbers; with the limit on weights, it keeps every sum within 64 bits
_MOST_TERMS = 3
_WEIGHT_BITS, _LARGEST_WEIGHT = 8, 2**16  # a weight counts 256ths
_TERM_BITS = 16  # about what a term takes to write
_FEWEST = 16  # readings that can repay a centre or a term
_TRIED = 500  # readings on which the form of scores is chosen


class Terms(NamedTuple):
    sources: Ints  # earlier series
    weights: Ints

    def predict(self, moves: Ints) -> Ints:
        total: Ints = np.full(moves.shape[1], 1 << _WEIGHT_BITS - 1)
        for source, weight in zip(self.sources.tolist(), self.weights.tolist(), strict=True):
            total += weight * moves[source]
        return total >> _WEIGHT_BITS


def write_series(codes: CodeWriter, series: Ints, firsts: Ints, has_channels: bool) -> None:
    """`series` (s, n) is in device order, and `firsts` has the place of each device's first reading.

    It is overwritten. Levels and terms are looked for only among channels, since scores by their nature have neither.
    """
    count, n = series.shape
    write_levels(codes, rank(series) if has_channels else {})
    moves = changes(series)
    # A device's first move is from another device's value, so it is larger than the rest, and is coded apart.
    moves[:, firsts] = changes(series[:, firsts])
    centred, centres = np.zeros(count, bool), np.zeros(count, np.int64)
    terms: dict[int, Terms] = {}
    if n >= _FEWEST:
        centres = (series.sum(axis=1) + n // 2) // n
        offsets = series - centres[:, None]
        tried = n if has_channels else _TRIED  # scores behave alike throughout a frame, while a channel may stop
        costs, offset_costs = estimated_bits(moves[:, :tried]), estimated_bits(offsets[:, :tried]) + _TERM_BITS
        centred = offset_costs < costs
        moves[centred] = offsets[centred]
        if has_channels:
            moves, terms = _unpredicted(moves, firsts, np.minimum(costs, offset_costs))
    sizes = np.array([len(terms[row].sources) if row in terms else 0 for row in range(count)])
    codes.add(2 * sizes + centred, 0)
    codes.add_list(zigzag(centres[centred]))
    if terms:
        codes.add_list(np.concatenate([row - 1 - each.sources for row, each in terms.items()]))
        codes.add_list(zigzag(np.concatenate([each.weights for each in terms.values()])))
    later = moves.compress(_later(firsts, n), axis=1)
    write_blocks(codes, np.concatenate([moves[:, firsts].ravel(), later.ravel()]), _cuts(count, len(firsts), n))


def read_series(codes: CodeReader, count: int, firsts: Ints, n: int) -> Ints:
    levels = read_levels(codes, count)
    sizes, centred = np.divmod(codes.take(count, 0), 2)
    centres = unzigzag(codes.take_list(int(np.count_nonzero(centred))))
    terms = _read_terms(codes, sizes)
    numbers, devices = read_blocks(codes, _cuts(count, len(firsts), n)), len(firsts)
    # The first readings come before the others until the moves are known, as they were written.
    moves = np.hstack([numbers[: count * devices].reshape(count, -1), numbers[count * devices :].reshape(count, -1)])
    for row, each in terms.items():
        moves[row] += each.predict(moves)
    if devices > 1:
        moves = moves.take(inverse(np.concatenate([firsts, _later(firsts, n).nonzero()[0]])), axis=1)
    series = moves if len(centres) == count else _summed(moves, firsts)
    if len(centres):
        series[centred == 1] = moves[centred == 1] + centres[:, None]
    unrank(series, levels)
    if not within(series, -LARGEST, LARGEST):
        raise damaged("a number is out of range")
    return series


def _summed(moves: Ints, firsts: Ints) -> Ints:
    series = np.add.accumulate(moves, axis=1)
    if len(firsts) > 1:  # each device starts from the first value of the one before, not from its last
        drift = series[:, firsts] - np.add.accumulate(moves[:, firsts], axis=1)
        series -= drift.repeat(np.diff(firsts, append=moves.shape[1]), axis=1)
    return series


def _later(firsts: Ints, n: int) -> Bools:
    later = np.ones(n, bool)
    later[firsts] = False
    return later


def _cuts(count: int, devices: int, n: int) -> list[int]:
    return block_lengths(count, devices) + block_lengths(count, n - devices)


def _read_terms(codes: CodeReader, sizes: Ints) -> dict[int, Terms]:
    if not np.count_nonzero(sizes):
        return {}
    if not within(sizes, 0, _MOST_TERMS):
        raise damaged("a series has too many terms")
    rows = np.arange(len(sizes)).repeat(sizes)
    sources, weights = rows - 1 - codes.take_list(len(rows)), unzigzag(codes.take_list(len(rows)))
    if not within(sources, 0, len(sizes)) or not within(weights, -_LARGEST_WEIGHT, _LARGEST_WEIGHT):
        raise damaged("a term is out of range")
    spans = enumerate(zip(sizes.tolist(), sizes.cumsum().tolist(), strict=True))
    return {row: Terms(sources[end - size : end], weights[end - size : end]) for row, (size, end) in spans if size}


def _unpredicted(moves: Ints, firsts: Ints, costs: Floats) -> tuple[Ints, dict[int, Terms]]:
    """What is left of the moves, and the terms of the series that they make cheaper than `costs`."""
    sample, n = moves.astype(np.float64), moves.shape[1]
    ignored = firsts if 2 * len(firsts) <= n else firsts[:1]
    sample[:, ignored] = 0
    terms = _fitted(sample @ sample.T, n - len(ignored))
    if not terms:
        return moves, {}
    rows = np.array(list(terms))
    left = np.array([moves[row] - each.predict(moves) for row, each in terms.items()])
    # Least squares can be led by a few large moves, or promise a gain that rounding takes away.
    pays = estimated_bits(left) + [_TERM_BITS * len(each.sources) for each in terms.values()] < costs[rows]
    moves[rows[pays]] = left[pays]
    return moves, {row: terms[row] for row in rows[pays].tolist()}


def _fitted(products: Floats, n: int) -> dict[int, Terms]:
    """Forward stepwise regression of every series at once, from the sums of products of their moves."""
    rows, squares = np.arange(len(products)), products.diagonal()
    # Row j of these is about series j as a target, with the part that its chosen sources explain taken out.
    shared, own, unexplained = np.tril(products, -1), np.tile(squares, (len(rows), 1)), squares
    least = 1e-9 * squares + 1e-9  # a source that only repeats the chosen ones has no more than this left
    chosen, kept = [], [np.ones(len(rows), bool)]
    directions: list[Floats] = []
    for _ in range(_MOST_TERMS):
        gains = np.where(own > least, shared**2 / np.maximum(own, least), 0)
        best = gains.argmax(axis=1)
        after = np.maximum(unexplained - gains[rows, best], 0)
        # A Gaussian's entropy falls by half a bit each time that its variance halves, down to that of rounding.
        worthwhile = kept[-1] & (n / 2 * np.log2((unexplained + n / 12) / (after + n / 12)) > _TERM_BITS)
        if not worthwhile.any():
            break
        size = np.where(worthwhile, np.sqrt(np.maximum(own[rows, best], least[best])), np.inf)[:, None]
        direction = (products[best] - sum(each[rows, best, None] * each for each in directions)) / size
        shared = np.tril(shared - direction * shared[rows, best, None] / size, -1)
        own, unexplained = own - direction**2, after
        chosen.append(best)
        kept.append(worthwhile)
        directions.append(direction)
    if not chosen:
        return {}
    sources, used = np.array(chosen).T, np.array(kept[1:]).T
    pairs = used[:, :, None] & used[:, None, :]
    normal = np.where(pairs, products[sources[:, :, None], sources[:, None, :]], np.eye(len(chosen)))
    solved = np.linalg.solve(normal, products[rows[:, None], sources, None])[..., 0]
    weights = np.rint(solved * 2**_WEIGHT_BITS).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT).astype(np.int64)
    sizes = enumerate(used.sum(axis=1).tolist())
    return {row: Terms(sources[row, :size], weights[row, :size]) for row, size in sizes if size}
