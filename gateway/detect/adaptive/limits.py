"""Each device's limits for its control charts: a margin on each chart's peak in health.

Peaks come from training, out of sample, and then from the device's own healthy running. New ones wait for half the
length of the training before they count, so that the start of a fault cannot lift its own limit.
"""

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Spreads
from gateway.detect.adaptive.charts import (
    CHARTS,
    JUMP,
    LEVEL,
    NOISE,
    NOISE_MEAN,
    NOISE_SD,
    OUTSIDE,
    RESIDUAL,
    SURPRISE,
    WHOLE,
    Charts,
)
from gateway.detect.adaptive.states import Trip
from gateway.detect.adaptive.tiles import PerDevice, Singles, blank
from gateway.records import Bools, Floats, Ints

REVIEW = 8 * tuning.WINDOW  # blocks between reviews of a quiet device
SENSITIVITY = {"low": 1.5, "normal": 1.0, "high": 0.8}  # factors on a limit's distance from neutral
_MARGINS: dict[str, slice | int | tuple[int, int]] = {
    "level": LEVEL,
    "noise": NOISE,
    "surprise": SURPRISE,
    "residual": RESIDUAL,
    "jump": JUMP,
}
_USUAL_PEAK = 0.65  # of its limit is about as high as white noise goes in training


