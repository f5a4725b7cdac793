"""Control charts on the residuals, and each device's limits for them.

| chart    | statistic                                                                             |
| -------- | ------------------------------------------------------------------------------------- |
| level    | EWMAs of the residual at five time scales (Roberts 1959; Bakshi 1998), against zero   |
| noise    | EWMA of the squared change from block to block, as a multiple of the usual            |
| outside  | EWMA of how far the channel is outside its range in training, as a share of the range |
| whole    | EWMAs of the surprise and of the novelty, in the first two columns                    |
| residual | the residual of one block (Shewhart)                                                  |
| jump     | one change, as a multiple of the largest of the four on either side                   |

A residual is weighted down where the mixture expects a wide spread, so that new running raises no alarm.
"""

from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Spreads
from gateway.detect.adaptive.mixture import Expected, fill_in
from gateway.detect.adaptive.states import Trip
from gateway.detect.adaptive.tiles import PerDevice, Singles, at_depth, blank, moving_average
from gateway.records import Bools, Floats, Ints

LEVEL = slice(0, len(tuning.SCALES))
NOISE, OUTSIDE, WHOLE, RESIDUAL, JUMP, CHARTS = range(LEVEL.stop, LEVEL.stop + 6)
SURPRISE, NOVELTY = (WHOLE, 0), (WHOLE, 1)
BESIDE = 4  # changes on either side of a jump
_AVERAGED = RESIDUAL  # the charts before it are moving averages
_QUICK = 2  # scales that count blocks. The slower ones count time, so a fast device does not hurry them.
_LOG_MEAN, _LOG_SD = 0.194, 0.31  # of the noise chart's input for white noise, allowing for overlap and skew


@dataclass(frozen=True, slots=True)
class Measured:
    statistics: Singles  # (depth, devices, charts, channels), signed; NaN where there is none
    changes: Singles  # (2 * BESIDE + depth, devices, channels), each less what the others' changes imply
    alone: Bools  # the same shape: whether that is most of the channel's change


