"""How noisy each channel is and how finely it is reported, from which its default bound follows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from gateway.pca.projection import Pca
from gateway.records import Bools, Floats, Readings, group_by_device

NOISE = "channel_noise"  # its key in a model's baseline

_MOST_CELLS = 2**19  # that are looked at
_MOST_STATES = 16
_ROWS_A_STATE = 20  # with fewer, a channel may have few values only because it has few rows
_SDS_IN_A_RANGE = 4
_MEDIAN_CHANGE = 0.6745 * 2**0.5  # of Gaussian noise, in its standard deviations
_WHITE = 0.7  # the least share of a residual's variance that must be new in each reading


@dataclass(frozen=True)
class Noise:
    """Each is (channels,), and in the channel's units."""

    sd: Floats  # of the part of a change that the other channels' changes do not explain
    resolution: Floats  # the usual smallest change
    state: Bools  # whether the channel takes only a few values
    white: Bools  # whether what the scores leave out is unrelated from one reading to the next

    @classmethod
    def measure(cls, readings: Readings, pca: Pca) -> Self:
        """From pairs of consecutive readings of one device, spread over the training rows."""
        groups = group_by_device(readings.device)
        later = np.flatnonzero(~groups.first)
        if len(later) < len(readings) // 2:  # most devices have one row, so go from one device to the next
            later = np.arange(1, len(readings))
        later = later[:: 1 + len(later) * len(pca.mean) // _MOST_CELLS]
        before, after = readings.values[groups.order[later - 1]], readings.values[groups.order[later]]
        changes = np.nan_to_num(after - before)
        # Medians of the changes that happen, so that neither a stop nor a start passes for noise.
        sd = np.minimum(_quantile(changes, changes, 0.5), _quantile(_unexplained(changes), changes, 0.5))
        earlier, residual = (pca.project(values).residual for values in (before, after))
        levels = np.array([len(np.unique(column[~np.isnan(column)])) for column in readings.values.T])
        return cls(
            sd=sd / _MEDIAN_CHANGE,
            resolution=_quantile(changes, changes, 0.01),
            state=(levels > 1) & (levels <= min(_MOST_STATES, len(readings) // _ROWS_A_STATE)),
            white=((residual - earlier) ** 2).sum(axis=0) > _WHITE * (residual**2 + earlier**2).sum(axis=0),
        )

    def stored(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in asdict(self).items()}

    @classmethod
    def of(cls, baseline: Mapping[str, Any], pca: Pca) -> Self:
        """From a model's baseline. Release 0.1.0 measured nearly the same for its detector, in units of `scale`."""
        if NOISE in baseline:
            return cls(**{name: np.array(values) for name, values in baseline[NOISE].items()})
        none = np.zeros(len(pca.mean), bool)
        if "jumpiness" not in baseline:  # a published copy: the residual is at least as large as the noise
            return cls(pca.residual_sd, np.zeros(len(none)), none, none)
        scale, sd = np.array(baseline["scale"]), np.minimum(baseline["noise"], baseline["jumpiness"])
        resolution = scale * baseline["resolution"]
        state = (pca.sd > 0) & (resolution * _MOST_STATES >= _SDS_IN_A_RANGE * pca.sd)
        return cls(scale * sd, resolution, state, none | baseline["steady"])


def _unexplained(changes: Floats) -> Floats:
    """What least squares on the other channels leaves of each channel's changes."""
    size = np.maximum(np.abs(changes).max(axis=0), 1e-200)
    scaled = changes / size
    products = scaled.T @ scaled
    precision = np.linalg.inv(products + np.diag(1e-6 * products.diagonal() + 1e-12))
    left: Floats = scaled @ precision / precision.diagonal() * size
    return left


def _quantile(values: Floats, changes: Floats, share: float) -> Floats:
    """Of each channel's sizes, in the rows where it changed; 0 if it never did."""
    columns = (np.abs(column[changed != 0]) for column, changed in zip(values.T, changes.T, strict=True))
    return np.array([np.quantile(sizes, share) if len(sizes) else 0.0 for sizes in columns])
