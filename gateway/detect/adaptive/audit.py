"""Holds each device to the model as it was fitted, whatever the device has learned since.

A fault that moves several channels looks like new running, and can be learned as it grows. But new running moves most
of the channels, and a fault only a few. So if the fitted model finds the others familiar, those few are at fault.
"""

from functools import partial

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Spreads
from gateway.detect.adaptive.expectation import Expectation
from gateway.detect.adaptive.limits import Limits
from gateway.detect.adaptive.mixture import Expected
from gateway.detect.adaptive.states import Trip
from gateway.detect.adaptive.suspects import Search
from gateway.detect.adaptive.tiles import PerDevice, blank
from gateway.records import Bools, Ints

_CHART = 2  # the level chart whose first limits apply, since it averages over about as long as an audit takes
_BLOCKS = 8  # that are judged


class Audit(PerDevice):
    def __init__(self, spreads: Spreads, expectation: Expectation, limits: Limits) -> None:
        self.failed: Ints = blank(kind=np.int64)  # windows in a row
        super().__init__()
        self._expectation, self._spread, self._limits = expectation, spreads.predicted, limits.first[_CHART]
        self._most = min(tuning.MOST_FAULTY, (len(self._spread) - 1) // 2)
        if spreads.wanders and spreads.seconds < tuning.NEW_MODE[0]:
            self._most = 0  # hours of training are no standard for the weeks that follow

    def check(self, device: int, aside: Bools) -> list[Trip]:
        """At the end of a window: the departures, once one has been far beyond its limit for long enough."""
        margin, windows = tuning.AUDIT
        trips = self.departures(device, aside, tuning.WINDOW // _BLOCKS)
        failed = any(abs(trip.value) > margin * self._limits[trip.channel] for trip in trips)
        self.failed[device] = (self.failed[device] + 1) * failed
        if self.failed[device] < windows:
            return []
        self.failed[device] = 0
        return trips

    def departures(self, device: int, aside: Bools, step: int = 1) -> list[Trip]:
        """The few channels without which the last blocks, `step` apart, are familiar; if they are far enough off."""
        expectation = self._expectation
        replay = partial(expectation.replay, device, expectation.recent(device, _BLOCKS * step)[::step], fitted=True)
        if not expectation.count[device] or (most := self._most - int(aside.sum())) <= 0:
            return []
        channels, expected = Search(replay, _familiar, _BLOCKS).suspects(replay(aside), aside, most)
        # Channels that predict each other are less certain when they are left out together.
        residual = np.nan_to_num(expected.residual * np.minimum(self._spread / expected.spread, 1))
        sizes, least = np.median(residual[:, 0], axis=0).tolist(), (self._limits / 2).tolist()
        return [Trip(_CHART, each, sizes[each], least[each]) for each in channels if abs(sizes[each]) > least[each]]


def _familiar(expected: Expected) -> Bools:
    familiar: Bools = 2 * (expected.distance < tuning.NOVEL).sum(axis=0) > len(expected.distance)
    return familiar
