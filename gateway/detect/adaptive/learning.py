"""When a device learns: its offsets as it comes to each mode, running that is new, and changes that were accepted."""

from collections.abc import Mapping

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.charts import NOVELTY, RESIDUAL, WHOLE, Charts
from gateway.detect.adaptive.corrections import Corrections
from gateway.detect.adaptive.expectation import SETTLED, Expectation
from gateway.detect.adaptive.limits import Limits
from gateway.detect.adaptive.tiles import PerDevice, blank
from gateway.records import Bools, Ints

_TRIAL = 3  # windows after an accepted change: up to two to measure the offsets, and one for the charts
_LAST = 4  # blocks of a window that say whether its novelty goes on


class Learner(PerDevice):
    def __init__(self, expectation: Expectation, corrections: Corrections, charts: Charts, limits: Limits) -> None:
        self.busy: Bools = blank(kind=bool)  # it has something to learn at the end of this window
        self.novel: Bools = blank(kind=bool)  # at the end of the last one
        self.trial: Ints = blank(len(charts.spread), kind=np.int64)  # windows until a channel is judged again
        super().__init__()
        self._expectation, self._corrections, self._charts, self._limits = expectation, corrections, charts, limits

    def end_window(self, device: int, aside: Bools, trusted: bool) -> None:
        """The window is not `trusted` while the whole process is in alarm, or a trip waits to be examined."""
        expectation, trial = self._expectation, self.trial[device]
        visits = expectation.visits[device, expectation.mode[device]].min()
        novel = self._charts.averages[device, *NOVELTY] > tuning.NOVEL
        if trusted:
            known = visits >= SETTLED or expectation.settle(device, aside, self._limits.values[device, RESIDUAL])
            if known and novel and self._lasts(device, aside):
                expectation.learn(device)
            self._corrections.learn(device)
        if trial.any():
            if (trial == 1).any():
                self._limits.adopt(device, trial == 1, _TRIAL * tuning.WINDOW)
            self._charts.restart(device, trial > 0)
            self._limits.distrust(device)
            trial -= trial > 0
        self.novel[device] = novel
        self.busy[device] = novel or trial.any() or visits < SETTLED or self._corrections.channels[device].any()

    def take_as_normal(self, device: int, channels: Bools, offsets: bool, biases: Mapping[int, float]) -> None:
        """With `offsets`, as a shift of those sensors in every mode; otherwise as a further way of running.

        A channel that is known to be off, by its size in `biases`, gets a correction instead.
        """
        corrected = np.zeros_like(channels)
        for channel, size in biases.items():
            corrected[channel] = self._corrections.begin(device, channel, size)
        channels = channels | corrected
        if corrected.any():
            self._expectation.repair(device, corrected, last=True)
        if offsets:
            self._expectation.unsettle(device, channels & ~corrected)
        else:
            self._expectation.learn(device)
        self._charts.restart(device, channels, slice(WHOLE))
        self._limits.distrust(device)
        self.trial[device, channels], self.busy[device] = _TRIAL, True

    def _lasts(self, device: int, aside: Bools) -> bool:
        """Whether the novelty has outlasted a window. A brief upset that was learned would go unseen the next time."""
        if self._limits.younger(device, tuning.MATURE):  # even its starts may be new
            return True
        last = self._expectation.replay(device, self._expectation.recent(device, _LAST), aside)
        return bool(self.novel[device] and np.median(last.novelty) > tuning.NOVEL)
