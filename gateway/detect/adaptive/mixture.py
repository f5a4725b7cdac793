"""A machine's modes as a mixture of PCAs with every component kept (Tipping and Bishop 1999), and what it expects.

A row of features is (3, channels): a block, and two moving averages of the blocks before it. Each channel is predicted
with all three of its own features left out, so that a lasting fault stays in its residual. With a mode's precision P,
the deviation e and u = Pe, channel j's residual is inv(P_jj) u_j. So one product serves every channel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple, Self

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.tiles import Singles
from gateway.detect.adaptive.unknowns import Unknowns, fill_in, unknowns
from gateway.records import Bools, Floats, Ints

FEATURES = 3
FARTHEST = 100.0  # sd; any further, and float32 would lose the other channels beside this one
_NEXT, _LAST = [1, 2, 0], [2, 0, 1]
_NEVER = -1e30  # the log of a weight


class Gaussians(NamedTuple):
    rows: Floats  # (modes,) how many are behind each
    mean: Floats  # (modes, features)
    covariance: Floats  # (modes, features, features)

    @classmethod
    def of_rows(cls, rows: Floats, weights: Floats) -> Self:
        """`weights` (rows, modes) say how far each row belongs to each mode."""
        count = weights.sum(axis=0) + 1e-6
        mean = weights.T @ rows / count[:, None]
        scatter = [
            ((rows - centre) * own[:, None]).T @ (rows - centre) for centre, own in zip(mean, weights.T, strict=True)
        ]
        return cls(count, mean, np.array(scatter) / count[:, None, None])

    def pooled(self) -> Floats:
        pooled: Floats = np.average(self.covariance, axis=0, weights=self.rows)
        return pooled

    def shrunk(self, pooled: Floats) -> Self:
        share = (tuning.WINDOW / (self.rows + tuning.WINDOW))[:, None, None]
        return self._replace(covariance=(1 - share) * self.covariance + share * pooled)

    def merged(self, other: Self) -> Self:
        """Each mode, with the rows behind the same mode of `other` added."""
        count, apart = self.rows + other.rows, other.mean - self.mean
        new = (other.rows / count)[:, None, None]
        spread = new * other.covariance + (1 - new) * (self.covariance + new * apart[:, :, None] * apart[:, None])
        return type(self)(count, self.mean + new[:, 0] * apart, spread)


@dataclass(frozen=True, slots=True)
class Expected:
    """Every array begins (depth, devices). Distances are squared, and divided by their degrees of freedom."""

    residual: Singles  # (..., channels) the value less what the other channels imply; NaN where nothing can be said
    spread: Singles  # (..., channels) the standard deviation expected of it
    others: Singles  # (..., channels) the Mahalanobis distance of the other channels from the modes
    distance: Singles  # that of all known channels
    surprise: Singles  # that of the whole block from what the moving averages imply
    mode: Ints  # the likeliest
    features: Singles  # (..., 3, channels), with unknown channels filled in

    def __getitem__(self, at: slice | tuple[slice, slice]) -> "Expected":
        return Expected(*(getattr(self, name)[at] for name in self.__slots__))

    @property
    def novelty(self) -> Singles:
        """How unlike the modes the block is, whichever one sensor may be wrong."""
        novelty: Singles = self.others.min(axis=-1)
        return novelty


class Mixture:
    """Ready for use. All its arrays are views of one `table` (devices, modes, cells), which is quick to stack."""

    def __init__(self, table: Singles, width: int) -> None:
        self.table, self.modes, self.width, size = table, table.shape[1], width, FEATURES * width
        shapes = [(), (), (width,), (FEATURES, width), (size, size), (FEATURES, FEATURES, width), (width, width)]
        edges = pairwise(accumulate(map(prod, shapes), initial=0))
        views = [table[..., a:b].reshape(*table.shape[:2], *shape) for (a, b), shape in zip(edges, shapes, strict=True)]
        # The weights are logs: of the mode's density at its centre, then the same with each channel left out.
        self.count, self._weight, self._weights, self.mean, self.precision, self._own, self._forecast = views

    def __deepcopy__(self, _: object) -> Self:
        return self  # it is replaced, never changed, so devices can share it

    @classmethod
    def of(cls, modes: Gaussians) -> Self:
        count, width = len(modes.rows), modes.mean.shape[1] // FEATURES
        precision = np.linalg.inv(modes.covariance)
        blocks = np.einsum("kajbj->kjab", precision.reshape(count, FEATURES, width, FEATURES, width))
        weight = np.log(modes.rows) - np.linalg.slogdet(modes.covariance)[1] / 2
        weights = weight[:, None] - np.linalg.slogdet(blocks)[1] / 2
        own, forecast = np.linalg.inv(blocks).transpose(0, 2, 3, 1), np.linalg.inv(precision[:, :width, :width])
        parts = (modes.rows, weight, weights, modes.mean, precision, own, forecast)
        return cls(np.hstack([part.reshape(count, -1) for part in parts], dtype=np.float32)[None], width)

    @classmethod
    def stack(cls, mixtures: Sequence[Self]) -> Self:
        """One for each device. Those with fewer modes are padded with modes of no weight."""
        first = mixtures[0]
        table = np.empty((len(mixtures), max(each.modes for each in mixtures), first.table.shape[2]), np.float32)
        for rows, each in zip(table, mixtures, strict=True):
            rows[: each.modes] = each.table[0]
            if each.modes < len(rows):
                rows[each.modes :] = each.table[0, 0]
                rows[each.modes :, 1 : 2 + first.width] = _NEVER
        return cls(table, first.width)

    @cached_property
    def alike(self) -> list[list[bool]]:
        """Which pairs of modes are the same kind of running, as two speeds are, but not on and off."""
        modes = self.gaussians()
        centres, variances = modes.mean[:, : self.width], np.einsum("kjj->kj", modes.covariance)[:, : self.width]
        apart = np.minimum(
            (centres[:, None] - centres) ** 2 / (variances[:, None] + variances), 4 * tuning.OTHER_RUNNING**2
        )
        alike: list[list[bool]] = (apart.mean(axis=2) < tuning.OTHER_RUNNING**2).tolist()
        return alike

    def gaussians(self) -> Gaussians:
        count, mean, precision = (each[0].astype(np.float64) for each in (self.count, self.mean, self.precision))
        return Gaussians(count, mean.reshape(self.modes, -1), np.linalg.inv(precision))

    def offset_of(self, mode: int, deviation: Floats, channels: Bools) -> Floats:
        """The offsets on some channels that best explain a mean `deviation` (3, channels) from a mode."""
        pull = self.precision[0, mode].reshape(FEATURES, self.width, -1).sum(axis=0, dtype=np.float64)[channels]
        normal = pull.reshape(len(pull), FEATURES, -1).sum(axis=1)[:, channels]
        # Offsets are taken to be about as large as the residuals, so the machine's own ups and downs are left alone.
        score = pull @ deviation.ravel()
        normal += np.eye(len(normal)) / (tuning.CLIP**2 * np.mean((score / normal.diagonal()) ** 2) + tuning.RIDGE)
        offset = np.zeros(self.width)
        offset[channels] = np.linalg.solve(normal, score)
        return offset

    def expect(self, features: Singles, offsets: Singles, unknown: Bools) -> Expected:
        """Of a tile of features. `offsets` are (devices, modes, channels); `unknown` channels predict no others."""
        width, tails, centre = self.width, np.float32(tuning.TAILS), self.mean + offsets[:, :, None]
        deviation = features[:, :, None] - centre  # (depth, devices, modes, 3, channels)
        near = deviation.clip(-FARTHEST, FARTHEST).reshape(*deviation.shape[:3], FEATURES * width)
        unknown_cells, groups = unknown, []
        if unknown.any():
            hopeless = 2 * unknown.sum(axis=-1) > width
            near[hopeless], unknown = np.nan, unknown & ~hopeless[..., None]
            groups = list(unknowns(self.precision, unknown_cells := np.tile(unknown, FEATURES)))
        filled = fill_in(near, unknown_cells, groups)
        pull = np.matvec(self.precision, filled)
        distance = np.maximum(np.vecdot(filled, pull), 0)
        weight, weights, covariance, known = self._given(unknown, groups)
        mode = (weight - (tails + known) / 2 * np.log1p(distance / tails)).argmax(axis=-1)
        likeliest = (np.arange(len(mode))[:, None], np.arange(mode.shape[1]), mode)
        filled, pull = filled.reshape(deviation.shape), pull.reshape(deviation.shape)
        if groups:
            features = np.where(unknown[:, :, None], (filled + centre)[likeliest], features)
            pull *= ~unknown[:, :, None, None]  # it is zero but for rounding
        surprise = np.vecdot(pull[..., 0, :], np.matvec(self._forecast, pull[..., 0, :]))[likeliest] / width

        own = reduce(np.add, (covariance[..., each, :] * pull[..., each, None, :] for each in range(FEATURES)))
        others = np.maximum(distance[..., None] - _total((own * pull).swapaxes(2, 3)), 0)
        residual = own[..., 0, :] + (deviation[..., 0, :] - filled[..., 0, :])
        # Student's t widens the spread far from a mode, and modes are weighed by how well they explain the others.
        freedom = known - np.float32(FEATURES) * ~unknown
        variance = covariance[..., 0, 0, :] * (tails + others) / (tails + freedom[:, :, None])
        weights = weights - (tails + freedom[:, :, None]) / 2 * np.log1p(others / tails)
        weights = np.exp(weights - reduce(np.maximum, weights.transpose(2, 0, 1, 3))[:, :, None])
        weights /= _total(weights)[:, :, None]
        mean = _total(weights * residual)
        spread = np.sqrt(_total(weights * (variance + (residual - mean[:, :, None]) ** 2)))
        others = _total(weights * others) / np.maximum(freedom, 1)
        return Expected(
            mean, spread, np.asarray(others, np.float32), distance[likeliest] / known[..., 0], surprise, mode, features
        )

    def _given(self, unknown: Bools, groups: list[Unknowns]) -> tuple[Singles, Singles, Singles, Singles]:
        """For each block: the two kinds of weight, each channel's covariance given the known others, and their cells.

        Without this, a second faulty sensor would hide behind what was filled in for the first.
        """
        fitted = self._weight, self._weights, self._own
        if not groups:
            return *fitted, np.full((1, 1, 1), FEATURES * self.width, np.float32)
        weight, weights, own = (np.broadcast_to(each, unknown.shape[:2] + each.shape[1:]).copy() for each in fitted)
        for each in groups:
            shape = (*each.rows.shape[:3], FEATURES, self.width)
            rows, gain = each.rows.reshape(shape), (each.covariance @ each.rows).reshape(shape)
            precision = self._blocks(each.owner) - (rows[..., :, None, :] * gain[..., None, :, :]).sum(axis=2)
            # An unknown channel has nothing more to leave out, and its variance is that of what is filled in.
            patterns, channels = np.arange(len(rows))[:, None], each.cells[:, : shape[2] // FEATURES]
            precision[patterns, :, :, :, channels] = np.eye(FEATURES)
            covariance, determinant = _inverse(precision)
            covariance[patterns, :, 0, 0, channels] = np.einsum("pmcc->pcm", each.covariance)[:, : channels.shape[1]]
            whole = self._weight[each.owner] + np.linalg.slogdet(each.covariance)[1] / 2
            weight[each.blocks], own[each.blocks] = whole[each.pattern], covariance[each.pattern]
            weights[each.blocks] = (whole[..., None] - np.log(determinant) / 2)[each.pattern]
        return weight, weights, own, FEATURES * (~unknown).sum(axis=-1, keepdims=True, dtype=np.float32)

    def _blocks(self, owners: Ints) -> Floats:
        """(owners, modes, 3, 3, channels) each channel's own part of the precision, with room for its rounding."""
        shape = (*self.precision.shape[:2], FEATURES, self.width, FEATURES, self.width)
        blocks: Floats = np.einsum("dmajbj->dmabj", self.precision.reshape(shape))[owners]
        return blocks * (1 + 1e-6 * np.eye(FEATURES)[..., None])


def _inverse(matrices: Floats) -> tuple[Floats, Floats]:
    """Of symmetric (..., 3, 3, channels), and their determinants. By cofactors, since LAPACK is slow on so many."""
    second, third = matrices[..., _NEXT, :, :], matrices[..., _LAST, :, :]
    cofactors = second[..., _NEXT, :] * third[..., _LAST, :] - second[..., _LAST, :] * third[..., _NEXT, :]
    determinant = np.maximum((matrices[..., 0, :, :] * cofactors[..., 0, :, :]).sum(axis=-2), 1e-30)
    return cofactors / determinant[..., None, None, :], determinant


def _total(terms: Singles) -> Singles:
    """The sum along the third axis, which is short. `sum` is slow there."""
    total: Singles = reduce(np.add, (terms[:, :, each] for each in range(terms.shape[2])))
    return total
