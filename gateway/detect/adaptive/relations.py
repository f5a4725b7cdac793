"""What the channels say about each other, within a reading and over three readings in a row.

A window is three consecutive readings side by side, oldest first, centred and standardised. Its covariance
is a PCA with every component kept; the inverse, the precision, predicts any cells of a window from the rest.
"""

import math
from dataclasses import dataclass

import numpy as np

from gateway.pca.projection import Pca
from gateway.records import Bools, Floats, Ints

LAGS = 2
_FEW_CELLS = 24  # up to here, solving each row afresh is quicker than looking up its pattern
_CACHE_CELLS = 2**22
# Rows in every matrix product. BLAS picks its order of sums by the shape and treats leftover rows apart, so the shape
# is fixed, and a multiple of the 4, 6, 8, 12, 16 or 24 rows that its kernels take at once.
_PANEL = 48


@dataclass(frozen=True, slots=True)
class Residuals:
    """Of the newest reading in each window."""

    window: Floats  # (..., cells), with what was missing filled in
    static: Floats  # (..., channels) each channel, less what the other channels imply
    sudden: Floats  # (..., channels) the same, given the readings before as well
    change: Floats  # (..., channels) each channel's change since the last reading, less what the others' imply
    surprise: Floats  # (...) squared Mahalanobis distance from what the readings before imply
    q: Floats  # (...) the model's Q, about the device's own centre


def windows(rows: Floats, out: Floats | None = None) -> Floats:
    """(LAGS + n, ..., channels) as n windows."""
    count = len(rows) - LAGS
    return np.concatenate([rows[lag : lag + count] for lag in range(LAGS + 1)], axis=-1, out=out)