class Limits(PerDevice):
    def __init__(self, charts: Charts, spreads: Spreads, peaks: Floats, sensitivity: str = "normal") -> None:
        width = peaks.shape[1]
        self.values: Singles = blank(CHARTS, width)
        self.peaks: Singles = blank(CHARTS, width, fill=peaks)
        self.waiting: Singles = blank(2, CHARTS, width)  # the peaks of the last generation of blocks, and of this one
        self.waited: Ints = blank(kind=np.int64)  # blocks in this generation
        self.age: Ints = blank(fill=spreads.blocks, kind=np.int64)  # blocks before it, with those of training
        self.history: Ints = blank(width, fill=spreads.blocks, kind=np.int64)  # of those, since an accepted change
        super().__init__()
        self._charts, self._spreads, self._sensitivity = charts, spreads, SENSITIVITY[sensitivity]
        self._block_seconds = spreads.seconds / spreads.blocks
        self._margins = np.full(peaks.shape, 1.1)  # white noise needs next to none
        for name, at in _MARGINS.items() if spreads.wanders else ():
            self._margins[at] = tuning.MARGINS[name]
        self.update(np.zeros(1, np.int64))
        self._new["values"] = self.values.copy()
        self.first: Singles = self.values[0].copy()  # a new device's

    def note(self, devices: Ints, statistics: Singles, taken: Ints, healthy: Bools) -> None:
        """Takes the peaks of the `healthy` charts in a tile."""
        self.waited[devices] += taken
        sizes = statistics.copy()
        # The slowest average is where a slow fault shows, so past half its first limit it teaches nothing.
        slowest, most = statistics[:, :, LEVEL.stop - 1], self.first[LEVEL.stop - 1] / 2
        sizes[:, :, LEVEL] -= (slowest - slowest.clip(-most, most))[:, :, None]
        if taken.min() < len(sizes):
            sizes[np.arange(len(sizes))[:, None] >= taken] = 0
        peaks = np.minimum(np.fmax.reduce(np.abs(sizes, out=sizes), axis=0) * healthy, self.values[devices])
        self.waiting[devices, 1] = np.fmax(self.waiting[devices, 1], peaks)

    def review(self, devices: Ints) -> None:
        """Ends the generations that have lasted a quarter of the training, or of the time since an accepted change."""
        length = np.minimum(self.history[devices].min(axis=1), self._spreads.blocks) / 4
        if len(due := devices[self.waited[devices] >= length]):
            self.peaks[due] = np.maximum(self.peaks[due], self.waiting[due, 0])
            self.waiting[due, 0], self.waiting[due, 1] = self.waiting[due, 1], 0
            self.history[due] += self.waited[due, None]
            self.age[due] += self.waited[due]
            self.waited[due] = 0
            self.update(due)

    def younger(self, devices: Ints | int, seconds: float) -> Bools:
        """Whether the limits rest on less than so long a history of channels that wander."""
        young: Bools = self._spreads.wanders & (self.age[devices] < seconds / self._block_seconds)
        return young

    def distrust(self, device: int) -> None:
        """Drops the peaks that wait, since they may be the start of a fault."""
        self.waiting[device] = 0

    def widen(self, device: int, trip: Trip) -> None:
        """After the alarm from this trip has ended. With a young history it was most likely normal running."""
        at = device, trip.chart, trip.channel
        if self.younger(device, tuning.NEW_MODE[0]):
            self.peaks[at] = max(self.peaks[at], abs(trip.value))
        elif self._spreads.wanders and trip.chart <= NOISE:
            self.peaks[at] *= tuning.HYSTERESIS
        self.update(np.array([device]))

    def adopt(self, device: int, channels: Bools, blocks: int) -> None:
        """Lets what some channels have done in the `blocks` since an accepted change count as healthy at once."""
        seen = self.waiting[device].max(axis=0)
        seen[:WHOLE, ~channels] = seen[RESIDUAL:, ~channels] = 0
        self.peaks[device], self.history[device, channels] = np.maximum(self.peaks[device], seen), blocks
        self.update(np.array([device]))

    def update(self, devices: Ints) -> None:
        spreads, neutral, history = self._spreads, self._charts.neutral, self.history[devices, None]
        peaks, white = self.peaks[devices], self._white(history)
        caution = 1 + tuning.CAUTION * self._charts.lengths / history
        reach = self._margins * (peaks - neutral)
        reach[:, NOISE] += (self._margins[NOISE] - 1) * NOISE_MEAN  # a quiet spell in training is no promise
        reach = np.maximum(white - neutral, reach * caution)
        # A random walk goes further by the root of the time, so a young history understates a wandering residual.
        unseen = np.maximum(np.sqrt(tuning.MATURE / self._block_seconds / self.age[devices, None, None]) - 1, 0)
        walk = unseen * np.maximum(peaks - _USUAL_PEAK * white, 0)[:, LEVEL.stop // 2, None]
        reach[:, LEVEL] = np.maximum(reach[:, LEVEL] + walk, spreads.trivial)
        reach[:, RESIDUAL] = np.maximum(reach[:, RESIDUAL] + walk[:, 0], spreads.trivial)
        limits = neutral + self._sensitivity * reach
        limits[:, [0, RESIDUAL]] = np.maximum(limits[:, [0, RESIDUAL]], 1.5 * spreads.grain)  # more than the last digit
        limits[:, OUTSIDE] = tuning.OUTSIDE * (1 + tuning.MATURE / spreads.seconds)
        limits[:, WHOLE, 1:] = tuning.BLIND
        self.values[devices] = limits

    def _white(self, history: Ints) -> Floats:
        """(devices, charts, channels) the limits that white noise would need."""
        samples, sigmas = 2 * self._charts.lengths - 1, tuning.SIGMAS  # an EWMA is worth that many
        # An offset is only an estimate, and its error adds to the average's.
        error = np.sqrt(1 / samples + 1 / np.minimum(history, tuning.SCALES[-1]))
        sigmas *= 1 + sigmas**2 / 2 / self._spreads.blocks  # as Student's t does, since the noise is an estimate too
        white: Floats = sigmas * self._spreads.noise * error
        white[:, RESIDUAL] *= 1.2  # it has a fresh chance at every block
        white[:, JUMP], white[:, NOISE] = tuning.ISOLATED, NOISE_MEAN + sigmas * NOISE_SD / np.sqrt(samples[NOISE])
        # The cube root of a mean of squares is nearly Gaussian (Wilson and Hilferty 1931).
        freedom = samples[SURPRISE] * samples.shape[1]
        white[:, *SURPRISE] = self._spreads.surprise * (1 + sigmas / np.sqrt(4.5 * freedom)) ** 3
        return white