class Charts(PerDevice):
    def __init__(self, spreads: Spreads, peaks: Floats, sensitivity: float = 1.0) -> None:
        width = len(spreads.rms)
        self._spreads, self._sensitivity = spreads, sensitivity
        neutral = np.zeros((CHARTS, width), np.float32)
        neutral[NOISE], neutral[SURPRISE], neutral[NOVELTY] = _LOG_MEAN, spreads.surprise, 1
        self.averages: Singles = blank(_AVERAGED, width, fill=neutral[:_AVERAGED])
        self.changes: Singles = blank(2 * BESIDE, width, fill=np.nan)
        self.alone: Bools = blank(2 * BESIDE, width, kind=bool)
        self.centre: Singles = blank(width)  # of the clipping: the slowest average, at the last review
        # Peaks in health: those behind the limits, and two generations that wait, so that a ramp cannot lift its limit.
        self.peaks: Singles = blank(3, CHARTS, width)
        self.peaks[0, 0] = peaks
        self.history: Ints = blank(width, fill=spreads.blocks, kind=np.int64)  # blocks behind those peaks
        self.waited: Ints = blank(kind=np.int64)  # blocks in the newest generation
        self.limits: Singles = blank(CHARTS, width)
        super().__init__()
        self.neutral = neutral
        self.lengths = np.ones((CHARTS, width), np.float32)
        self.lengths[LEVEL] = np.array(tuning.SCALES)[:, None]
        self.lengths[NOISE], self.lengths[OUTSIDE] = tuning.NS, tuning.SCALES[-2]
        self.lengths[SURPRISE], self.lengths[NOVELTY] = tuning.SURPRISE_SCALE, tuning.WINDOW
        self._timed = np.zeros((_AVERAGED, 1), bool)
        self._timed[_QUICK : LEVEL.stop] = self._timed[OUTSIDE] = True
        self._clip = np.maximum(tuning.CLIP * spreads.rms, tuning.CLIP_SD).astype(np.float32)
        self._precision = spreads.change_precision.astype(np.float32)[None, None]
        self.predicted, self.change, self._span = (
            each.astype(np.float32)
            for each in (spreads.predicted, np.maximum(spreads.change, tuning.NT * spreads.trivial), spreads.span)
        )
        self._quiet = (spreads.change * tuning.JQ + spreads.grain / 2).astype(
            np.float32
        )  # the least that a jump is compared with
        self.set_limits(np.zeros(1, np.int64))
        self._new["limits"] = self.limits.copy()

    def weighted(self, expected: Expected) -> Singles:
        weighted: Singles = expected.residual * np.minimum(self.predicted / expected.spread, tuning.CAP) ** tuning.PW
        return weighted

    def measure(
        self, devices: Ints, expected: Expected, values: Singles, change: Singles, pace: Singles, aside: Bools
    ) -> Measured:
        """What the charts would show for a tile. `values` are less the devices' offsets. The state is left as it is."""
        depth, limits = len(values), self.limits[devices]
        statistics = np.zeros((depth, len(devices), CHARTS, values.shape[2]), np.float32)
        residual, centre = self.weighted(expected), self.centre[devices]
        own = self._unexplained(change, aside)
        changes = np.concatenate([self.changes[devices].swapaxes(0, 1), own])
        # When the machine starts or stops, all channels leap, and the others' changes imply much of each one's.
        alone = np.concatenate([self.alone[devices].swapaxes(0, 1), np.abs(change - own) < tuning.JP * np.abs(own)])
        (low, high), size = self._span, np.abs(changes)

        # No one block may trip an average, or linger in one.
        inputs = statistics[:, :, :_AVERAGED]
        inputs[:, :, LEVEL] = np.minimum(np.maximum(residual, centre - self._clip), centre + self._clip)[:, :, None]
        inputs[:, :, NOISE] = np.log1p(np.square(np.minimum(size[-depth:] / (2 * self.change), tuning.CLIP**2)))
        inputs[:, :, OUTSIDE] = ((values - values.clip(low, high)) / np.maximum(high - low, 1)).clip(-1, 1)
        inputs[:, :, *SURPRISE] = np.minimum(expected.surprise, tuning.CLIP * limits[:, *SURPRISE])
        inputs[:, :, *NOVELTY] = np.minimum(expected.novelty, tuning.CLIP * tuning.BLIND)
        weights = np.where(self._timed, pace[..., None, None], 1) / self.lengths[:_AVERAGED]
        inputs[:] = moving_average(self.averages[devices], inputs, weights.astype(np.float32, copy=False))

        statistics[:, :, RESIDUAL] = residual
        statistics[:, :, JUMP] = self._jumps(changes, size) * alone[BESIDE:-BESIDE]
        return Measured(statistics, changes, alone)

    def _jumps(self, changes: Singles, size: Singles) -> Singles:
        depth = len(changes) - 2 * BESIDE
        jump, before, after = (changes[BESIDE + shift :][:depth] for shift in (0, -1, 1))
        adjacent = np.maximum(np.abs(before), np.abs(after))
        if self._spreads.averaged:  # a jump within a block is split between two changes
            larger = np.where(np.abs(before) > np.abs(after), before, after)
            jump, adjacent = (
                np.where(adjacent > np.abs(jump), 0, jump + larger),
                np.minimum(np.abs(before), np.abs(after)),
            )
        further = np.maximum(np.maximum(size[:-2], size[1:-1]), size[2:])
        ratio = jump / (np.maximum(adjacent, np.maximum(further[:depth], further[-depth:])) + self._quiet)
        return np.asarray(ratio, np.float32)

    def advance(self, devices: Ints, measured: Measured, taken: Ints, healthy: Bools) -> None:
        """Moves each device past `taken` blocks, and notes the peaks of its `healthy` charts."""
        statistics = measured.statistics
        self.averages[devices] = at_depth(statistics[:, :, :_AVERAGED], taken - 1)
        for kept, rows in ((self.changes, measured.changes), (self.alone, measured.alone)):
            kept[devices] = at_depth(rows, taken + np.arange(2 * BESIDE)[:, None]).swapaxes(0, 1)
        self.waited[devices] += taken
        sizes = np.abs(statistics)
        sizes[np.arange(len(sizes))[:, None] >= taken] = 0
        # A slow fault lifts the level charts in familiar running, so only new running may teach those their limits.
        new = (statistics[:, :, *NOVELTY] > tuning.NOVEL_PEAKS) | self.younger(devices, tuning.MATURE)
        sizes[:, :, : tuning.GATED] *= new[:, :, None, None]
        peaks = np.minimum(np.fmax.reduce(sizes, axis=0) * healthy, self.limits[devices])
        self.peaks[devices, 2] = np.fmax(self.peaks[devices, 2], peaks)

    def younger(self, devices: Ints | int, seconds: float) -> Bools:
        """Whether a device's limits rest on less than so long a history of channels that wander."""
        spreads = self._spreads
        young: Bools = spreads.wanders & (
            self.history[devices].max(axis=-1) < seconds * spreads.blocks / spreads.seconds
        )
        return young

    def distrust(self, device: int) -> None:
        """Drops the peaks that wait, since they may be the start of a fault."""
        self.peaks[device, 1:] = 0

    def allow(self, device: int, trip: Trip) -> None:
        """Counts what tripped a chart as healthy."""
        peaks = self.peaks[device, 0, trip.chart]
        peaks[trip.channel] = max(peaks[trip.channel], abs(trip.value))
        self.set_limits(np.array([device]))

    def review(self, devices: Ints) -> None:
        """Lets the peaks that have waited long enough count: a generation is a quarter of the history."""
        self.centre[devices] = self.averages[devices, LEVEL.stop - 1]
        if len(
            due := devices[
                4 * self.waited[devices]
                >= np.minimum(self.history[devices].min(axis=1), self._spreads.blocks * tuning.GEN)
            ]
        ):
            peaks = self.peaks[due]
            self.peaks[due] = np.stack([peaks[:, :2].max(axis=1), peaks[:, 2], np.zeros_like(peaks[:, 2])], axis=1)
            self.history[due] += self.waited[due, None]
            self.waited[due] = 0
            self.set_limits(due)

    def adopt(self, device: int, channels: Bools) -> None:
        """Lets some channels' present state count as healthy at once, after a change has been accepted."""
        if channels.any():
            peaks = self.peaks[device]
            np.maximum(peaks[0], peaks[1:].max(axis=0), out=peaks[0], where=channels)
            peaks[0, NOISE] = np.maximum(peaks[0, NOISE], self.averages[device, NOISE] * channels)
            peaks[0, *SURPRISE] = max(peaks[:, *SURPRISE].max(), self.averages[device, *SURPRISE])
            self.history[device, channels] = tuning.WINDOW * tuning.TRIAL
            self.set_limits(np.array([device]))

    def set_limits(self, devices: Ints) -> None:
        """That of white noise, plus a margin on whatever the chart did in health beyond white noise."""
        history, spreads = self.history[devices, None], self._spreads
        margin = np.full(self.lengths.shape, tuning.MARGIN)
        margin[SURPRISE], margin[RESIDUAL], margin[JUMP] = (
            tuning.SURPRISE_MARGIN,
            tuning.RESIDUAL_MARGIN,
            tuning.JUMP_MARGIN,
        )
        margin[NOISE] = tuning.NOISE_MARGIN
        peaks, white = self.peaks[devices, 0], self._white(tuning.SIGMAS, history)
        caution = 1 + tuning.CAUTION * self.lengths / history
        reach = np.maximum(white, (margin if spreads.wanders else 1.1) * caution * peaks) - self.neutral
        # A random walk goes further by the root of the time, so a short history understates a slow channel's reach.
        unseen = np.maximum(np.sqrt(tuning.MATURE * spreads.blocks / (spreads.seconds * history)) - 1, 0)
        walk = np.maximum(peaks - tuning.UP * white, 0)[:, tuning.WS, None] * unseen * tuning.WK
        reach[:, LEVEL] += walk
        reach[:, RESIDUAL] += walk[:, 0]
        limits = self.neutral + self._sensitivity * reach
        limits[:, LEVEL] = np.maximum(limits[:, LEVEL], self._sensitivity * spreads.trivial)
        # The last digit changing is never a fault.
        for chart in (0, RESIDUAL):
            limits[:, chart] = np.maximum(limits[:, chart], np.maximum(1.5 * spreads.grain, spreads.trivial))
        limits[:, OUTSIDE] = tuning.OUTSIDE * (1 + tuning.CAUTION * tuning.YOUNG / spreads.seconds)
        limits[:, WHOLE, 1:] = tuning.BLIND
        self.limits[devices] = limits

    def restart(self, device: int, channels: Bools | slice = slice(None), charts: slice = slice(0, OUTSIDE)) -> None:
        """Puts some charts and the surprise back to neutral, since what they show has been explained."""
        self.averages[device, charts][:, channels] = self.neutral[:_AVERAGED][charts][:, channels]
        self.averages[device, *SURPRISE] = self.neutral[SURPRISE]
        self.centre[device] = self.averages[device, LEVEL.stop - 1]

    def _white(self, sigmas: float, history: Ints | float) -> Floats:
        """(..., charts, channels) the value that white noise passes as seldom as a Gaussian passes `sigmas`."""
        samples = 2 * self.lengths - 1  # that an EWMA is worth
        # An offset is only an estimate, and its error adds to the average's.
        white: Floats = sigmas * self._spreads.noise * np.sqrt(1 / samples + 1 / np.minimum(history, tuning.SETTLED))
        white[..., RESIDUAL, :] *= 1.2  # it has a fresh chance at every block
        white[..., JUMP, :] = tuning.ISOLATED * sigmas / tuning.SIGMAS
        # Wilson and Hilferty's cube root makes a mean of squares Gaussian.
        white[..., NOISE, :] = _LOG_MEAN + sigmas * _LOG_SD / np.sqrt(samples[NOISE])
        freedom = samples[SURPRISE] * samples.shape[1]
        white[..., *SURPRISE] = self._spreads.surprise * (1 + sigmas / np.sqrt(4.5 * freedom)) ** 3
        return white

    def _unexplained(self, change: Singles, aside: Bools) -> Singles:
        unknown = np.isnan(change) | aside
        hopeless = 2 * unknown.sum(axis=-1, keepdims=True) > change.shape[2]
        filled, pull = fill_in(self._precision, change[:, :, None], unknown & ~hopeless)
        own: Singles = pull[:, :, 0] / self._precision[0, 0].diagonal() + (change - filled[:, :, 0])
        return np.where(hopeless, np.float32(np.nan), own)
