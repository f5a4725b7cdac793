"""Cutting a batch into tiles: the next few readings of many devices, as (depth, devices) row numbers."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from gateway.detect.adaptive.state import State
from gateway.records import SECOND, Bools, Ints, Readings

_CELLS = 2**16  # in a tile; keeps its arrays in the processor's cache
_DEPTH = 32  # rows; scans loop over them, so with enough devices a wide tile is quicker than a deep one
_HISTORY_ROWS = 3  # what fetching a device's state costs, in rows
_SPARE_ROWS = 256  # padding that costs less than another tile

# Takes the devices, their rows and how many of those are real. Returns how many each device took, at least 1.
Take = Callable[[Ints, Ints, Ints], Ints]


def after_gap(interval: Ints, before: Ints) -> Bools:
    """Whether a reading came so long after the last, and so unusually, that the two say nothing of each other."""
    return (interval > 60 * SECOND) & (interval > 3 * before) & (before > 0)


def work_off(readings: Readings, state: State, take: Take) -> None:
    """Offers tiles until every reading is taken. None reaches past a gap, or past when its device is due."""
    order = readings.device.argsort(kind="stable")
    device, edge = readings.device[order], np.empty(len(order) + 1, bool)
    edge[0], edge[1:-1], edge[-1] = True, device[1:] != device[:-1], True
    (edges,) = edge.nonzero()
    firsts, ends = edges[:-1], edges[1:]
    gaps = _gaps(state, device[firsts], readings.time[order], firsts, ends)
    width, cuts = readings.values.shape[1], []
    if (len(order) + _HISTORY_ROWS * len(firsts)) * width >= _CELLS:
        group = np.cumsum(np.minimum(ends - firsts, _DEPTH) + _HISTORY_ROWS) * width // _CELLS
        cuts = (np.flatnonzero(np.diff(group)) + 1).tolist()

    for low, high in pairwise([0, *cuts, len(firsts)]):
        place, end = firsts[low:high], ends[low:high]
        while len(place):
            devices = device[place]
            room = np.minimum(end - place, state.due[devices] - state.count[devices])
            if len(gaps):
                state.forget(devices[np.isin(place, gaps) & (state.tripped[devices] == 0)])
                room = np.minimum(room, np.append(gaps, len(order))[np.searchsorted(gaps, place, "right")] - place)
            most = min(2 * int(room.sum()) + _SPARE_ROWS, max(_CELLS // width, _DEPTH * len(devices)))
            depth = min(int(room[room.argmax()]), most // len(devices))
            room = np.minimum(room, depth)
            # Any rows will do as padding, except repeats: those would make work for the check on stuck values.
            place = place + take(devices, order.take(place + np.arange(depth)[:, None], mode="wrap"), room)
            more = place < end
            place, end = place[more], end[more]


def _gaps(state: State, devices: Ints, time: Ints, firsts: Ints, ends: Ints) -> Ints:
    """The places in the sorted batch of the readings that follow a gap."""
    earlier, before, lasts = np.empty_like(time), np.empty_like(time), ends - 1
    earlier[1:] = time[:-1]
    earlier[firsts] = np.where(state.count[devices], state.time[devices], time[firsts])
    interval = np.abs(time - earlier)
    before[1:] = interval[:-1]
    before[firsts] = state.interval[devices]
    state.time[devices], state.interval[devices] = time[lasts], interval[lasts]
    return after_gap(interval, before).nonzero()[0]
