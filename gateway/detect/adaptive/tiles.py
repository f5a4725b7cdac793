"""What lets numpy work on many devices at once: per-device arrays, and tiles.

A tile is the next few blocks of many devices, as arrays that begin (depth, devices). It is measured as if nothing
happened in it. Each device then takes its blocks up to the first at which something does, and the rest are measured
again in the next tile. So no result depends on where a batch or a tile ends.
"""

from collections.abc import Callable
from copy import deepcopy
from itertools import cycle, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.records import Arrays, Ints, group_by_device, grown, kept_rows

Singles = NDArray[np.float32]
_CELLS = 2**15  # in a tile, counting one for each channel; keeps its arrays in the processor's cache
_DEPTHS = np.array([4, 32])  # devices on either side of these get separate tiles, so that little is padding
_FETCH = 8  # what fetching a device's state costs, in blocks


class PerDevice:
    """State in arrays indexed by device, and in dictionaries for what only some devices have.

    A subclass sets them for one new device, then calls this initialiser. It dumps and loads its dictionaries itself.
    """

    def __init__(self) -> None:
        self._new: Arrays = {key: value.copy() for key, value in vars(self).items() if isinstance(value, np.ndarray)}
        self._sparse = [key for key, value in vars(self).items() if isinstance(value, dict) and key != "_new"]
        self._room = 1

    def grow(self, devices: int) -> None:
        if devices > self._room:
            for key, new in self._new.items():
                setattr(self, key, array := grown(getattr(self, key), devices, new[0]))
            self._room = len(array)

    def reset(self, device: int) -> None:
        for key, new in self._new.items():
            getattr(self, key)[device] = new[0]
        for key in self._sparse:
            getattr(self, key).pop(device, None)

    def keep(self, devices: Ints) -> None:
        for key, new in self._new.items():
            setattr(self, key, kept_rows(getattr(self, key), devices, new[0]))
        for key in self._sparse:
            own = getattr(self, key)
            setattr(self, key, {new: own[old] for new, old in enumerate(devices.tolist()) if old in own})
        self._room = len(devices)

    def duplicate(self, device: int, copies: Ints) -> None:
        for key in self._new:
            getattr(self, key)[copies] = getattr(self, key)[device]
        for own, copy in product((getattr(self, key) for key in self._sparse), copies.tolist()):
            own.pop(copy, None)
            if device in own:
                own[copy] = deepcopy(own[device])

    def dump(self) -> Arrays:
        return {key: getattr(self, key) for key in self._new}

    def load(self, arrays: Arrays) -> None:
        for key in self._new:
            setattr(self, key, np.array(arrays[key]))
        self._room = len(arrays[key])


def blank(*shape: int, fill: Any = 0, kind: type = np.float32) -> NDArray[Any]:
    """An array for one device."""
    return np.full((1, *shape), fill, kind)


def work_off(device: Ints, width: int, room: Callable[[Ints], Ints], take: Callable[[Ints, Ints, Ints], Ints]) -> None:
    """Offers tiles until every block is taken. `device` is each block's, and is sorted.

    `room` says how many blocks each of some devices may be offered. `take` gets devices, their (depth, devices)
    blocks and how many of those are not padding, and returns how many each took: one at least.
    """
    groups = group_by_device(device)
    place, end = groups.first.nonzero()[0], groups.last.nonzero()[0] + 1
    while len(place):
        offered = np.minimum(end - place, room(device[place]))
        depth_class = _DEPTHS.searchsorted(offered)
        for each in set(depth_class.tolist()):
            alike = np.flatnonzero(depth_class == each)
            depth = min(int(offered[alike].max()), _CELLS // width)
            size = max(_CELLS // width // (depth + _FETCH), _FETCH)
            for start in range(0, len(alike), size):
                some = alike[start : start + size]
                real = np.minimum(offered[some], depth)
                blocks = place[some] + np.minimum(np.arange(real.max())[:, None], real - 1)
                place[some] += take(device[place[some]], blocks, real)
        place, end = place[place < end], end[place < end]


def moving_average(start: Singles, values: Singles, weights: Singles) -> Singles:
    """Exponentially weighted, along the first axis. A NaN in `values` leaves the average as it is."""
    averages: Singles = values * weights
    if (absent := np.isnan(averages)).any():
        averages[absent], weights = 0, np.where(absent, 0, weights)
    for average, kept in zip(averages, cycle(1 - weights)):
        average += kept * start
        start = average
    return averages


def at_depth(tile: NDArray[Any], depth: Ints) -> NDArray[Any]:
    """The rows of the tile at these depths (..., devices)."""
    devices = tile.shape[1]
    rows: NDArray[Any] = tile.reshape(-1, *tile.shape[2:]).take(depth * devices + np.arange(devices), axis=0)
    return rows
