"""What a Gaussian says when some of its cells are unknown, as those of a missing or faulty channel are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive.tiles import Singles
from gateway.records import Bools, Floats, Ints


@dataclass(frozen=True, slots=True)
class Unknowns:
    """The blocks of a tile that lack the same number of cells. Those that follow each other mostly share a pattern."""

    blocks: tuple[Ints, Ints]  # depth and device
    pattern: Ints  # of each of them
    owner: Ints  # (patterns,) whose precision applies
    cells: Ints  # (patterns, unknown)
    rows: Floats  # (patterns, modes, unknown, cells) of the precision
    covariance: Floats  # (patterns, modes, unknown, unknown) given the known cells


def unknowns(precision: Singles, unknown: Bools) -> Iterator[Unknowns]:
    """`precision` is (1 or devices, modes, cells, cells), and `unknown` (depth, devices, cells)."""
    counts, modes = unknown.sum(axis=-1), np.arange(precision.shape[1])
    begins = np.ones(counts.shape, bool)
    begins[1:] = (unknown[1:] != unknown[:-1]).any(axis=-1)
    for count in set(counts.ravel().tolist()) - {0}:
        device, depth = np.nonzero(count == counts.T)
        first = begins[depth, device]
        owner = device[first] % len(precision)
        cells = unknown[depth[first], device[first]].nonzero()[1].reshape(-1, count)
        rows = precision[owner[:, None, None], modes[:, None], cells[:, None]].astype(np.float64)
        covariance = np.asarray(np.linalg.inv(np.take_along_axis(rows, cells[:, None, None], axis=3)), np.float64)
        yield Unknowns((depth, device), first.cumsum() - 1, owner, cells, rows, covariance)


def fill_in(deviation: Singles, unknown: Bools, groups: list[Unknowns]) -> Singles:
    """Deviations (depth, devices, modes, cells), with the unknown cells at what the rest imply.

    `matvec`, unlike `matmul`, gives a row the same bits in a tile of any shape.
    """
    filled: Singles = np.where(unknown[:, :, None], 0, deviation) if groups else deviation
    for each in groups:
        (depth, device), gain = each.blocks, -(each.covariance @ each.rows).astype(np.float32)
        at = depth[:, None, None], device[:, None, None], np.arange(filled.shape[2])[:, None]
        filled[*at, each.cells[each.pattern, None]] = np.matvec(gain[each.pattern], filled[depth, device])
    return filled
