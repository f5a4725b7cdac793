"""Devices that do not match the model: telling them from faulty ones, and a first guess at their baseline."""

import numpy as np

from gateway.detect.adaptive.checks import Checks
from gateway.detect.adaptive.state import BLOCK, MEASURING, RECENT, State
from gateway.records import Floats

_OPENING = 16  # readings; a process that is off this early was never the model's
_FEW = 8  # readings
_STRANGE = 4.0  # mean squared offset of the channels, in standard errors
_MEDIAN_SQUARE = 0.455  # of a standard normal
_MUCH_LOUDER = 4.0  # in variance; a few readings can show nothing finer


def is_stranger(checks: Checks, state: State, device: int, whole: bool) -> bool:
    """Whether a device that tripped has been unlike the model from the start, by more than a sensor or two.

    `whole` says that the trip was put down to the whole process.
    """
    columns, relations = checks.columns, checks.relations
    count, calm = int(state.count[device]), int(state.calm[device])
    if whole and state.tripped[device] <= _OPENING:
        return True
    if count <= BLOCK and calm >= _FEW:
        rows, offset = calm, state.sums[device, : columns.width] / calm
    elif count <= RECENT:
        rows, offset = count // 2, _median(checks.standardise(state.history(device)))
    else:
        return False
    aside = state.aside[device].copy()
    for _ in range(min(2, columns.width // 2)):
        blame = np.abs(relations.offsets(offset[None], aside[None])[0]) * relations.static_weight
        aside[np.argmax(np.where(aside, -1, blame))] = True
    error = np.maximum(state.noise[device] / np.sqrt(rows), state.limit[device, columns.level] / 4)
    rest = (relations.offsets(offset[None], aside[None])[0] / error)[~aside]
    return bool(np.sum(rest**2) > _STRANGE * (len(rest) + 2))


def guess(checks: Checks, state: State, device: int) -> None:
    """Sets the centre and the noise from the recent readings, robustly, for the next block to refine."""
    used = ~state.aside[device]
    state.centre[device] += used * _median(checks.standardise(state.history(device)) - state.centre[device])
    louder = np.median(checks.replay(state, device, ~used).roughness[:, 0], axis=0) / _MEDIAN_SQUARE
    state.noise[device] *= np.sqrt(np.where(used & (louder > _MUCH_LOUDER), louder, 1.0))
    state.stage[device] = MEASURING


def _median(rows: Floats) -> Floats:
    """Of each column's values that are present; 0 if there are none."""
    ordered, present = np.sort(rows, axis=0), (~np.isnan(rows)).sum(axis=0)
    median: Floats = np.nan_to_num(ordered[present // 2, np.arange(rows.shape[1])])
    return median
