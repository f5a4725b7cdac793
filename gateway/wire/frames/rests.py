"""Finds the values at rest: those that a device reports unchanged for three readings or more."""

import numpy as np

from gateway.records import Bools, Floats, Readings, group_by_device, grown


class Rests:
    """Remembers each device's last reading, since a slow device's frames are too short to show a rest."""

    def __init__(self) -> None:
        self._last: Floats = np.zeros((0, 0))
        self._repeated: Bools = np.zeros((0, 0), bool)  # whether that value equalled the one before it

    def mark(self, readings: Readings) -> Bools | None:
        """(n, channels) for the next readings of a stream, or None if no value is at rest."""
        devices, channels = len(readings.names), readings.values.shape[1]
        if self._last.shape[1] != channels:
            self._last, self._repeated = np.zeros((0, channels)), np.zeros((0, channels), bool)
        self._last, self._repeated = grown(self._last, devices, np.nan), grown(self._repeated, devices)
        groups = group_by_device(readings.device.astype(np.min_scalar_type(devices)))  # small numbers sort faster
        values = readings.values.take(groups.order, axis=0)
        repeated = np.empty(values.shape, bool)
        np.equal(values[1:], values[:-1], out=repeated[1:])
        firsts, lasts = groups.first.nonzero()[0], groups.last.nonzero()[0]
        present = readings.device[groups.order[firsts]]
        repeated[firsts] = values[firsts] == self._last[present]
        resting = np.empty_like(repeated)
        np.logical_and(repeated[1:], repeated[:-1], out=resting[1:])
        resting[firsts] = repeated[firsts] & self._repeated[present]
        self._last[present], self._repeated[present] = values[lasts], repeated[lasts]
        if not resting.any():
            return None
        repeated[firsts] = False
        for _ in range(2):  # the two readings that began each rest
            resting[:-1] |= resting[1:] & repeated[1:]
        marked: Bools = np.empty_like(resting)
        marked[groups.order] = resting
        return marked