class Relations:
    def __init__(self, whitening: Floats, scale: Floats, pca: Pca) -> None:
        """`whitening` is the inverse Cholesky factor of the windows' covariance, in units of `scale`."""
        self.width = width = len(scale)
        self._precision = whitening.T @ whitening
        self._innovation = np.ascontiguousarray(whitening[-width:])
        static = whitening[:width, :width].T @ whitening[:width, :width]
        difference = np.linalg.solve(whitening.T, np.kron([[0], [-1], [1]], np.eye(width)))
        change = np.linalg.inv(difference.T @ difference)
        # A residual times its weight has unit variance, so weighted residuals can be ranked for blame.
        self.static_weight: Floats = np.sqrt(np.diag(static))
        self.sudden_weight: Floats = np.sqrt(np.diag(self._precision)[-width:])
        self.change_weight: Floats = np.sqrt(np.diag(change))
        self._static = static / self.static_weight[:, None] ** 2
        self._sudden = np.ascontiguousarray(whitening[-width:, -width:].T) / self.sudden_weight[:, None] ** 2
        self._change = change / self.change_weight[:, None] ** 2
        self._off_plane = (np.eye(width) - pca.components.T @ pca.components) * (scale / pca.scale)
        # A product is quickest with its right side in C order.
        self._static_t, self._off_plane_t, self._innovation_t, self._sudden_t, self._change_t = (
            each.T.copy() for each in (self._static, self._off_plane, self._innovation, self._sudden, self._change)
        )
        self._visible, self._ones = pca.visible, np.ones(width)
        self._inverses: dict[bytes, Floats] = {}

    def residuals(self, rows: Floats, incomplete: bool = False) -> Residuals:
        """Takes (LAGS + n, ..., channels), with NaN only if `incomplete`. Gives the same bits however it is batched."""
        width, cells, shape = self.width, (LAGS + 1) * self.width, (len(rows) - LAGS, *rows.shape[1:-1])
        count = math.prod(shape)
        panels = np.empty((-(-count // _PANEL), _PANEL, cells))
        flat = panels.reshape(-1, cells)
        window, flat[count:] = windows(rows, flat[:count].reshape(*shape, cells)), 0.0
        if incomplete:
            self.fill(flat[:count])

        def unpadded(product: Floats) -> Floats:
            return product.reshape(-1, width)[:count].reshape(*shape, width)

        def squared_length(product: Floats) -> Floats:
            sums: Floats = np.square(product, out=product) @ self._ones
            return sums.ravel()[:count].reshape(shape)

        newest = panels[..., -width:]
        static, off_plane, innovation = (
            newest @ self._static_t,
            newest @ self._off_plane_t,
            panels @ self._innovation_t,
        )
        sudden, change = innovation @ self._sudden_t, (newest - panels[..., width:-width]) @ self._change_t
        surprise, q = squared_length(innovation), squared_length(off_plane)
        return Residuals(window, unpadded(static), unpadded(sudden), unpadded(change), surprise, q)

    def offsets(self, shift: Floats, aside: Bools) -> Floats:
        """(..., channels) how far a lasting shift puts each channel from what the channels not `aside` imply."""
        filled = shift
        if np.count_nonzero(aside):
            window = np.concatenate([np.where(aside, np.nan, shift)] * (LAGS + 1), axis=-1)
            self.fill(np.atleast_2d(window))
            filled = window[..., -self.width :]
        offsets: Floats = np.matvec(self._static, filled) + (shift - filled)
        return offsets

    def echo(self, channel: int) -> Floats:
        """A channel's sudden residual in the readings that begin with a spike of 1 in it."""
        echo: Floats = self._sudden[channel] @ self._innovation[:, channel :: self.width]
        return echo[::-1]

    def share_of_q(self, rows: Floats) -> Floats:
        """(channels,) the root of how much Q would fall without each channel."""
        share: Floats = np.sqrt(np.mean((rows @ self._off_plane.T) ** 2, axis=0) / self._visible)
        return share

    def likeness(self, channel: int) -> Floats:
        """(channels,) from 0 to 1, how much a bias in each channel looks like one in `channel`."""
        likeness: Floats = np.abs(self._static[channel]) * self.static_weight[channel] / self.static_weight
        return likeness

    def step_evidence(self, rows: Floats, channels: Ints) -> Floats:
        """For each of `channels`, twice the log likelihood ratio of a step in it somewhere in `rows`."""
        innovations = windows(rows) @ self._innovation.T
        # What a step of 1 adds to the innovations: at once, a reading later, and from then on.
        effects = np.cumsum(self._innovation.reshape(self.width, LAGS + 1, -1)[:, ::-1, channels], axis=1)
        since = np.arange(len(innovations)) - np.arange(len(innovations))[:, None]  # (onset, row)
        phase = (np.minimum(since, LAGS)[..., None] == np.arange(LAGS + 1)).astype(float)
        fit = np.einsum("orp,rpc->oc", phase, np.tensordot(innovations, effects, 1))
        evidence: Floats = (fit**2 / (phase.sum(axis=1) @ (effects**2).sum(axis=0))).max(axis=0)
        return evidence / max(float(np.median((innovations**2).mean(axis=1))), 1.0)

    def fill(self, window: Floats) -> None:
        """Replaces each NaN in (n, cells) by its expected value given the rest of its window.

        Every residual then becomes its own expected value, so a missing cell cannot make one look unusual.
        """
        row, cell = np.divmod(np.isnan(window).ravel().nonzero()[0], window.shape[1])
        window[row, cell] = 0.0
        counts = np.bincount(row)[row]  # of the cells that each one's row lacks
        for count in np.bincount(counts).nonzero()[0].tolist():
            alike = counts == count
            rows, cells = row[alike][::count], cell[alike].reshape(-1, count)
            pull = np.matvec(self._precision, window.take(rows, axis=0))[np.arange(len(rows))[:, None], cells]
            window[rows[:, None], cells] = -self._solve(cells, pull)

    def _solve(self, cells: Ints, pull: Floats) -> Floats:
        if cells.shape[1] > _FEW_CELLS:
            return np.array([self._inverse(pattern) @ row for pattern, row in zip(cells, pull, strict=True)])
        blocks = self._precision[cells[:, :, None], cells[:, None, :]]
        return np.asarray(np.linalg.solve(blocks, pull[..., None])[..., 0], np.float64)

    def _inverse(self, cells: Ints) -> Floats:
        key = cells.tobytes()
        if key not in self._inverses:
            if len(self._inverses) > 256 or sum(known.size for known in self._inverses.values()) > _CACHE_CELLS:
                self._inverses.clear()
            self._inverses[key] = np.asarray(np.linalg.inv(self._precision[np.ix_(cells, cells)]), np.float64)
        return self._inverses[key]
