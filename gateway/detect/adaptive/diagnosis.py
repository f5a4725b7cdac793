"""Why a check tripped: one sensor, two, or the whole process, and in what way.

A sensor is to blame if the device's recent readings pass every check once that sensor is left out.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gateway.detect.adaptive.checks import Checks, Measured
from gateway.detect.adaptive.shapes import Shape, shape_of
from gateway.detect.adaptive.state import RECENT, STEP, State
from gateway.detect.findings import Kind
from gateway.records import Bools, Floats, Ints

LOOKS = (2 + 1, 6, 12)  # readings after a trip at which it is examined; the last look must decide
_CLEAR_LEAD = 8.0  # in twice the log likelihood, of one explanation over the next
_CLOSE = 0.85  # of the greatest blame
_NOISY = 0.4  # of the way to the noise limit
_LONG_RUN = 16  # repeats after which a channel that is off is stuck, whatever its limit
_MOST_FAULTS = 3  # with more sensors off than this, it is the process
_SAME_EVENT = 64  # readings
_LATELY = 8  # readings
_BORNE_OUT = 0.5  # of a step, that a bias leaves in the channel's level

Cause = Literal["spike", "step", "surprise", "noise", "level", "q"]
_QUICKEST_FIRST: tuple[Cause, ...] = ("spike", "step", "surprise", "noise", "level", "q")


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Kind
    channels: tuple[int, ...]  # most suspect first
    origin: float = 0.0  # see State
    size: float = 0.0  # see State; for the process, the worst strain of any one channel
    age: int = 0  # of the reading that shows it
    rivals: tuple[int, ...] = ()  # channels that would explain it nearly as well
    sure: bool = True


@dataclass(frozen=True, slots=True)
class _Trial:
    """The recent readings, with some channels left out."""

    aside: Bools
    measured: Measured
    averages: Floats
    strain: Floats  # (columns,) how far each check has gone towards its limit since the trip
    cause: Cause  # the quickest check that has tripped, or else the nearest to it

    @property
    def passes(self) -> bool:
        return bool(self.strain.max() < 1)


class Diagnosis:
    """One look at one device."""

    def __init__(self, checks: Checks, state: State, device: int) -> None:
        self._checks, self._state, self._device, self._columns = checks, state, device, checks.columns
        self._age = int(state.count[device] - state.tripped[device]) + 1
        self._final = self._age >= LOOKS[-1]
        self._aside = state.aside[device].copy()

    def faults(self) -> list[Fault] | None:
        """None if it is too early to say."""
        state, device, columns = self._state, self._device, self._columns
        freezing = (state.runs[device, columns.stuck] >= 2) & (state.limit[device, columns.stuck] < LOOKS[-1])
        if not self._final and (freezing & ~self._aside).any():
            return None  # the stuck check is about to settle it

        # The live averages remember further back than a replay does.
        first = trial = self._try(self._aside, averages=self._checks.averages(state, device))
        if self._is_change_of_mode(first):
            return []
        known = int(np.count_nonzero(state.raised[device, columns.level.start : columns.noise.stop]))
        room = min(_MOST_FAULTS, columns.width // 2) - known
        faults: list[Fault] = []
        for _ in range(min(2, room, int((~self._aside).sum()))):
            ranking, rivals = self._rank(trial)
            without = self._try(trial.aside | (np.arange(columns.width) == ranking[0]))
            fault = self._describe(int(ranking[0]), trial, without)
            if fault.kind == "process":
                if self.follows_from_aside(replace(fault, kind="bias")):
                    return [replace(fault, kind="bias")]
                break
            if fault.kind == "spike":
                if self._age < LOOKS[1]:
                    return None
                row = RECENT - 1 - fault.age
                if not faults and self._try(self._aside, slice(row, row + 1)).passes:
                    return [fault] if fault.sure or self._final else None
                fault = replace(fault, kind="noise", age=0)
            faults.append(replace(fault, rivals=rivals, sure=fault.sure and not rivals))
            if without.passes:
                if len(faults) == 2 and self._try(self._aside | (np.arange(columns.width) == ranking[0])).passes:
                    del faults[0]
                return faults if self._final or all(fault.sure for fault in faults) else None
            trial = without
        # A trip while the process is already in alarm must not be examined over and over.
        size = np.inf if state.raised[device, columns.surprise] else float(first.strain[: columns.surprise].max())
        return [Fault("process", tuple(self._rank(first)[0][:3].tolist()), size=size)]

    def follows_from_aside(self, fault: Fault) -> bool:
        """Whether a channel only looks biased because it moved with one that has just been set aside."""
        checks, state, device = self._checks, self._state, self._device
        raised = state.raised[device, self._columns.level]
        fresh = (raised > 0) & (state.count[device] - raised <= _SAME_EVENT)
        if checks.baseline.steady or fault.kind != "bias" or not fresh.any():
            return False
        without, together = (
            abs(checks.replay(state, device, aside).static[-self._age :, 0, fault.channels[0]].mean())
            for aside in (self._aside, self._aside & ~fresh)
        )
        return bool(together < without / 2 and not fault.origin)

    def _is_change_of_mode(self, trial: _Trial) -> bool:
        """Whether only steps have tripped, and each left its channel as close to the others as it was.

        Switches between modes are too rare for the changes to expect them, but the levels know both modes.
        """
        columns, measured = self._columns, trial.measured
        stepped = np.flatnonzero(trial.strain[columns.step] >= 1)
        if not len(stepped) or len(stepped) < np.count_nonzero(trial.strain >= 1):
            return False
        onset = RECENT - self._age - STEP + np.abs(measured.step[-self._age :, 0, stepped]).argmax(axis=0)
        moved = measured.static[onset, 0, stepped] - measured.static[onset - 1, 0, stepped]
        return bool((moved / measured.change[onset, 0, stepped] < _BORNE_OUT).all())

    def _try(self, aside: Bools, skip: slice = slice(0), averages: Floats | None = None) -> _Trial:
        columns, neutral = self._columns, self._checks.neutral
        measured = self._checks.replay(self._state, self._device, aside, skip)
        averages = measured.averages[-1, 0] if averages is None else averages
        highest = measured.statistics[-self._age :, 0].max(axis=0)
        highest[columns.smoothed] = np.maximum(highest[columns.smoothed], np.abs(averages))
        strain = np.where(columns.watched(aside), (highest - neutral) / (self._state.limit[self._device] - neutral), 0)
        strain[columns.runs] = 0
        strain[columns.whole] *= not self._state.raised[self._device, columns.surprise]
        worst = [min(float(np.max(strain[getattr(columns, cause)])), 1.0) for cause in _QUICKEST_FIRST]
        return _Trial(aside, measured, averages, strain, _QUICKEST_FIRST[int(np.argmax(worst))])

    def _rank(self, trial: _Trial) -> tuple[Ints, tuple[int, ...]]:
        """The channels in use by how much each would explain, and those that cannot be told from the first."""
        relations, measured = self._checks.relations, trial.measured
        match trial.cause:
            case "spike" | "surprise":
                rows = self._age + _LATELY * (trial.cause == "surprise")
                blame = np.linalg.norm(measured.sudden[-rows:, 0], axis=0) * relations.sudden_weight
            case "step":
                blame = np.abs(measured.step[-self._age :, 0]).max(axis=0) * relations.change_weight
            case "noise":
                blame = trial.strain[self._columns.noise]
            case "q":
                blame = relations.share_of_q(measured.centred[-_LATELY:, 0])
            case "level":
                blame = np.abs(trial.averages[: self._columns.width]) * relations.static_weight
        order = np.argsort(np.where(trial.aside, np.inf, -blame), kind="stable")
        close = order[(blame[order] >= _CLOSE * blame[order[0]]) & ~trial.aside[order]][:4]
        if len(close) < 2 or trial.cause == "noise":
            return order, ()
        # Channels that mirror each other share the blame. Only the way the fault began tells them apart.
        evidence = relations.step_evidence(measured.centred[:, 0], close)
        best = np.argsort(-evidence, kind="stable")
        order[: len(close)] = close[best]
        mirrors = relations.likeness(int(order[0]))[close] > _CLOSE**2
        torn = (evidence > evidence.max() - _CLEAR_LEAD) & mirrors
        return order, tuple(int(close[each]) for each in best[1:] if torn[each])

    def _describe(self, channel: int, trial: _Trial, without: _Trial) -> Fault:
        """What is wrong with a channel, supposing that it is to blame."""
        checks, state, device, columns = self._checks, self._state, self._device, self._columns
        repeats = int(state.runs[device, columns.stuck][channel])
        if repeats >= _LONG_RUN:
            return Fault("stuck", (channel,), size=repeats - 1)

        shape, onset, lead = self._shape(channel, trial)
        sure = lead > _CLEAR_LEAD
        if shape != "bias":
            variance = float(np.mean(without.measured.roughness[onset:, 0, channel]))
            return Fault(shape, (channel,), size=variance, age=(RECENT - 1 - onset) * (shape == "spike"), sure=sure)
        own, noise = without.measured.static[:, 0, channel], float(state.noise[device, channel])
        slow = trial.cause in ("level", "q")
        after = own[-_LATELY:] if slow else own[onset + (RECENT - onset) // 4 :]
        before = own[max(onset - STEP, 0) : onset]
        origin = 0.0 if slow or checks.baseline.steady or not onset else float(np.median(before))
        seen = float(after.mean()) - origin
        level = float(trial.averages[channel]) if slow else 0.0
        sign = float(np.copysign(1, level or seen))
        # Chance helped to trip the check, so what was seen is on the high side.
        size = max(sign * seen - 2 * noise / np.sqrt(len(after)), abs(level), noise / 2)
        # A channel that moves as it never has, but has neither jumped nor left its range, is no bad sensor.
        offset = max(trial.strain[columns.level].max(), size / state.limit[device, columns.level][channel])
        moved = not checks.baseline.steady and trial.cause in ("surprise", "q") and offset < 1
        return Fault("process" if moved else "bias", (channel,), origin, sign * size, sure=sure)

    def _shape(self, channel: int, trial: _Trial) -> tuple[Shape, int, float]:
        checks, baseline = self._checks, self._checks.baseline
        steps = np.abs(trial.measured.step[-self._age :, 0, channel])
        if trial.strain[self._columns.step][channel] >= 1:
            return "bias", RECENT - self._age + int(np.argmax(steps)) - STEP, np.inf
        favour: Shape | None = "bias" if trial.cause in ("level", "q", "step") else None
        if trial.strain[self._columns.noise][channel] > _NOISY:
            favour = "noise"
        spread = baseline.jumpiness[channel] * self._state.noise[self._device, channel] / baseline.noise[channel]
        return shape_of(trial.measured.sudden[:, 0, channel] / spread, checks.relations.echo(channel), favour)
