"""The covariance of the training windows, regularised as much as held-out windows ask for.

The windows are three times the size of the readings, so only their sums are kept, for each fold.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gateway.detect.adaptive.relations import LAGS, Relations, windows
from gateway.pca.projection import Pca
from gateway.pca.svd import decompose
from gateway.records import Floats

_FOLDS = 5
_RIDGES = 10.0 ** np.arange(-6, 1.6, 0.5)
_FILL_ROUNDS = 4
_CHUNK = 1024  # rows


class Covariance:
    def __init__(self, values: Floats, mean: Floats, scale: Floats, resolution: Floats, pca: Pca) -> None:
        self._mean, self._scale, self._pca = mean, scale, pca
        self._width = width = len(scale)
        # A window is no use if a whole reading of it is missing, unless nearly all are like that.
        missing = np.pad(np.isnan(values), ((LAGS, 0), (0, 0)), constant_values=True)
        empty, incomplete = (
            np.convolve(rows, np.ones(LAGS + 1, bool), "valid") for rows in (missing.all(axis=1), missing.any(axis=1))
        )
        if np.count_nonzero(~empty) < 2 * _FOLDS:
            empty[:] = missing[LAGS:].all(axis=1)
        ends = np.flatnonzero(~empty)  # each window's newest row
        self._folds = np.split(ends, np.linspace(0, len(ends), _FOLDS + 1).astype(int)[1:-1])
        self._edges = [0, *(int(fold[0]) for fold in self._folds[1:]), len(values)]
        # Of the products of the windows' cells, with a last cell of 1 for their plain sums and their count.
        self._sums = np.empty((_FOLDS, (LAGS + 1) * width + 1, (LAGS + 1) * width + 1))
        gaps = incomplete[ends].any()
        self._sum_up(_interpolated(values) if gaps else values)

        # The ridge is extra white noise, in proportion to an upper bound on each channel's own.
        older, newer = np.arange(width, 2 * width), np.arange(2 * width, 3 * width)
        squares = self._sums[:, older, older] + self._sums[:, newer, newer] - 2 * self._sums[:, older, newer]
        change = np.sqrt(np.maximum(squares.sum(axis=0), 0) / len(ends) / 2)
        own = np.where(pca.sd > 0, np.maximum(np.minimum(change, pca.residual_sd / scale), 1e-3), 1.0)
        self._unit, self._rounding = np.tile(own, LAGS + 1), np.tile(resolution**2 / 12, LAGS + 1)
        self.least_noise = np.maximum(1e-3 * own, resolution / np.sqrt(12))
        self._ridge = 0.1
        for _ in range(_FILL_ROUNDS if gaps else 0):
            self._sum_up(values, Relations(self.whole()[1], scale, pca))
        self._ridge = float(_RIDGES[np.argmin(sum(self._losses(fold) for fold in range(_FOLDS)))])

    def whole(self) -> tuple[Floats, Floats]:
        """The centre and the whitening."""
        return self._solve(self._sums.sum(axis=0))

    def folds(self) -> Iterator[tuple[slice, Floats, Floats, Pca]]:
        """Each fold's rows, with the centre, the whitening and the model's components as the others give them."""
        for fold in range(_FOLDS):
            kept = self._without(fold)
            axes = decompose(self._newest(kept))[1]
            pca = replace(self._pca, components=np.ascontiguousarray(axes[: self._pca.k]))
            yield slice(*self._edges[fold : fold + 2]), *self._solve(kept), pca

    def freedom_of_q(self) -> float:
        """The degrees of freedom of the chi-squared that is most like Q (Box 1954)."""
        newest, components = self._newest(self._sums.sum(axis=0)), self._pca.components
        residual = newest - newest @ components.T @ components
        covariance = residual.T @ residual
        return max(float(np.trace(covariance) ** 2 / max(np.sum(covariance**2), 1e-300)), 1.0)

    def _sum_up(self, values: Floats, relations: Relations | None = None) -> None:
        """The `relations` fill in what is missing."""
        self._sums[:] = 0.0
        for sums, ends in zip(self._sums, self._folds, strict=True):
            for some in np.split(ends, np.flatnonzero(np.diff(ends // _CHUNK)) + 1):
                places = np.arange(some[0] - LAGS, some[-1] + 1)
                rows = (values.take(places, axis=0, mode="clip") - self._mean) / self._scale
                rows[places < 0] = np.nan if relations else rows[0]
                cells = windows(rows)[some - some[0]]
                if relations:
                    relations.fill(cells)
                cells = np.column_stack([cells, np.ones(len(cells))])
                sums += cells.T @ cells

    def _without(self, fold: int) -> Floats:
        sums: Floats = self._sums.sum(axis=0, where=(np.arange(_FOLDS) != fold)[:, None, None])
        return sums

    def _newest(self, sums: Floats) -> Floats:
        """A few rows that vary as the windows' newest readings do, in the model's units."""
        variances, axes = np.linalg.eigh(_about(sums, sums[-1, :-1] / sums[-1, -1])[-self._width :, -self._width :])
        rows: Floats = (axes * np.sqrt(np.maximum(variances, 0))).T * self._scale / self._pca.scale
        return rows

    def _moments(self, sums: Floats) -> tuple[Floats, Floats]:
        centre = np.tile((sums[-1, :-1] / sums[-1, -1]).reshape(-1, self._width).mean(axis=0), LAGS + 1)
        return centre, _about(sums, centre) + np.diag(self._rounding)

    def _solve(self, sums: Floats) -> tuple[Floats, Floats]:
        centre, covariance = self._moments(sums)
        factor = np.linalg.cholesky(covariance + np.diag(self._ridge * self._unit**2 + 1e-9))
        return centre[: self._width], np.tril(np.linalg.inv(factor))

    def _losses(self, fold: int) -> Floats:
        """(ridges,) the negative log likelihood of a fold."""
        centre, covariance = self._moments(self._without(fold))
        units = np.outer(self._unit, self._unit)
        variances, axes = np.linalg.eigh(covariance / units)
        energy = (_about(self._sums[fold], centre) / units @ axes * axes).sum(axis=0)
        widened = np.maximum(variances, 0) + _RIDGES[:, None]
        losses: Floats = (np.log(widened) + energy / widened).sum(axis=1)
        return losses


def _about(sums: Floats, centre: Floats) -> Floats:
    """The mean products of the cells' distances from `centre`."""
    mean = sums[-1, :-1] / sums[-1, -1]
    products: Floats = sums[:-1, :-1] / sums[-1, -1] - np.outer(mean, mean) + np.outer(mean - centre, mean - centre)
    return products


def _interpolated(values: Floats) -> Floats:
    time, filled = np.arange(len(values)), values.copy()
    for column in filled.T:
        known = ~np.isnan(column)
        column[~known] = np.interp(time[~known], time[known], column[known])
    return filled
