"""Control charts on the residuals.

| chart    | statistic                                                                             |
| -------- | ------------------------------------------------------------------------------------- |
| level    | EWMAs of the residual at five time scales (Roberts 1959; Bakshi 1998), against zero   |
| noise    | EWMA of log(1 + (c/2)²), with c the change from block to block in its usual size      |
| outside  | EWMA of how far the channel is outside its range in training, as a share of the range |
| whole    | EWMAs of the surprise and of the novelty, in the first two columns                    |
| residual | the residual of one block (Shewhart)                                                  |
| jump     | one change, as a multiple of the largest of the four on either side                   |

A change is always less what the other channels' changes imply.
"""

from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Spreads
from gateway.detect.adaptive.mixture import Expected
from gateway.detect.adaptive.tiles import PerDevice, Singles, at_depth, blank, moving_average
from gateway.detect.adaptive.unknowns import fill_in, unknowns
from gateway.records import Bools, Floats, Ints

LEVEL = slice(0, len(tuning.SCALES))
NOISE, OUTSIDE, WHOLE, RESIDUAL, JUMP, CHARTS = range(LEVEL.stop, LEVEL.stop + 6)
SURPRISE, NOVELTY = (WHOLE, 0), (WHOLE, 1)
BESIDE = 4  # changes on either side of a jump
NOISE_MEAN, NOISE_SD = 0.194, 0.31  # of that chart's input for white noise, allowing for overlap and skew
QUICK = 2  # level charts that count blocks. The slower ones count time, so a fast device does not hurry them.
_AVERAGED = RESIDUAL  # the charts before it are moving averages


@dataclass(frozen=True, slots=True)
class Measured:
    statistics: Singles  # (depth, devices, charts, channels), signed; NaN where there is none
    changes: Singles  # (2 * BESIDE + depth, devices, channels)
    alone: Bools  # the same shape: whether the others' changes imply little of the channel's


def weights_of(spread: Singles, usual_spread: Singles | Floats) -> Singles | Floats:
    """The inverse of the variance that the mixture expects, so that new running raises no alarm."""
    return np.square(np.minimum(usual_spread / spread, tuning.NARROWEST))


def weighted(expected: Expected, usual_spread: Singles | Floats) -> Singles:
    return np.asarray(expected.residual * weights_of(expected.spread, usual_spread), np.float32)


