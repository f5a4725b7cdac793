"""The synthetic sensor array, x = Az + offset + noise, and the faults that can be put into it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gateway.records import Floats, Ints

SOURCE_SD = (3.0, 2.0, 1.0)
NOISE_SD = 0.3

FaultKind = Literal["bias", "drift", "stuck", "noise", "dropout"]
# A bias in the channel's units, a drift in units a reading, the standard deviation of added noise.
_DEFAULT_SIZE = {"bias": 3.0, "drift": 0.01, "noise": 1.5}


def device_names(count: int) -> list[str]:
    return [f"sim{number:02}" for number in range(1, count + 1)]


class SensorArray:
    """Channels that mix three hidden sources. The seed fixes the mixture: one seed, one kind of machine."""

    def __init__(self, seed: int = 0, channels: int = 16) -> None:
        random = np.random.default_rng(seed)
        self.mixing = random.standard_normal((channels, len(SOURCE_SD)))
        self.offset = random.normal(0, 2, channels)
        self._random = random

    def sample(self, rows: int, random: np.random.Generator | None = None) -> Floats:
        """The next healthy readings (rows, channels), drawn from `random` or else from the seed's own stream."""
        draws = (random or self._random).standard_normal((rows, len(SOURCE_SD) + len(self.offset)))
        sources, noise = np.split(draws, [len(SOURCE_SD)], axis=1)
        values: Floats = (sources * SOURCE_SD) @ self.mixing.T + self.offset + NOISE_SD * noise
        return values


@dataclass
class SensorFault:
    kind: FaultKind
    channel: int = 0
    size: float | None = None
    start: int = 100  # the device's readings before it begins
    length: int | None = None  # None lasts for good
    device: int = 0
    _held: float | None = None

    def apply(self, values: Floats, device: Ints, step: Ints, random: np.random.Generator) -> None:
        """Changes `values` in place. `step` is each row's number among its device's readings."""
        age = step - self.start
        rows = np.flatnonzero(
            (device == self.device) & (age >= 0) & (age < (np.inf if self.length is None else self.length))
        )
        if not len(rows):
            return
        column = values[:, self.channel]
        size = _DEFAULT_SIZE.get(self.kind, 0.0) if self.size is None else self.size
        match self.kind:
            case "bias":
                column[rows] += size
            case "drift":
                column[rows] += size * (age[rows] + 1)
            case "noise":
                column[rows] += size * random.standard_normal(len(rows))
            case "stuck":
                self._held = float(column[rows[0]]) if self._held is None else self._held
                column[rows] = self._held
            case "dropout":
                column[rows] = np.nan
