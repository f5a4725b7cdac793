"""Means of a few consecutive readings. All but the checks on runs judge these, which keeps fast devices cheap.

A reading that has just lost a channel is passed over, since a mean of different readings for each channel would
break their relations. A channel that stays away is unknown in the block, and the others are judged without it.

A block lasts the baseline's `step` where it can. It has no fewer readings than in training, since a shorter mean would
be noisier than any that the limits were set on, and no more than MOST_READINGS.
"""

import math
from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.tiles import PerDevice, Singles, blank
from gateway.records import SECOND, Bools, DeviceGroups, Floats, Ints

_WHOLE = math.lcm(*range(1, 17))  # a block, in units that any count of readings divides
_NEVER = np.iinfo(np.int64).min
_GAP = 3  # intervals


@dataclass(frozen=True, slots=True)
class Pace:
    period: float  # seconds between a device's readings
    readings: int  # in a block, in training
    most_readings: int
    step: float  # seconds in a block, in training

    def readings_at(self, interval: Floats) -> Ints:
        """In a block of a device that reports after so many seconds."""
        return np.rint(self.step / interval).clip(self.readings, self.most_readings).astype(np.int64)


@dataclass(frozen=True, slots=True)
class Blocks:
    """Sorted by device; or a tile of them."""

    device: Ints
    row: Ints  # of the batch, for the block's last reading
    values: Floats  # (..., channels); NaN where any reading lacks the channel
    seconds: Floats  # since the device's last block
    pace: Singles  # the share of a step that it stands for, up to 1
    gap: Bools  # whether it says nothing of the block before

    def take(self, at: Ints) -> "Blocks":
        return Blocks(*(getattr(self, name).take(at, axis=0) for name in self.__slots__))


class Clock(PerDevice):
    """The time between a device's readings. Where its clock stands still or goes back, the usual period is assumed."""

    def __init__(self, period: float) -> None:
        self.time: Ints = blank(fill=_NEVER, kind=np.int64)
        self.interval: Floats = blank(fill=period, kind=np.float64)
        super().__init__()
        self._period = period

    def intervals(self, groups: DeviceGroups, time: Ints) -> tuple[Floats, Bools]:
        """For sorted readings: the seconds since the one before, and whether they make a gap."""
        before = groups.previous(time, self.time)
        first = before == _NEVER
        interval = np.where(first | (time <= before), self._period, (time - before) / SECOND)
        usual = np.maximum(groups.previous(interval, self.interval), self._period)
        groups.carry(time, self.time)
        groups.carry(interval, self.interval)
        return interval, first | (interval > np.maximum(_GAP * usual, tuning.LONGEST_BLOCK))


class Averager(PerDevice):
    def __init__(self, width: int, pace: Pace) -> None:
        self.filled: Ints = blank(kind=np.int64)  # of the open block, in units of _WHOLE
        self.sums: Floats = blank(width + 3, kind=np.float64)  # of its values, readings, seconds and gaps
        self.absent: Bools = blank(2, width, kind=bool)  # from the last reading, and the one before
        super().__init__()
        self._pace = pace

    def blocks(self, groups: DeviceGroups, values: Floats, interval: Floats, gap: Bools) -> Blocks:
        """The blocks that these sorted readings complete."""
        pace, device, first = self._pace, groups.device, groups.first
        share = _WHOLE // pace.readings_at(interval)
        terms = np.column_stack([values, np.ones(len(gap)), interval, gap])
        if (passed_over := self._just_lost(groups, np.isnan(values)) & (share < _WHOLE)).any():
            share[passed_over] = terms[passed_over, :-2] = 0
        filled = share.cumsum()
        filled += (self.filled[device[first]] - (filled - share)[first])[first.cumsum() - 1]
        closes = filled % _WHOLE < share
        groups.carry(filled % _WHOLE, self.filled)

        ends = closes | groups.last
        block = ends.cumsum() - ends
        sums = np.zeros((block[-1] + 1, terms.shape[1]))
        sums[block[first]] = self.sums[device[first]]
        # `add.at` adds in order, so a sum has the same bits however the readings were batched.
        np.add.at(sums.ravel(), (block[:, None] * sums.shape[1] + np.arange(sums.shape[1])).ravel(), terms.ravel())
        self.sums[device[groups.last]] = np.where(closes[groups.last, None], 0, sums[block[groups.last]])

        sums = sums[closes[ends]]
        readings, seconds, gaps = sums[:, -3:].T.copy()  # or each `take` would copy them whole
        part = np.minimum(seconds / pace.step, 1).astype(np.float32)
        return Blocks(device[closes], groups.order[closes], sums[:, :-3] / readings[:, None], seconds, part, gaps > 0)

    def _just_lost(self, groups: DeviceGroups, absent: Bools) -> Bools:
        """Which readings lack a channel that either of the two before them had."""
        if not absent.any() and not self.absent[groups.device[groups.first]].any():
            return np.zeros(len(absent), bool)
        last = groups.previous(absent, self.absent[:, 0])
        earlier = groups.previous(last, self.absent[:, 1])
        groups.carry(np.stack([absent, last], axis=1), self.absent)
        lost: Bools = (absent & ~(last & earlier)).any(axis=1)
        return lost
