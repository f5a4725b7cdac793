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
from gateway.records import Bools, Floats, Ints

FEATURES = 3
FARTHEST = 100.0  # sd; any further, and float32 would lose the other channels beside this one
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
    surprise: Singles  # that of the whole block from what the moving averages imply
    mode: Ints  # the likeliest
    features: Singles  # (..., 3, channels), with unknown channels filled in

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
        if incomplete := unknown.any():
            hopeless = 2 * unknown.sum(axis=-1) > width
            near[hopeless], unknown = np.nan, np.tile(unknown & ~hopeless[..., None], FEATURES)
        filled, pull = fill_in(self.precision, near, unknown)
        distance = np.maximum(np.vecdot(filled, pull), 0)
        mode = (self._weight - (tails + FEATURES * width) / 2 * np.log1p(distance / tails)).argmax(axis=-1)
        likeliest = (np.arange(len(mode))[:, None], np.arange(mode.shape[1]), mode)
        filled, pull = filled.reshape(deviation.shape), pull.reshape(deviation.shape)
        if incomplete:
            features = np.where(unknown.reshape(features.shape), (filled + centre)[likeliest], features)
        surprise = np.vecdot(pull[..., 0, :], np.matvec(self._forecast, pull[..., 0, :]))[likeliest] / width

        own = reduce(np.add, (self._own[:, :, :, each] * pull[..., each, None, :] for each in range(FEATURES)))
        others = np.maximum(distance[..., None] - _total((own * pull).swapaxes(2, 3)), 0)
        residual = own[..., 0, :] + (deviation[..., 0, :] - filled[..., 0, :])
        # Student's t widens the spread far from a mode, and modes are weighed by how well they explain the others.
        freedom = np.float32(FEATURES * (width - 1))
        variance = self._own[:, :, 0, 0] * (tails + others) / (tails + freedom)
        weights = self._weights - (tails + freedom) / 2 * np.log1p(others / tails)
        weights = np.exp(weights - reduce(np.maximum, weights.transpose(2, 0, 1, 3))[:, :, None])
        weights /= _total(weights)[:, :, None]
        mean = _total(weights * residual)
        spread = np.sqrt(_total(weights * (variance + (residual - mean[:, :, None]) ** 2)))
        return Expected(mean, spread, _total(weights * others) / freedom, surprise, mode, features)


def _total(terms: Singles) -> Singles:
    """The sum along the third axis, which is short. `sum` is slow there."""
    total: Singles = reduce(np.add, (terms[:, :, each] for each in range(terms.shape[2])))
    return total


def fill_in(precision: Singles, deviation: Singles, unknown: Bools) -> tuple[Singles, Singles]:
    """Deviations (depth, devices, modes, cells) with the `unknown` cells at what the rest imply; then P times them.

    `matvec`, unlike `matmul`, gives a row the same bits in a tile of any shape.
    """
    if unknown.any():
        deviation = np.where(unknown[:, :, None], 0, deviation)
        pull, counts, modes = np.matvec(precision, deviation), unknown.sum(axis=-1), np.arange(precision.shape[1])
        for count in set(counts.ravel().tolist()) - {0}:
            depth, device = (each[:, None, None] for each in np.nonzero(counts == count))
            cells = np.nonzero(unknown[counts == count])[1].reshape(-1, 1, count)
            at = (depth, device, modes[:, None], cells)
            own = precision[
                (device % len(precision))[..., None], modes[:, None, None], cells[..., None], cells[:, None]
            ]
            deviation[at] = -np.linalg.solve(own, pull[at][..., None])[..., 0]
    return deviation, np.matvec(precision, deviation)