class Charts(PerDevice):
    def __init__(self, spreads: Spreads) -> None:
        width = len(spreads.rms)
        neutral = np.zeros((CHARTS, width), np.float32)
        neutral[NOISE], neutral[SURPRISE], neutral[NOVELTY] = NOISE_MEAN, spreads.surprise, 1
        self.averages: Singles = blank(_AVERAGED, width, fill=neutral[:_AVERAGED])
        self.changes: Singles = blank(2 * BESIDE, width, fill=np.nan)
        self.alone: Bools = blank(2 * BESIDE, width, kind=bool)
        self.loudness: Singles = blank(width, fill=1)  # of a sensor whose noise has been accepted, against the model's
        self.centre: Singles = blank(width)  # of the clipping: the slowest average, at the last review
        super().__init__()
        self.wanders = spreads.wanders
        self.neutral, self.lengths = neutral, np.ones((CHARTS, width), np.float32)
        self.lengths[LEVEL] = np.array(tuning.SCALES)[:, None]
        self.lengths[NOISE], self.lengths[OUTSIDE] = tuning.SCALES[LEVEL.stop // 2], tuning.SCALES[-1]
        self.lengths[SURPRISE], self.lengths[NOVELTY] = 2 * tuning.SCALES[0], tuning.WINDOW
        self._timed = np.isin(np.arange(_AVERAGED), [*range(QUICK, LEVEL.stop), OUTSIDE])[:, None]
        self._split = spreads.averaged
        self._precision = spreads.change_precision.astype(np.float32)[None, None]
        sizes = (
            spreads.predicted,
            np.maximum(spreads.change, spreads.trivial),
            np.maximum(tuning.CLIP * spreads.rms, tuning.CLEAR_STEP),
            spreads.change / 3 + spreads.grain / 2,  # the least that a jump is compared with
            *spreads.span,
        )
        self.spread, self.change, self._clip, self._quiet, self._low, self._high = np.array(sizes, np.float32)

    def measure(
        self,
        devices: Ints,
        expected: Expected,
        values: Singles,
        change: Singles,
        pace: Singles,
        aside: Bools,
        limit: Singles,
    ) -> Measured:
        """What the charts would show for a tile; the state is left as it is.

        `values` are less the devices' offsets, and `limit` is each device's for the surprise.
        """
        loudness = self.loudness[devices]
        statistics = np.zeros((*values.shape[:2], CHARTS, values.shape[2]), np.float32)
        residual, centre, own = (
            weighted(expected, self.spread),
            self.centre[devices],
            self._unexplained(change, aside | (loudness > 1)),
        )
        changes = np.concatenate([self.changes[devices].swapaxes(0, 1), own])
        # When the machine starts or stops, all channels leap, and the others' changes imply much of each one's.
        alone = np.concatenate([self.alone[devices].swapaxes(0, 1), 2 * np.abs(change - own) < np.abs(own)])
        outside = np.maximum(values - self._high, 0) + np.minimum(values - self._low, 0)

        # No one block may trip an average, or linger in one.
        inputs = statistics[:, :, :_AVERAGED]
        inputs[:, :, LEVEL] = np.minimum(np.maximum(residual, centre - self._clip), centre + self._clip)[:, :, None]
        usual_change = self.change * loudness * np.maximum(expected.spread / self.spread, 1)
        inputs[:, :, NOISE] = np.log1p(np.minimum(np.square(own / (2 * usual_change)), tuning.CLIP**4))
        inputs[:, :, OUTSIDE] = outside / np.maximum(np.abs(outside), np.maximum(self._high - self._low, 1))
        inputs[:, :, *SURPRISE] = np.minimum(expected.surprise, tuning.CLIP * limit)
        inputs[:, :, *NOVELTY] = np.minimum(expected.novelty, tuning.CLIP * tuning.BLIND)
        weights: Singles = np.reciprocal(self.lengths[None, None, :_AVERAGED])
        if pace.min() < 1:
            weights = weights * np.where(self._timed, pace[..., None, None], 1)
        inputs[:] = moving_average(self.averages[devices], inputs, weights)
        statistics[:, :, RESIDUAL], statistics[:, :, JUMP] = residual, self._jumps(changes) * alone[BESIDE:-BESIDE]
        return Measured(statistics, changes, alone)

    def advance(self, devices: Ints, measured: Measured, taken: Ints) -> None:
        self.averages[devices] = at_depth(measured.statistics, taken - 1)[:, :_AVERAGED]
        last = taken + np.arange(2 * BESIDE)[:, None]
        self.changes[devices] = at_depth(measured.changes, last).swapaxes(0, 1)
        self.alone[devices] = at_depth(measured.alone, last).swapaxes(0, 1)

    def review(self, devices: Ints | int) -> None:
        self.centre[devices] = self.averages[devices, LEVEL.stop - 1]

    def restart(self, device: int, channels: Bools, charts: slice = slice(OUTSIDE)) -> None:
        """Puts some charts and the surprise back to neutral, since what they show has been explained."""
        self.averages[device, charts][:, channels] = self.neutral[charts][:, channels]
        self.averages[device, *SURPRISE] = self.neutral[SURPRISE]
        self.review(device)

    def accept_noise(self, device: int, channel: int) -> float:
        """Takes a channel's last changes as usual. They are few, so the largest stands for them; it is returned."""
        largest = float(np.fmax.reduce(np.abs(self.changes[device, :, channel]), initial=0))
        self.loudness[device, channel] = max(largest / self.change[channel], 2 * self.loudness[device, channel])
        return largest

    def _jumps(self, changes: Singles) -> Singles:
        depth, size = len(changes) - 2 * BESIDE, np.abs(changes)
        before, middle, after = (slice(BESIDE + shift, BESIDE + shift + depth) for shift in (-1, 0, 1))
        jump, beside = changes[middle], np.maximum(size[before], size[after])
        if self._split:  # a jump within a block of several readings is split between two changes
            jump = (jump + np.where(size[before] > size[after], changes[before], changes[after])) * (
                beside <= size[middle]
            )
            beside = np.minimum(size[before], size[after])
        for shift in (*range(BESIDE - 1), *range(BESIDE + 2, 2 * BESIDE + 1)):
            np.maximum(beside, size[shift : shift + depth], out=beside)
        matters = np.abs(jump) >= tuning.CLEAR_STEP  # smaller ones raise nothing, so they must set no limit
        return np.asarray(jump * matters / (beside + self._quiet), np.float32)

    def _unexplained(self, change: Singles, aside: Bools) -> Singles:
        unknown, change = np.isnan(change) | aside, change.copy()
        if unknown.any():
            hopeless = 2 * unknown.sum(axis=-1) > change.shape[2]
            change[hopeless], unknown[hopeless] = np.nan, False
        filled = fill_in(change[:, :, None], unknown, list(unknowns(self._precision, unknown)) if unknown.any() else [])
        pull = np.matvec(self._precision, filled)
        own: Singles = pull[:, :, 0] / self._precision[0, 0].diagonal() + (change - filled[:, :, 0])
        return own
