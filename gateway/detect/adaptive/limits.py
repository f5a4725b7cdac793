"""Each device's limits, and how its baseline follows slow change."""

import numpy as np

from gateway.detect.adaptive.checks import LEVEL_RATE, ROUGHEST, Checks, Measured
from gateway.detect.adaptive.scans import total
from gateway.detect.adaptive.state import BLOCK, MEASURING, ONLY, WATCHING, State, put_rows
from gateway.records import Bools, Floats, Ints

# A limit is this many times as far from its check's neutral value as the check has been in health.
MARGINS = {"step": 2.4, "spike": 2.6, "level": 2.2, "noise": 4.0, "surprise": 1.7, "q": 2.5}
_STEADY_MARGIN = 1.5  # steady data has fewer surprises in store
_RUN_MARGIN, _SPARE_RUN = 2, 6  # the spare readings are for channels that never repeat or go missing
_WIDTHS = {"low": 1.5, "normal": 1.0, "high": 0.8}  # by sensitivity, a further factor on that distance
ENOUGH = 2000  # readings, to have seen how far a wandering residual goes
_LOOSE = 5.0  # times the limits, which keep glitches out of a baseline being learned

_FADE = 0.99  # of a peak, each block
_CENTRE_MEMORY, _NOISE_MEMORY = 2048, 4096  # readings
_QUIETEST = 0.5  # times the model's noise
# An alarm this short (readings) and this near its limits shows that they were too tight.
_BRIEF, _MARGINAL = 48, 2.0
_HABIT = 3  # alarms of one kind on one channel
_CLIMBING = 0.6  # of the way to a limit
_WILDEST = 100.0  # the most that one reading's roughness counts for


