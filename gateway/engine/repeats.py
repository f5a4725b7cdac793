"""Recognises readings that have been taken before.

A reading's fingerprint covers its device, time and values, so different readings with one timestamp all pass.
"""

import numpy as np
from numpy.typing import NDArray

from gateway.records import MAX_CHANNELS, Arrays, Bools, Ints, Readings

Fingerprints = NDArray[np.uint64]

# More than a broker can deliver again: its window, plus its queue if it returns to an older save.
REMEMBERED = 1 << 18
_GENERATION = 1 << 14


class Repeats:
    def __init__(self) -> None:
        self._recent: set[int] = set()
        # A sorted array takes a tenth of a set's memory.
        self._older: Fingerprints = np.zeros(1, np.uint64)  # oldest first
        self._sorted = self._older

    def seen(self, prints: Fingerprints) -> Bools:
        """Which are remembered, or stand earlier in `prints`."""
        found: Bools = self._sorted.take(self._sorted.searchsorted(prints), mode="clip") == prints
        listed = prints.tolist()
        if len(set(listed)) < len(listed) or not self._recent.isdisjoint(listed):
            batch = set()
            for row, fingerprint in enumerate(listed):
                found[row] |= fingerprint in self._recent or fingerprint in batch
                batch.add(fingerprint)
        return found

    def remember(self, prints: Fingerprints) -> None:
        self._recent.update(prints.tolist())
        if len(self._recent) >= _GENERATION:
            self.load(self.dump())

    def dump(self) -> Arrays:
        return {"prints": np.concatenate([self._older, np.fromiter(self._recent, np.uint64)])[-REMEMBERED:]}

    def load(self, arrays: Arrays) -> None:
        self._recent, self._older = set(), arrays["prints"]
        self._sorted = np.sort(self._older)


def fingerprints(readings: Readings, identity: Ints) -> Fingerprints:
    words = np.empty((len(readings), 2 + readings.values.shape[1]), np.uint64)
    # Devices count from 1, so that a reading of nothing but zeros does not match the blank that starts the memory.
    words[:, 0], words[:, 1], words[:, 2:] = readings.device + 1, identity, readings.values.view(np.uint64)
    return _mix(words) @ _WEIGHTS[: words.shape[1]]


def _mix(words: Fingerprints) -> Fingerprints:
    """Spreads each word's bits, since round numbers differ only in their highest ones."""
    words = (words ^ words >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return words ^ words >> np.uint64(32)


# Odd multipliers from a fixed formula: fingerprints are stored, so they must never change.
_WEIGHTS = _mix(np.arange(1, MAX_CHANNELS + 3, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)) | np.uint64(1)
