"""A fitted PCA, and the way from channels to scores and back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gateway.errors import UserError
from gateway.records import Bools, Floats, usable

# Keeps T² finite along a component that had no variance in training.
_VARIANCE_FLOOR = 1e-12
# A model that explains less of the average channel describes its data poorly.
POORLY_EXPLAINED = 0.8


@dataclass(frozen=True, slots=True)
class Projection:
    scores: Floats  # (n, k); NaN for a reading with no channel at all
    residual: Floats  # (n, channels), in scaled units; 0 where a channel is missing
    q: Floats  # (n,); NaN unless more than k channels are present
    t2: Floats  # (n,)


@dataclass(frozen=True, eq=False)
class Pca:
    mean: Floats  # (channels,)
    scale: Floats  # (channels,)
    components: Floats  # (k, channels), orthonormal rows
    variances: Floats  # the whole spectrum of the scaled data, largest first
    sd: Floats  # (channels,) standard deviation in training, in the channel's units
    residual_sd: Floats  # (channels,) reconstruction error in training, in the channel's units
    q_limit: float  # 99th percentile in training
    t2_limit: float

    @property
    def k(self) -> int:
        return len(self.components)

    @property
    def explained(self) -> Floats:
        """Each component's share of the scaled variance, over the whole spectrum."""
        return self.variances / float(self.variances.sum())

    @property
    def channel_explained(self) -> Floats:
        """(channels,) the share of each channel's variance that the scores hold; NaN for a constant one."""
        share: Floats = 1 - np.minimum(self.residual_sd / np.where(self.sd > 0, self.sd, np.nan), 1) ** 2
        return share

    @cached_property
    def visible(self) -> Floats:
        """(channels,) the share of a squared bias that lands in Q; the scores absorb the rest."""
        share: Floats = np.maximum(1 - (self.components**2).sum(axis=0), 1e-9)
        return share

    @property
    def smallest_bias(self) -> Floats:
        """(channels,) the bias, in the channel's units, that lifts the mean of Q to its limit."""
        headroom = max(self.q_limit - float(self.variances[self.k :].sum()), 0.0)
        bias: Floats = self.scale * np.sqrt(headroom / self.visible)
        return bias

    def project(self, values: ArrayLike) -> Projection:
        """Scores, Q and T² of readings (n, channels). A missing value (NaN) is left out, never taken as 0."""
        rows = _matrix(values, len(self.mean), "channels")
        centred = (usable(rows) - self.mean) / self.scale
        # Row-wise products, unlike matmul, give the same bits however the rows are batched.
        scores = np.matvec(self.components, centred)
        residual = centred - np.vecmat(scores, self.components)
        q = np.vecdot(residual, residual)
        gaps = np.isnan(q)
        if gaps.any():
            scores[gaps], residual[gaps], q[gaps] = self._project_incomplete(centred[gaps])
        return Projection(scores, residual, q, np.vecdot(scores * scores, self._precision))

    def reconstruct(self, scores: ArrayLike) -> Floats:
        """Scores (n, k) as channels (n, channels) in their own units."""
        values: Floats = np.vecmat(_matrix(scores, self.k, "scores"), self.components) * self.scale
        return values + self.mean

    @cached_property
    def _precision(self) -> Floats:
        return 1 / np.maximum(self.variances[: self.k], _VARIANCE_FLOOR * float(self.variances[0]))

    def _project_incomplete(self, centred: Floats) -> tuple[Floats, Floats, Floats]:
        present: Bools = ~np.isnan(centred)
        known = np.where(present, centred, 0.0)
        # Least squares on the channels present. The ridge is the prior of probabilistic PCA: it draws a
        # score that those channels say little about towards 0.
        rest = self.variances[self.k :]  # none in a provisional model whose scores are all of its channels
        noise = max(float(rest.sum()) / max(len(rest), 1), _VARIANCE_FLOOR * float(self.variances[0]))
        ridge = np.diag(noise * self._precision)
        right = np.matvec(self.components, known)
        scores = np.empty_like(right)
        step = max(1, 2**22 // self.components.size)  # bounds the (rows, k, channels) temporary
        for start in range(0, len(known), step):
            rows = slice(start, start + step)
            normal = (self.components * present[rows, None, :]) @ self.components.T + ridge
            scores[rows] = np.linalg.solve(normal, right[rows, :, None])[..., 0]
        residual = np.where(present, known - np.vecmat(scores, self.components), 0.0)
        count = present.sum(axis=1)
        scores[count == 0] = np.nan
        return scores, residual, np.where(count > self.k, np.vecdot(residual, residual), np.nan)


def _matrix(rows: ArrayLike, width: int, what: str) -> Floats:
    matrix = np.ascontiguousarray(rows, dtype=np.float64)
    if matrix.ndim != 2 or matrix.shape[1] != width:
        raise UserError(f"Expected an array of shape (rows, {width} {what}), got {matrix.shape}.")
    return matrix
