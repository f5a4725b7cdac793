"""Devices that do not match the model: telling them from faulty ones, and a first guess at their baseline."""

from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive.checks import Checks
from gateway.detect.adaptive.relations import LAGS
from gateway.detect.adaptive.state import BLOCK, MEASURING, RECENT, State
from gateway.records import Floats, Ints

_EARLY = 16  # readings; a process that is off this early was never the model's
_NEARLY = 0.8  # of a limit
_GLITCH = 5.0  # times the median distance
_FEW = 8  # readings
_STRANGE = 4.0  # mean squared offset of the channels, in standard errors
_MEDIAN_SQUARE = 0.455  # of a standard normal
_MUCH_LOUDER = 4.0  # in variance; a few readings can show nothing finer
_GUESS_CELLS = 2**15  # replayed at once; bounds the memory when a whole fleet settles together


@dataclass(frozen=True, slots=True)
class Opening:
    """The first readings of a device that has tripped a check."""

    checks: Checks
    state: State
    device: int
    rows: int
    offset: Floats  # (channels,) of their mean from the centre

    def has_own_offsets(self) -> bool:
        """Whether they are off in more channels than a bad sensor or two would explain."""
        checks, state, device = self.checks, self.state, self.device
        relations, aside = checks.relations, state.aside[device].copy()
        for _ in range(min(2, len(aside) // 2)):
            blame = np.abs(relations.offsets(self.offset[None], aside[None])[0]) * relations.static_weight
            aside[np.argmax(np.where(aside, -1, blame))] = True
        error = state.noise[device] * np.sqrt(1 / self.rows + 1 / state.seen[device])
        if not checks.baseline.steady:
            error = np.maximum(error, state.limit[device, checks.columns.level] / 4)
        rest = (relations.offsets(self.offset[None], aside[None])[0] / error)[~aside]
        return bool(np.sum(rest**2) > _STRANGE * (len(rest) + 2))

    def was_never_normal(self) -> bool:
        """Whether a change in the whole process was there from the start."""
        checks, limit = self.checks, self.state.limit[self.device]
        # The averages take a while to climb, so ask where the first readings would have taken them.
        held = checks.relations.residuals(np.tile(self.offset, (LAGS + 1, 1)))
        level = (np.abs(held.static) / limit[checks.columns.level]).max()
        q = held.q[0] / checks.baseline.typical[1] / limit[checks.columns.q]
        return bool(self.state.tripped[self.device] <= _EARLY or max(level, q) > _NEARLY)


def opening(checks: Checks, state: State, device: int) -> Opening | None:
    """None once a device has shown that it matches the model."""
    count, calm = int(state.count[device]), int(state.calm[device])
    if count <= BLOCK and calm >= _FEW:
        return Opening(checks, state, device, calm, state.sums[device, : checks.columns.width] / calm)
    if count <= RECENT:
        return Opening(checks, state, device, count, _recent_offsets(checks, state, np.array([device]))[0])
    return None


def guess(checks: Checks, state: State, devices: Ints) -> None:
    """Sets the centre and the noise from the recent readings, robustly, for the next block to refine."""
    step = max(_GUESS_CELLS // (RECENT * checks.columns.width), 1)
    for some in np.split(devices, range(step, len(devices), step)):
        aside = state.aside[some]
        # Missing cells are filled in from the centre, so a second round does better.
        for _ in range(2):
            state.centre[some] += _recent_offsets(checks, state, some)
        louder = np.median(checks.replay(state, some, aside).roughness, axis=0) / _MEDIAN_SQUARE
        state.noise[some] *= np.sqrt(np.where(~aside & (louder > _MUCH_LOUDER), louder, 1.0))
    # Where the last guess failed, wider limits each time make sure that learning ends.
    failed = devices[state.stage[devices] == MEASURING], checks.columns.residual
    state.usual[failed] = np.maximum(state.usual[failed], state.limit[failed] / 2)
    state.stage[devices] = MEASURING


def _recent_offsets(checks: Checks, state: State, devices: Ints) -> Floats:
    """(devices, channels) the mean distance of the recent readings from the centre, glitches left out.

    Medians would not do: each channel's comes from a different reading, so together they break the relations.
    """
    unheard = np.isnan(state.history(devices)).all(axis=2)
    rows = checks.replay(state, devices, state.aside[devices]).centred
    rows[unheard & ~unheard.all(axis=0)] = np.nan
    median = np.nanmedian if unheard.any() else np.median  # the first is far slower
    distance = np.linalg.norm(rows - median(rows, axis=0), axis=2, keepdims=True)
    offsets: Floats = rows.mean(axis=0, where=distance <= _GLITCH * median(distance, axis=0))
    return offsets
