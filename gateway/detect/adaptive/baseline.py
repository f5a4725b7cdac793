"""What `fit` learns for the detector, as a model stores it. Every device starts from it."""

import base64
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.blocks import Pace
from gateway.detect.adaptive.mixture import Gaussians
from gateway.detect.adaptive.runs import Habits
from gateway.detect.adaptive.tiles import Singles
from gateway.records import SOLE_DEVICE, Floats

FORMAT_VERSION = 2  # version 1 has no such key; see upgrade.py
WILDEST = 1e5  # sd; float32 still resolves a hundredth there
MOST_MODES = tuning.MODES * 3 // 2  # of a device, with those that it has learned
_MOST_CELLS = 2**17  # in a device's precision matrices


@dataclass(frozen=True, eq=False)
class Spreads:
    """How the residuals behaved out of sample. Each array is (channels,) unless it says otherwise."""

    blocks: int  # of training
    seconds: float  # that those cover
    wanders: bool  # whether they are more than white noise, as those of real machines are
    averaged: bool  # whether each is the mean of several readings
    predicted: Floats  # the median of the spread that the mixture gave
    rms: Floats  # of the weighted residual
    noise: Floats  # of the white noise that would explain that residual's changes
    change: Floats  # the root mean square of a channel's change, less what the others' changes imply
    change_precision: Floats  # (channels, channels) of the changes
    trivial: Floats  # a difference too small to matter
    grain: Floats  # the smallest change seen
    span: Floats  # (2, channels) the lowest and highest blocks
    surprise: float  # its mean


@dataclass(frozen=True, eq=False)
class Baseline:
    mean: Floats  # (channels,)
    scale: Floats  # (channels,) the standard deviation, which is the unit of all below but `habits`
    pace: Pace
    habits: Habits
    unlike: bool  # learned from devices with different offsets, so each device must measure its own first
    machine: str | None  # the only device that it was learned from, if its sisters are likely to differ
    lags: Floats  # (2,) of the moving averages, in blocks
    ridge: Floats  # (features,) what each mode's variances have been raised by
    modes: Gaussians
    spreads: Spreads
    peaks: Floats  # (charts, channels) how high each control chart went, out of sample

    @property
    def most_modes(self) -> int:
        return most_modes(len(self.ridge), MOST_MODES)

    def is_sister(self, name: str) -> bool:
        """Whether a device is known to be another machine. Measuring offsets that it lacks would only add error."""
        return self.machine not in (None, name) and SOLE_DEVICE not in (self.machine, name)

    def standardise(self, values: Floats) -> Singles:
        return standardise(values, self.mean, self.scale)

    def stored(self) -> dict[str, Any]:
        fields = asdict(self) | {"modes": self.modes._asdict()}
        stored: dict[str, Any] = _packed(fields)
        return {"format_version": FORMAT_VERSION} | stored

    @classmethod
    def parse(cls, stored: Mapping[str, Any]) -> Self:
        """Raises KeyError, TypeError or ValueError if it is not a baseline of this version."""
        if stored["format_version"] != FORMAT_VERSION:
            raise ValueError("another version")
        fields = {name: _unpacked(stored[name]) for name in cls.__dataclass_fields__}
        parts = {"pace": Pace, "habits": Habits, "modes": Gaussians, "spreads": Spreads}
        return cls(**fields | {name: kind(**fields[name]) for name, kind in parts.items()})


def standardise(values: Floats, mean: Floats, scale: Floats) -> Singles:
    return ((values - mean) / scale).clip(-WILDEST, WILDEST).astype(np.float32)


def most_modes(features: int, wanted: int) -> int:
    """Fewer for many channels, since a device that learns has all of them in memory."""
    return max(min(wanted, _MOST_CELLS // features**2), 1)


def _packed(value: Any) -> Any:
    """For JSON. An array is base64, since as text a wide model's would be tens of megabytes."""
    if isinstance(value, dict):
        return {key: _packed(each) for key, each in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    symmetric = value.ndim == 3  # only the covariances have three axes
    cells = value[:, *np.tril_indices(value.shape[1])] if symmetric else value
    return {"shape": list(value.shape), "float64": base64.b64encode(cells.astype("<f8").tobytes()).decode()}


def _unpacked(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "float64" not in value:
        return {key: _unpacked(each) for key, each in value.items()}
    cells, shape = np.frombuffer(base64.b64decode(value["float64"]), "<f8"), value["shape"]
    if len(shape) != 3:
        return cells.reshape(shape)
    array, (rows, columns) = np.empty(shape), np.tril_indices(shape[1])
    array[:, rows, columns] = array[:, columns, rows] = cells.reshape(shape[0], -1)
    return array
