"""Each device's limits, and how its baseline follows slow change."""

import numpy as np

from gateway.detect.adaptive.checks import LEVEL_RATE, ROUGHEST, Checks, Measured
from gateway.detect.adaptive.scans import highest, total
from gateway.detect.adaptive.state import BLOCK, MEASURING, ONLY, WATCHING, State, index_of, put_rows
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
        self._most = np.full(checks.columns.count, np.inf)
        self._most[checks.columns.noise] = 0.85 * ROUGHEST

    def new_device(self) -> State:
        state = self._checks.new_device()
        # Drift is measured against the level limit of a device that has seen enough.
        state.learned[:] = ENOUGH
        self.set(state, ONLY)
        state.leeway[:], state.learned[:] = state.limit[:, self._columns.level], self._baseline.rows
        self.set(state, ONLY)
        return state

    def set(self, state: State, devices: Ints) -> None:
        columns, baseline, neutral, at = self._columns, self._baseline, self._checks.neutral, index_of(devices)
        louder, usual = state.noise[at] / baseline.noise, state.usual[at]
        overall = np.maximum(np.vecdot(louder, louder) / columns.width, 1.0)[..., None]
        same = np.ones(louder.shape)
        floor = baseline.floor * np.concatenate([same, same, louder, louder, louder, same, overall, overall], axis=-1)
        # The centre is only an estimate, and its error adds to the level's.
        floor[..., columns.level] *= np.sqrt(1 + 2 / LEVEL_RATE / np.minimum(state.seen[at], _CENTRE_MEMORY))[..., None]
        reach = np.maximum(floor - neutral, self._margin * (usual - neutral))
        # A short history understates how far a check goes in health, most of all a slow one on wandering data.
        if np.count_nonzero(state.learned[devices] < ENOUGH):
            learned = state.learned[at, None]
            reach[..., columns.whole] *= np.maximum(BLOCK / learned, 1) ** 2
            if not baseline.steady:
                caution = np.maximum(ENOUGH / learned, 1) ** 2
                reach[..., columns.level] *= caution
                reach[..., columns.q] *= caution[..., 0]
        limit = np.minimum(np.maximum(neutral + self._width * reach, self._least), self._most)
        limit[..., columns.runs] = _RUN_MARGIN * usual[..., columns.runs] + _SPARE_RUN
        if np.count_nonzero(state.stage[devices] != WATCHING):
            limit[..., columns.residual] *= np.where(state.stage[at, None] != WATCHING, _LOOSE, 1.0)
        state.limit[at] = limit

    def sift(self, state: State, devices: Ints, measured: Measured, taken: Bools, calm: Bools) -> Ints:
        """Leaves in `measured` the (depth, devices) readings that are `taken` and `calm`, and counts them.

        The peaks of the troubled ones are kept as a lesson.
        """
        statistics, alarmed = measured.statistics, state.alarmed[devices]
        counted, troubled = taken & calm, taken & (~calm | alarmed)
        if np.count_nonzero(troubled):
            these = np.flatnonzero(troubled.any(axis=0))
            peaks = highest(statistics[:, these] * troubled[:, these, None])
            _raise_peaks(state.lesson, devices[these], peaks)
        if np.count_nonzero(alarmed):
            # A channel that is aside must not teach the baseline its fault.
            np.copyto(measured.roughness, 1.0, where=state.aside.take(devices, axis=0))
            statistics[:, alarmed] *= state.armed[devices[alarmed]]
        measured.leave_out(~counted)
        counts: Ints = counted.sum(axis=0)
        return counts

    def gather(self, state: State, devices: Ints, measured: Measured, counts: Ints, peaks: Floats) -> None:
        """Adds to the block the readings that `measured` has not left out. `peaks` are their highest statistics."""
        sums, width = state.sums.take(devices, axis=0), self._columns.width
        sums[:, :width] = total(sums[:, :width], measured.centred)
        sums[:, width:] = total(sums[:, width:], measured.roughness.clip(0.0, _WILDEST))
        put_rows(state.sums, devices, sums)
        _raise_peaks(state.peak, devices, peaks)
        state.calm[devices] += counts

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
        noise, width, at = self._columns.noise, self._columns.width, index_of(devices)
        excess = self._checks.averages(state, at)[..., width : 2 * width] - 1.0
        climbing = excess > _CLIMBING * (state.limit[at, noise] - 1.0)
        deferred = np.zeros(len(devices), bool)
        if np.count_nonzero(climbing):
            may = ~state.deferred[devices] & (state.stage[devices] == WATCHING)
            deferred = may & (climbing & state.armed[at, noise]).any(axis=-1)
            self._checks.next_block(state, devices[deferred])
        state.deferred[devices] = deferred
        return deferred

    def follow(self, state: State, devices: Ints) -> None:
        """Ends the devices' blocks, and moves their baselines towards what the blocks held."""
        columns, width, at = self._columns, self._columns.width, index_of(devices)
        fresh = state.stage[at] == MEASURING
        state.learned[at] += state.calm[at]
        state.seen[at] = np.maximum(state.seen[at] * ~fresh + state.calm[at], 1)
        calm, seen = state.calm[at, None].astype(float), state.seen[at, None].astype(float)
        sums, aside = state.sums[at], state.aside[at]

        shift = sums[..., :width] / np.minimum(seen, _CENTRE_MEMORY)
        excess = (sums[..., width:] - calm) / np.minimum(seen, _NOISE_MEMORY)
        state.centre[at] += shift
        noise = state.noise[at] * np.sqrt(np.maximum(1.0 + excess, 0.0))
        state.noise[at] = np.maximum(noise, _QUIETEST * self._baseline.noise)

        usual, peak = state.usual[at], state.peak[at]
        if np.count_nonzero(fresh):
            # While learning, the level and the noise were measured against rough guesses.
            offsets = self._checks.relations.offsets(shift, np.zeros_like(aside))
            peak[..., columns.level] -= fresh[..., None] * np.abs(offsets)
            peak[..., columns.noise] *= ~fresh[..., None]
        followed = np.maximum(_FADE ** (calm / BLOCK) * usual, peak)
        if np.count_nonzero(aside):
            channels = slice(columns.surprise)
            np.copyto(followed[..., channels], usual[..., channels], where=np.tile(aside, 6))
        state.usual[at] = followed
        state.lesson[at] *= state.alarmed[at, None]
        self._checks.next_block(state, at)


def _raise_peaks(kept: Floats, devices: Ints, peaks: Floats) -> None:
    put_rows(kept, devices, np.maximum(kept.take(devices, axis=0), peaks))
