"""Advisories for channels whose baseline has moved away from the model's."""

from collections.abc import Iterator

import numpy as np

from gateway.detect.adaptive.checks import Checks
from gateway.detect.adaptive.state import State, index_of
from gateway.detect.findings import Finding, Suspect
from gateway.records import Bools, Ints

_LOUDER = 2.0  # times the model's noise
_WIDER = 2.0  # times the leeway, for the swings of a channel that stays where it was on average
_FAR = 4.0  # standard deviations in training, for channels that move together
_BACK = 0.7  # of those distances, to clear
_SINGLED_OUT = 3  # channels, before the rest are named together


def advise(checks: Checks, state: State, devices: Ints, rows: Ints) -> Iterator[Finding]:
    baseline, relations = checks.baseline, checks.relations
    at = index_of(devices)
    shift, allowed = state.centre[at] - state.home[at], state.leeway[at]
    louder = state.noise[at] / baseline.noise
    alone = np.maximum(np.abs(shift) / np.maximum(_FAR, allowed), (louder - 1.0) / (_LOUDER - 1))
    alone = np.maximum(alone, state.usual[at, checks.columns.level] / (_WIDER * allowed))
    known = state.drifted[at] >= 0
    named: Bools = known | (alone > 1.0)
    offsets = relations.offsets(shift, named)
    if not np.count_nonzero(named | (np.abs(offsets) > allowed)):
        return
    shift, allowed, known, named, offsets = np.atleast_2d(shift, allowed, known, named, offsets)
    # One channel's drift shows in its neighbours' residuals too, so name the worst and look again.
    for turn in range(_SINGLED_OUT + 1):
        over = (np.abs(offsets) > allowed) & ~named
        again = np.flatnonzero(over.any(axis=1))
        if not len(again):
            break
        if turn < _SINGLED_OUT:
            blame = np.where(named, -1, np.abs(offsets) * relations.static_weight)
            named[again, blame[again].argmax(axis=1)] = True
        else:
            named |= over
        offsets[again] = relations.offsets(shift[again], named[again])
    distance = np.maximum(np.abs(offsets) / allowed, alone)
    new, back = named & ~known & (distance > 1), known & (distance < _BACK)

    for place in np.flatnonzero((new | back).any(axis=1)).tolist():
        device, row = devices[place], int(rows[place])
        leaders = state.drifted[device]
        for leader in np.unique(leaders[back[place]]).tolist():
            if back[place, leaders == leader].all():
                leaders[leaders == leader] = -1
                yield Finding(row, f"drift:{leader}", "drift", ended="recovered")
        channels = [c for c in np.argsort(-distance[place], kind="stable").tolist() if new[place, c]]
        if channels:
            leaders[channels] = channels[0]
            now = baseline.mean + baseline.scale * state.centre[device]
            moved = np.where(np.abs(offsets[place]) > allowed[place], offsets[place], shift[place])
            suspects = tuple(Suspect(c, float(now[c]), float(now[c] - baseline.scale[c] * moved[c])) for c in channels)
            yield Finding(row, f"drift:{channels[0]}", "drift", suspects)
