"""After a chart has tripped: which channels are at fault, in what way, and by how much.

The device's last blocks are judged again with suspects left out, one at a time (isolation by reconstruction: Dunia et
al. 1996). If leaving out one or two makes the rest normal, those sensors are at fault. Otherwise the process is.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.charts import (
    BESIDE,
    JUMP,
    LEVEL,
    NOISE,
    QUICK,
    RESIDUAL,
    SURPRISE,
    Charts,
    weighted,
    weights_of,
)
from gateway.detect.adaptive.expectation import SETTLED, Expectation
from gateway.detect.adaptive.mixture import FEATURES, Expected
from gateway.detect.adaptive.states import Trip
from gateway.detect.adaptive.suspects import Search, distances_without
from gateway.detect.adaptive.tiles import Singles
from gateway.detect.findings import Kind
from gateway.records import Bools, Floats, Ints

EXAMINED = 4  # blocks, from the one that tripped. A spike is over by then, and a bias is not.
_MARGIN = tuning.MARGINS["level"]
_RIVAL = 0.6  # of the largest residual, for another to be considered in its place
_MOST_SENSORS = 2  # that fail at once


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """Values are in standard deviations."""

    kind: Kind
    channels: list[int]  # the likeliest first, then any that cannot be told from it
    observed: list[float]
    expected: list[float]
    origin: float = 0.0  # the first channel's residual before the fault, if that is known not to be zero
    tolerance: float = 0.0  # the least distance from there at which a bias still shows
    blocks: int = 1  # that it took to show
    shown: dict[int, int] = field(default_factory=dict)  # by mode, for about how many of those it did


Replays = dict[bytes, Expected]  # of one device's window, by the channels that were left out


def usual_replays(expectation: Expectation, devices: Ints, aside: Bools) -> dict[int, Replays]:
    """The two that most examinations need: as things stand, and without the likeliest suspect.

    Made for many devices at once, they cost a fraction as much, which keeps a flood of alarms prompt.
    """
    windows, lengths = expectation.windows(devices), np.minimum(expectation.count[devices], tuning.WINDOW).tolist()
    first = expectation.expect(devices, windows, aside)
    suspect = distances_without(first, aside, EXAMINED).argmin(axis=1)
    wider = aside | (suspect[:, None] == np.arange(aside.shape[1]))
    both = (aside, first), (wider, expectation.expect(devices, windows, wider))
    return {
        device: {left_out[at].tobytes(): expected[-lengths[at] :, at : at + 1] for left_out, expected in both}
        for at, device in enumerate(devices.tolist())
    }


class Examination:
    def __init__(
        self,
        expectation: Expectation,
        charts: Charts,
        limits: Singles,
        device: int,
        aside: Bools,
        trip: Trip,
        replays: Replays,
    ) -> None:
        self._expectation, self._charts, self._device, self._trip = expectation, charts, device, trip
        self._limits, self._averages, self._aside = limits, charts.averages[device], aside
        self._features, self._replays = expectation.recent(device), replays
        self._first = self._without([])
        search = Search(self._replay, self._calm, EXAMINED)
        # The channels that made the last blocks surprising, and what is expected without them.
        self.suspects, self._last = search.suspects(self._first, aside, _MOST_SENSORS)

    def together(self, channels: list[int]) -> list[Diagnosis]:
        """Of channels that are known to be off together."""
        self.suspects, self._last = channels, self._without(channels)
        limits = self._limits[self._trip.chart]
        return [self._bias(channel, 2 * EXAMINED, float(limits[channel])) for channel in channels]

    def gradual(self) -> bool:
        """Whether a level chart crept over its limit. After a step, the next slower one lags well behind."""
        chart, levels = self._trip.chart, self._averages[:, self._trip.channel]
        return chart < LEVEL.stop and bool(chart >= QUICK or 2 * levels[chart + 1] * levels[chart] > levels[chart] ** 2)

    def unlike(self) -> bool:
        """Whether the device has been off from its very first blocks: by a little, or in many channels."""
        age, chart, channel = int(self._expectation.count[self._device]), self._trip.chart, self._trip.channel
        if self._charts.wanders and chart < LEVEL.stop and age <= SETTLED:
            # The averages began at zero. If the offset was there from the start, they all point to the same size.
            sizes = self._averages[LEVEL, channel] / -np.expm1(-age / self._charts.lengths[LEVEL, channel])
            small = abs(np.median(self._first.residual[:, 0, channel])) < tuning.CLEAR_STEP
            if small and sizes[-1] / sizes[min(chart, QUICK)] > _RIVAL:
                return True
        if age > tuning.WINDOW:
            return False
        if self._surprising():
            first, now = self._last.surprise[0, 0], np.nanmean(self._last.surprise[-EXAMINED:])
            return bool(len(self._features) <= 2 * EXAMINED and first > max(self._limits[SURPRISE], now / 2))
        early = np.nan_to_num(weighted(self._without(self.suspects or [self._blamed()]), self._charts.spread))[
            :-EXAMINED, 0
        ]
        usual = np.maximum(self._limits[RESIDUAL] / tuning.SIGMAS / np.sqrt(len(early) / 4 + 1e-9), self._limits[1] / 2)
        return bool(np.count_nonzero(np.abs(early.sum(axis=0)) > len(early) * usual) > _MOST_SENSORS + 1)

    def diagnoses(self) -> list[Diagnosis]:
        """Empty if the trip has passed, or cannot be told yet; a chart that is still high then trips again."""
        chart = self._trip.chart
        if self._surprising():
            return [self.process()] if self._averages[SURPRISE] > self._limits[SURPRISE] else []
        found: list[Diagnosis | None]
        if self.suspects or chart in (0, RESIDUAL):
            found = [self._by_shape(channel) for channel in self.suspects or [self._blamed()]]
        elif chart < LEVEL.stop:
            found = [self._level(self._blamed())]
        else:
            found = [self._noise()] if chart == NOISE else []
        return [each for each in found if each] or (self._jump() if chart == JUMP else [])

    def process(self) -> Diagnosis:
        residual = self._first.residual[-EXAMINED:, 0]
        blame = np.nansum((residual / self._first.spread[-EXAMINED:, 0]) ** 2, axis=0) * ~self._aside
        worst, observed = np.argsort(-blame, kind="stable")[: _MOST_SENSORS + 1].tolist(), self._features[-1, 0]
        return Diagnosis("process", worst, observed[worst].tolist(), (observed - residual[-1])[worst].tolist())

    def _surprising(self) -> bool:
        return not self.suspects and not self._calm(self._last)[0]

    def _calm(self, expected: Expected) -> Bools:
        surprise = expected.surprise[-EXAMINED:]
        # With most channels left out nothing can be said, and that explains nothing.
        blinded = np.isnan(surprise).all(axis=0) & ~np.isnan(self._first.surprise[-EXAMINED:]).all()
        calm: Bools = (np.nansum(surprise, axis=0) <= EXAMINED * self._limits[SURPRISE]) & ~blinded
        return calm

    def _blamed(self) -> int:
        """The channel whose residual is the least likely, over the time scale that tripped."""
        chart = self._trip.chart
        blocks = tuning.SCALES[chart] if chart < LEVEL.stop else EXAMINED
        weights = (1 - 1 / blocks) ** np.arange(len(self._features))[::-1]
        if blocks > tuning.WINDOW:
            blame = self._averages[chart] / self._charts.spread
        else:
            blame = weights @ np.nan_to_num(self._first.residual / self._first.spread)[:, 0]
        blame = np.where(self._aside, -1, np.abs(np.nan_to_num(blame)))
        # Of those that are about as unlikely, the one without which the others are the most usual.
        distance = weights @ np.log1p(np.nan_to_num(self._first.others[:, 0]))
        return int(np.where(blame >= _RIVAL * blame.max(), distance, np.inf).argmin())

    def _by_shape(self, channel: int) -> Diagnosis | None:
        weights = weights_of(self._last.spread, self._charts.spread)[:, 0, channel]
        if self.suspects and not self._switched(2 * EXAMINED):
            # A suspect that is beyond its limit is at fault, however unsure the other channels have made the mixture.
            weights = np.maximum(weights, 1 / _MARGIN)
        residual = self._last.residual[:, 0, channel] * weights
        recent, limits = residual[-EXAMINED:], self._limits[:, channel]
        # The chart that tripped is the evidence, so the residual need only be beyond its healthy peak, and steady.
        middle = np.median(recent[1:])
        if abs(middle) > max(limits[0] / _MARGIN, 1.5 * np.ptp(recent[1:])):
            return self._bias(channel, EXAMINED - 1, float(limits[1]))
        large = (earlier := residual[-2 * EXAMINED :])[np.abs(earlier) > limits[RESIDUAL] / _MARGIN]
        if len(large) >= EXAMINED - 1 and large.min() < 0 < large.max():
            return self._describe("noise", channel, slice(-1, None))
        if (
            len(large) == 1
            and not np.isnan(recent).any()
            and abs(recent[0]) > limits[RESIDUAL]
            and not self._switched(EXAMINED)
        ):
            return self._describe("spike", channel, slice(-len(recent), 1 - len(recent) or None))
        return None

    def _level(self, channel: int) -> Diagnosis | None:
        """A bias, unless the channel has become so noisy that its mean says little."""
        chart, scale, shift = self._trip.chart, tuning.SCALES[self._trip.chart], self._shift().diagonal()
        # Of two that cannot be told apart, the one that would be off by far less of its own spread is the likelier.
        channel = next((rival for rival in self._rivals(channel) if shift[rival] > 4 * shift[channel]), channel)
        changes = np.nan_to_num(np.diff(weighted(self._first, self._charts.spread)[-2 * EXAMINED - 1 :, 0, channel]))
        error = np.sqrt(changes @ changes / (4 * EXAMINED) / (2 * scale - 1))
        if abs(self._averages[chart, channel]) < tuning.SIGMAS / 2 * error:
            return self._by_shape(channel)
        # In white noise, a slow drift can trip a quick chart by chance. The slowest that shows it is used.
        levels = self._averages[LEVEL, channel] * (not self._charts.wanders)
        chart = max(chart, *np.flatnonzero(3 * levels * levels[chart] > levels[chart] ** 2).tolist(), 0)
        return self._bias(channel, tuning.SCALES[chart], float(self._limits[chart, channel]))

    def _bias(self, channel: int, blocks: int, limit: float) -> Diagnosis:
        found = self._describe("bias", channel, slice(-min(blocks, tuning.WINDOW), None))
        size = found.observed[0] - found.expected[0]
        tolerance, residual = min(abs(size), limit) / 2, self._last.residual[:, 0, channel]
        shown = Counter(self._last.mode[np.sign(size) * residual > tolerance, 0].tolist() * EXAMINED)
        return replace(found, tolerance=tolerance, blocks=blocks, shown=dict(shown))

    def _jump(self) -> list[Diagnosis]:
        """A bias, which may be small beside the channel's wandering.

        Not if the residual has fallen back, or has jumped to where it belongs, or the machine has started or stopped.
        """
        channel, since = self._trip.channel, BESIDE + EXAMINED
        residual = np.nan_to_num(self._last.residual[:, 0, channel])
        jump = float(self._charts.changes[self._device, -since, channel])
        origin, now = float(np.median(residual[-since - BESIDE : -since])), float(np.median(residual[-EXAMINED:]))
        stayed, mended = (now - origin) / jump > 0.5, abs(now) < abs(origin) - abs(jump) / 2
        if abs(jump) < tuning.CLEAR_STEP or not stayed or mended or self._switched(since):
            return []
        observed = float(self._features[1 - since, 0, channel])
        return [Diagnosis("bias", [channel], [observed], [observed - jump], origin, abs(jump) / 2)]

    def _noise(self) -> Diagnosis | None:
        """Noise goes up and down from one block to the next. A channel that is merely busy keeps its direction."""
        channel = int((self._averages[NOISE] / self._limits[NOISE] * ~self._aside).argmax())
        changes = np.nan_to_num(np.diff(self._first.residual[:, 0, channel]))
        changes = changes.clip(-(most := 3 * np.median(np.abs(changes))), most)
        if changes[1:] @ changes[:-1] >= -0.25 * (changes @ changes):  # half way to the correlation of white noise
            self._charts.restart(self._device, self._mask([channel]), slice(NOISE, NOISE + 1))
            return None
        return replace(
            self._describe("noise", channel, slice(-1, None)), blocks=int(self._charts.lengths[NOISE, channel])
        )

    def _switched(self, blocks: int) -> bool:
        """Whether the machine has started or stopped in the last blocks."""
        modes = self._last.mode[-blocks - 1 :, 0]
        return not self._expectation.mixture(self._device).alike[modes[0]][modes[-1]]

    def _describe(self, kind: Kind, channel: int, blocks: slice) -> Diagnosis:
        channels = [channel, *self._rivals(channel)]
        residual = np.where(self._mask([channel]), self._last.residual, self._first.residual)[blocks, 0][:, channels]
        observed, known = self._features[blocks, 0][:, channels], np.maximum((~np.isnan(residual)).sum(axis=0), 1)
        expected = np.nansum(observed - residual, axis=0) / known
        observed = np.nansum(observed + 0 * residual, axis=0) / known
        return Diagnosis(kind, channels, observed.tolist(), expected.tolist())

    def _rivals(self, channel: int) -> list[int]:
        """The channel, if any, in which a fault would look the same: then only their disagreement is known."""
        shift = self._shift()
        alike = shift[channel] ** 2 / (shift.diagonal() * shift[channel, channel])
        distance = np.nansum(self._first.others[-EXAMINED:, 0], axis=0)
        alike[self._aside | self._mask([channel, *self.suspects]) | (distance > 2 * distance[channel])] = 0
        return [int(alike.argmax())] if alike.max() > tuning.ALIKE else []

    def _shift(self) -> Floats:
        """(channels, channels) the present mode's precision for lasting offsets."""
        width, mode = len(self._aside), int(self._expectation.mode[self._device])
        precision = self._expectation.mixture(self._device).precision[0, mode]
        shift: Floats = precision.reshape(FEATURES, width, FEATURES, width).sum(axis=(0, 2), dtype=np.float64)
        return shift

    def _without(self, channels: list[int]) -> Expected:
        return self._replay(self._aside | self._mask(channels))

    def _replay(self, left_out: Bools) -> Expected:
        if (key := left_out.tobytes()) not in self._replays:
            self._replays[key] = self._expectation.replay(self._device, self._features, left_out)
        return self._replays[key]

    def _mask(self, channels: list[int]) -> Bools:
        mask = np.zeros(len(self._aside), bool)
        mask[channels] = True
        return mask
