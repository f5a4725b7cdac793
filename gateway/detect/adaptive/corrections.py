"""What is taken off a channel after its bias has been accepted as normal.

Such a change is seldom one number: a new bearing runs warmer at speed, cools at a stop, and warms again after a start.
So it is learned as a linear function of the other channels' features, by Bayesian regression. That also says how
unsure it is in running that it has not seen. There, a difference within the doubt is excused and learned. Where it is
sure, it learns no more, so a further change shows as any fault does.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.mixture import FEATURES, Expected
from gateway.detect.adaptive.tiles import PerDevice, Singles, blank
from gateway.records import Arrays, Bools, Floats, Ints


@dataclass
class Correction:
    """One channel's, in standard deviations. Its terms are a block's features, and a constant."""

    weights: Floats  # (terms,)
    covariance: Floats  # (terms, terms) of the weights
    lessons: Floats  # (WINDOW, terms + 1) a ring of blocks' terms and residuals; NaN where there is nothing to learn


_STORED = [field.name for field in fields(Correction)]
# By the device's place in a tile: each of its corrections, with the tile's lessons for it.
Lessons = list[tuple[int, Correction, Floats]]


class Corrections(PerDevice):
    def __init__(self, baseline: Baseline) -> None:
        self.channels: Bools = blank(len(baseline.mean), kind=bool)  # that have one
        self._own: dict[int, dict[int, Correction]] = {}  # by device and channel
        super().__init__()
        self._terms = FEATURES * len(baseline.mean) + 1
        self._noise = np.maximum(baseline.spreads.rms, baseline.spreads.noise)
        modes = baseline.modes
        apart = modes.mean - np.average(modes.mean, axis=0, weights=modes.rows)
        self._variety = modes.pooled() + (apart.T * modes.rows) @ apart / modes.rows.sum()  # the features' covariance

    def begin(self, device: int, channel: int, size: float) -> bool:
        """Expects a change of about that size, on top of any before it. False if too few channels would be left."""
        earlier = self._own.get(device, {}).get(channel)
        if not earlier and 2 * (self.channels[device].sum() + 1) > self.channels.shape[1]:
            return False
        variances = np.append(np.full(self._terms - 1, tuning.DEPENDENCE / self._terms), 1) * size**2
        weights = earlier.weights if earlier else np.zeros(self._terms)
        covariance = np.diag(variances) + (earlier.covariance if earlier else 0)
        lessons = np.full((tuning.WINDOW, self._terms + 1), np.nan)
        self._own.setdefault(device, {})[channel] = Correction(weights, covariance, lessons)
        self.channels[device, channel] = True
        return True

    def apply(
        self, devices: Ints, values: Singles, faulty: Bools, expect: Callable[[Ints, Bools], Expected]
    ) -> Lessons:
        """Corrects a tile's `values` in place.

        `faulty` is by device and channel. `expect` takes some places in the tile, and the channels to set aside there.
        """
        if not (self._own and len(places := np.flatnonzero(self.channels[devices].any(axis=1)))):
            return []
        corrected = self.channels[devices[places]]
        both = corrected | faulty[devices[places]]
        # Nothing can be expected with more than half of the channels aside.
        expected = expect(places, np.where(2 * both.sum(axis=1, keepdims=True) > both.shape[1], corrected, both))
        lessons: Lessons = []
        for at, channel in np.argwhere(corrected).tolist():
            place, noise = int(places[at]), self._noise[channel]
            own, residual = self._own[int(devices[place])][channel], expected.residual[:, at, channel]
            terms = np.column_stack([expected.features[:, at].reshape(len(values), -1), np.ones(len(values))])
            change, slopes = np.vecdot(terms, own.weights), own.weights[:-1]
            doubt = np.sqrt(np.maximum(np.vecdot(terms, np.matvec(own.covariance, terms)), 0))
            # No straight line fits exactly, so the more the change varies with the running, the more is excused.
            misfit = tuning.MISFIT * np.sqrt(slopes @ self._variety @ slopes)
            # During an alarm doubt excuses nothing, or unseen running would pass for a recovery.
            unsure = np.maximum(doubt - tuning.SURE * noise, 0) * ~faulty[devices[place], channel]
            excused = tuning.CLIP * unsure + misfit
            values[:, place, channel] -= change + (residual - change).clip(-excused, excused)
            teaches = (unsure > 0) & (np.abs(residual - change) < excused + tuning.SIGMAS * noise)
            lessons.append((place, own, np.column_stack([terms, np.where(teaches, residual, np.nan)])))
        return lessons

    def advance(self, lessons: Lessons, count: Ints, taken: Ints) -> None:
        """`count` is the number of each device's first block in the tile."""
        for place, own, rows in lessons:
            depth = np.arange(max(taken[place] - tuning.WINDOW, 0), taken[place])
            own.lessons[(count[place] + depth) % tuning.WINDOW] = rows[depth]

    def learn(self, device: int) -> None:
        """From the last window: the measurement update of a Kalman filter."""
        for channel, own in self._own.get(device, {}).items():
            if len(rows := own.lessons[~np.isnan(own.lessons).any(axis=1)]):
                terms, residual = rows[:, :-1], rows[:, -1]
                shared = terms @ own.covariance
                gain = np.linalg.solve(shared @ terms.T + self._noise[channel] ** 2 * np.eye(len(rows)), shared).T
                own.weights = own.weights + gain @ (residual - terms @ own.weights)
                own.covariance = own.covariance - gain @ shared

    def dump(self) -> Arrays:
        own = [self._own[device][channel] for device, channel in np.argwhere(self.channels).tolist()]
        return super().dump() | {name: np.array([getattr(each, name) for each in own]) for name in _STORED}

    def load(self, arrays: Arrays) -> None:
        super().load(arrays)
        self._own = {}
        for at, (device, channel) in enumerate(np.argwhere(self.channels).tolist()):
            self._own.setdefault(device, {})[channel] = Correction(*(arrays[name][at].copy() for name in _STORED))