class Limits:
    def __init__(self, checks: Checks, sensitivity: str) -> None:
        self._checks, self._baseline, self._columns = checks, checks.baseline, checks.columns
        self._width = _WIDTHS[sensitivity]
        self._margin = np.minimum(checks.columns.row(**MARGINS), _STEADY_MARGIN if self._baseline.steady else np.inf)
        flicker = 1.5 * self._baseline.resolution  # the last digit changing is never a fault
        self._least = checks.columns.row(step=flicker, spike=flicker, level=flicker)

    def new_device(self) -> State:
        state = self._checks.new_device()
        # Drift is measured against the level limit of a device that has seen enough.
        state.learned[:] = ENOUGH
        self.set(state, ONLY)
        state.leeway[:], state.learned[:] = state.limit[:, self._columns.level], self._baseline.rows
        self.set(state, ONLY)
        return state

    def set(self, state: State, devices: Ints) -> None:
        columns, baseline, neutral = self._columns, self._baseline, self._checks.neutral
        louder, usual = state.noise[devices] / baseline.noise, state.usual[devices]
        floor = baseline.floor[None].repeat(len(devices), axis=0)
        floor[:, columns.step.start : columns.level.stop] *= np.concatenate([louder] * 3, axis=1)
        floor[:, columns.whole] *= np.maximum(np.vecdot(louder, louder)[:, None] / columns.width, 1)
        # The centre is only an estimate, and its error adds to the level's.
        behind = np.minimum(state.seen[devices, None], _CENTRE_MEMORY)
        floor[:, columns.level] *= np.sqrt(1 + 2 / LEVEL_RATE / behind)
        reach = np.maximum(floor - neutral, self._margin * (usual - neutral))
        # A short history understates how far a check goes in health, most of all a slow one on wandering data.
        learned = state.learned[devices, None]
        reach[:, columns.whole] *= np.maximum(BLOCK / learned, 1) ** 2
        if not baseline.steady:
            caution = np.maximum(ENOUGH / learned, 1) ** 2
            reach[:, columns.level] *= caution
            reach[:, columns.q] *= caution[:, 0]
        limit = np.maximum(neutral + self._width * reach, self._least)
        limit[:, columns.noise] = np.minimum(limit[:, columns.noise], 0.85 * ROUGHEST)
        limit[:, columns.runs] = _RUN_MARGIN * usual[:, columns.runs] + _SPARE_RUN
        limit[state.stage[devices] != WATCHING, columns.residual] *= _LOOSE
        state.limit[devices] = limit

    def gather(self, state: State, devices: Ints, measured: Measured, taken: Bools, calm: Bools) -> None:
        """Adds to the block those of the (depth, devices) readings `taken` that are `calm`. Spoils `measured`."""
        width, counted, statistics = self._columns.width, taken & calm, measured.statistics
        terms = np.concatenate([measured.centred, np.minimum(measured.roughness, _WILDEST)], axis=2)
        troubled, alarmed = taken & ~calm, state.alarmed[devices]
        if np.count_nonzero(alarmed):
            # A channel that is aside must not teach the baseline its fault.
            terms[..., width:][:, state.aside[devices]] = 1.0
            statistics = statistics * state.armed[devices]
            troubled |= taken & alarmed
        if np.count_nonzero(troubled):
            these = np.flatnonzero(troubled.any(axis=0))
            _raise_peaks(state.lesson, devices[these], measured.statistics[:, these] * troubled[:, these, None])
        uncounted = ~counted
        terms[uncounted] = statistics[uncounted] = 0.0
        put_rows(state.sums, devices, total(state.sums.take(devices, axis=0), terms))
        state.calm[devices] += counted.sum(axis=0)
        _raise_peaks(state.peak, devices, statistics)

    def learn_from_alarm(self, state: State, device: int, column: int, lasted: int) -> None:
        """Widens the limits after an alarm that passed by itself, if it looks like ordinary behaviour."""
        columns, lesson, limit = self._columns, state.lesson[device], state.limit[device]
        learned = np.zeros(columns.count, bool)
        if (lesson < _MARGINAL * limit).all():
            learned[slice(None) if lasted <= _BRIEF else columns.q] = True
        state.episodes[device, column] += 1
        if column >= columns.residual.start and state.episodes[device, column] >= _HABIT:
            # Such as a second mode of running that training missed. Other channels keep their limits.
            state.episodes[device, column] = 0
            learned[columns.whole] = True
            if column < columns.surprise:
                learned[columns.residual.start + column % columns.width : columns.surprise : columns.width] = True
        state.usual[device] = np.maximum(state.usual[device], learned * np.minimum(lesson, _MARGINAL * limit))
        self.set(state, np.array([device]))

    def defer(self, state: State, devices: Ints) -> Bools:
        """Drops, never twice running, the blocks that end with a noise average well on its way to its limit.

        That average is slow. To learn from the start of a fault would move the limit out of its reach.
        """
        noise, width = self._columns.noise, self._columns.width
        excess = self._checks.averages(state, devices)[:, width : 2 * width] - 1
        climbing = (excess > _CLIMBING * (state.limit[devices, noise] - 1)) & state.armed[devices, noise]
        state.deferred[devices] = climbing.any(axis=1) & ~state.deferred[devices] & (state.stage[devices] == WATCHING)
        deferred: Bools = state.deferred[devices]
        if deferred.any():
            self._checks.next_block(state, devices[deferred])
        return deferred

    def follow(self, state: State, devices: Ints) -> None:
        """Ends the devices' blocks, and moves their baselines towards what the blocks held."""
        columns, width = self._columns, self._columns.width
        calm, fresh = state.calm[devices, None], state.stage[devices, None] == MEASURING
        seen = np.maximum(np.where(fresh, 0, state.seen[devices, None]) + calm, 1)
        sums, aside = state.sums[devices], state.aside[devices]

        shift = sums[:, :width] / np.minimum(seen, _CENTRE_MEMORY)
        excess = (sums[:, width:] - calm) / np.minimum(seen, _NOISE_MEMORY)
        noise = state.noise[devices] * np.sqrt(np.maximum(1 + excess, 0))
        state.centre[devices] += shift
        state.noise[devices] = np.maximum(noise, _QUIETEST * self._baseline.noise)
        state.seen[devices] = seen[:, 0]
        state.learned[devices] += calm[:, 0]

        usual, peak = state.usual[devices], state.peak[devices]
        if fresh.any():
            # While learning, the level and the noise were measured against rough guesses.
            peak[:, columns.level] -= fresh * np.abs(self._checks.relations.offsets(shift, np.zeros_like(aside)))
            peak[:, columns.noise] *= ~fresh
        frozen = np.concatenate([*[aside] * 6, np.zeros((len(devices), 2), bool)], axis=1)
        state.usual[devices] = np.where(frozen, usual, np.maximum(_FADE ** (calm / BLOCK) * usual, peak))
        state.lesson[devices] *= state.alarmed[devices, None]
        self._checks.next_block(state, devices)


def _raise_peaks(peaks: Floats, devices: Ints, statistics: Floats) -> None:
    put_rows(peaks, devices, np.maximum(peaks.take(devices, axis=0), statistics.max(axis=0)))
