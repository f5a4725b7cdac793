"""The covariance of the training windows, regularised as much as held-out windows ask for."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gateway.detect.adaptive.relations import LAGS, Relations, windows
from gateway.pca.projection import Pca
from gateway.pca.svd import decompose, triangle
from gateway.records import Floats

_FOLDS = 5
_RIDGES = 10.0 ** np.arange(-6, 1.6, 0.5)
_FILL_ROUNDS = 4


class Covariance:
    def __init__(self, rows: Floats, resolution: Floats, scale: Floats, pca: Pca) -> None:
        self._width = width = len(scale)
        self._pca, self._to_model = pca, scale / pca.scale
        known = windows(np.concatenate([np.full((LAGS, width), np.nan), rows]))
        filled = windows(_interpolated(np.concatenate([np.full((LAGS, width), np.nan), rows])))
        # A window is no use if a whole reading of it is missing, unless nearly all are like that.
        empty = np.concatenate([np.ones(LAGS, bool), np.isnan(rows).all(axis=1)])
        usable = np.convolve(empty, np.ones(LAGS + 1), "valid") == 0
        if usable.sum() < 2 * _FOLDS:
            usable = ~empty[LAGS:]
        known, self._windows = known[usable], filled[usable]
        self._edges = np.linspace(0, len(known), _FOLDS + 1).astype(int)
        self._row_edges = [0, *np.flatnonzero(usable)[self._edges[1:-1]].tolist(), len(rows)]

        # The ridge is extra white noise, in proportion to an upper bound on each channel's own.
        change = np.sqrt(np.mean((self._windows[:, -width:] - self._windows[:, width:-width]) ** 2, axis=0) / 2)
        own = np.where(pca.sd > 0, np.maximum(np.minimum(change, pca.residual_sd / scale), 1e-3), 1.0)
        self._unit, self._rounding = np.tile(own, LAGS + 1), np.tile(resolution**2 / 12, LAGS + 1)
        self.least_noise = np.maximum(1e-3 * own, resolution / np.sqrt(12))
        self._ridge = 0.1
        incomplete = np.isnan(known).any(axis=1)
        for _ in range(_FILL_ROUNDS if incomplete.any() else 0):
            estimate = known[incomplete]
            Relations(self.whole()[1], scale, pca).fill(estimate)
            self._windows[incomplete] = estimate
        self._ridge = float(_RIDGES[np.argmin(sum(self._losses(fold) for fold in range(_FOLDS)))])

    def whole(self) -> tuple[Floats, Floats]:
        """The centre and the whitening."""
        return self._solve(self._windows)

    def folds(self) -> Iterator[tuple[slice, Floats, Floats, Pca]]:
        """Each fold's rows, with the centre, the whitening and the model's components as the others give them."""
        for fold in range(_FOLDS):
            kept = self._split(fold)[0]
            newest = kept[:, -self._width :] * self._to_model
            axes = decompose(triangle(newest - newest.mean(axis=0)))[1]
            pca = replace(self._pca, components=np.ascontiguousarray(axes[: self._pca.k]))
            yield slice(*self._row_edges[fold : fold + 2]), *self._solve(kept), pca

    def freedom_of_q(self) -> float:
        """The degrees of freedom of the chi-squared that is most like Q (Box 1954)."""
        newest, components = self._windows[:, -self._width :] * self._to_model, self._pca.components
        covariance = np.cov((newest - newest @ components.T @ components).T)
        return max(float(np.trace(covariance) ** 2 / max(np.sum(covariance**2), 1e-300)), 1.0)

    def _split(self, fold: int) -> tuple[Floats, Floats]:
        held = slice(*self._edges[fold : fold + 2])
        return np.delete(self._windows, held, axis=0), self._windows[held]

    def _moments(self, kept: Floats) -> tuple[Floats, Floats]:
        centre = np.tile(kept.mean(axis=0).reshape(-1, self._width).mean(axis=0), LAGS + 1)
        centred = kept - centre
        return centre, centred.T @ centred / len(kept) + np.diag(self._rounding)

    def _solve(self, kept: Floats) -> tuple[Floats, Floats]:
        centre, covariance = self._moments(kept)
        factor = np.linalg.cholesky(covariance + np.diag(self._ridge * self._unit**2 + 1e-9))
        return centre[: self._width], np.tril(np.linalg.inv(factor))

    def _losses(self, fold: int) -> Floats:
        """(ridges,) the negative log likelihood of a fold."""
        kept, held = self._split(fold)
        centre, covariance = self._moments(kept)
        variances, axes = np.linalg.eigh(covariance / np.outer(self._unit, self._unit))
        energy = np.mean(((held - centre) / self._unit @ axes) ** 2, axis=0)
        widened = np.maximum(variances, 0) + _RIDGES[:, None]
        losses: Floats = (np.log(widened) + energy / widened).sum(axis=1)
        return losses


def _interpolated(rows: Floats) -> Floats:
    time = np.arange(len(rows))
    return np.column_stack([np.interp(time, time[~np.isnan(x)], x[~np.isnan(x)]) for x in rows.T])
