"""When an alarm's fault has gone: a CUSUM of the evidence that each reading gives for recovery."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.detect.adaptive.checks import CHANGE_FREEDOM, Checks, Measured
from gateway.detect.adaptive.scans import cusum
from gateway.detect.adaptive.state import State
from gateway.records import Bools, Floats, Ints

PROOF = 2**20  # the evidence that clears an alarm
_QUICKEST, _SPIKE_HOLD = 10, 32  # readings
HOPE = PROOF // 8  # more than one reading can give, unless it gives all
_LOG_ODDS = 12.0  # against clearing a weak bias or weak noise by chance
_NEAR = 0.4  # of a bias, to count as gone
_ROUGH = 1.6  # times the usual variance, to count as noise that goes on
_QUIET = 0.8  # of the way to each limit, for the whole process


@dataclass(frozen=True, slots=True)
class Recovery:
    """The active alarms of a tile."""

    place: Ints  # (alarms,) the device's place in the tile
    column: Ints  # (alarms,)
    evidence: Ints  # (depth, alarms)


def weigh(checks: Checks, state: State, devices: Ints, measured: Measured) -> Recovery:
    columns = checks.columns
    alarmed = np.flatnonzero(state.alarmed[devices])
    place, column = np.divmod(np.flatnonzero(state.raised.take(devices[alarmed], axis=0) > 0), columns.count)
    place = alarmed[place]
    device = devices[place]
    rules = {
        columns.missing.start: _Alarms.under_limit,
        columns.stuck.start: _Alarms.stuck,
        columns.spike.start: _Alarms.spike,
        columns.level.start: _Alarms.bias,
        columns.noise.start: _Alarms.noise,
        columns.surprise: _Alarms.process,
    }
    steps, kinds = np.empty((len(measured.statistics), len(place))), column - column % columns.width
    for kind in set(kinds.tolist()):
        these = np.flatnonzero(kinds == kind)
        alarms = _Alarms(checks, state, measured, device[these], place[these], column[these], column[these] - kind)
        steps[:, these] = rules[kind](alarms)
    # An alarm that keeps coming back needs more proof each time, and soon none is outright.
    patience = state.patience[device, column]
    paced = np.maximum(np.minimum(steps, 1 / _QUICKEST) / patience, -1)
    steps = np.ceil(PROOF * np.where((steps == np.inf) & (patience <= 2), 1, paced))
    return Recovery(place, column, cusum(state.evidence[device, column], steps.astype(np.int64)))


@dataclass(frozen=True, slots=True)
class _Alarms:
    """Alarms of one kind. Each rule gives (depth, alarms) evidence as a share of the proof."""

    checks: Checks
    state: State
    measured: Measured
    device: Ints
    place: Ints
    column: Ints
    channel: Ints

    def under_limit(self, limit: Floats | float = np.inf, pace: float = 1.0) -> Floats:
        limit = np.minimum(limit, self.state.limit[self.device, self.column])
        return np.where(self.measured.statistics[:, self.place, self.column] <= limit, pace, -np.inf)

    def stuck(self) -> Floats:
        # Diagnosis can call a channel stuck before its run reaches the limit.
        return self.under_limit(self._own(self.state.size))

    def spike(self) -> Floats:
        return self.under_limit(pace=1 / _SPIKE_HOLD)

    def bias(self) -> Floats:
        """The residual is back near where it was, or has stepped back."""
        state, measured = self.state, self.measured
        origin, sign, size = self._own(state.origin), np.sign(self._own(state.size)), np.abs(self._own(state.size))
        now = sign * (self._series(measured.static) - origin)
        lately = sign * (self._series(measured.averages) - origin)  # a drift outgrows its first size
        odds = (_NEAR * np.maximum(size, lately) - now) * size / self._own(state.noise) ** 2
        step_limit = self._own(state.limit[:, self.checks.columns.step])
        back = -sign * self._series(measured.step) > np.maximum(np.maximum(size, lately) / 4, step_limit / 2)
        return self._if_present(np.where(back, np.inf, odds / _LOG_ODDS))

    def noise(self) -> Floats:
        """The log likelihood ratio of the usual variance against the faulty one."""
        faulty = np.maximum(self._own(self.state.size) / 2, 2.0)  # it was estimated at a bad moment
        usual = np.maximum(faulty / 30, 1)
        odds = 0.5 * (np.log(faulty / usual) - self._series(self.measured.roughness) * (1 / usual - 1 / faulty))
        return self._if_present(CHANGE_FREEDOM * odds / _LOG_ODDS)

    def process(self) -> Floats:
        """Every check on the residuals is well under its limit."""
        columns, neutral = self.checks.columns, self.checks.neutral
        limit, statistics = self.state.limit[self.device], self.measured.statistics[:, self.place]
        used = ~self.state.aside[self.device]
        high = statistics > neutral + _QUIET * (limit - neutral)
        loud = (high[..., columns.spike] & used).any(axis=2) | high[..., columns.whole].any(axis=2)
        # The level and noise averages are slow to fall, so ask whether the readings still bear them out.
        levels, noises = high[..., columns.level] & used, high[..., columns.noise] & used
        level = np.where(levels, self.measured.averages[:, self.place, : columns.width], np.inf)
        bias_left = _mean_where(self.measured.static[:, self.place] / level, levels)
        noise_left = _mean_where(self.measured.roughness[:, self.place], noises)
        return np.where(loud, -np.inf, np.minimum((_NEAR - bias_left) / 2, (_ROUGH - noise_left) / 8))

    def _own(self, of_devices: Floats) -> Floats:
        return of_devices[self.device, self.channel]

    def _series(self, of_tile: NDArray[Any]) -> Floats:
        return of_tile[:, self.place, self.channel]

    def _if_present(self, evidence: Floats) -> Floats:
        return np.where(self.measured.runs[:, self.place, self.channel] == 0, evidence, 0.0)


def _mean_where(values: Floats, chosen: Bools) -> Floats:
    """Over the last axis; 0 where none is chosen."""
    mean: Floats = (values * chosen).sum(axis=-1) / np.maximum(chosen.sum(axis=-1), 1)
    return mean
