"""Recognises readings that have been taken before, by a ring of their fingerprints.

A fingerprint covers a reading's device, time and values, so different readings with one timestamp all pass.
A reading later than all of its device's others is new without a search, and nearly every reading is.
"""

import numpy as np
from numpy.typing import NDArray

from gateway.records import MAX_CHANNELS, Arrays, Bools, Ints, Readings, grown

Fingerprints = NDArray[np.uint64]

# More than a broker can deliver again: its window, plus its queue if it returns to an older save.
REMEMBERED = 1 << 18


class Deduplicator:
    def __init__(self) -> None:
        self._ring: Fingerprints = np.zeros(REMEMBERED, np.uint64)
        self._count = 0  # ever remembered
        self._newest: Ints = np.zeros(0, np.int64)  # each device's latest identity in this run
        # `_newest` does not cover loaded fingerprints, so every reading is searched for until the count reaches this.
        self._loaded_until = 0
        self._news: list[Fingerprints] = []

    def admit(self, readings: Readings, identity: Ints, may_repeat: Bools) -> Bools:
        """Which readings are new. Those are remembered. `identity` and `may_repeat` are as in `Contents`."""
        prints = _fingerprints(readings, identity)
        self._newest = grown(self._newest, len(readings.names), -1)
        doubtful = (identity <= self._newest[readings.device]) | (self._count < self._loaded_until)
        np.maximum.at(self._newest, readings.device, identity)

        new = np.zeros(len(prints), bool)
        new[np.unique(prints, return_index=True)[1]] = True  # the first of its kind in this batch
        if (searched := doubtful & may_repeat).any():
            new[searched] &= ~self._contains(prints[searched])
        new |= ~may_repeat
        self._add(prints[new])
        self._news.append(prints[new])
        return new

    def dump(self, everything: bool = True) -> Arrays:
        """The whole ring, as its older and its later piece; or what has been admitted since the last such call."""
        if everything:
            oldest = self._count % REMEMBERED
            return {"prints": self._ring[oldest : self._count], "later": self._ring[:oldest]}
        news, self._news = self._news, []
        return {"prints": np.concatenate(news)} if news else {}

    def load(self, arrays: Arrays) -> None:
        self._add(arrays["prints"])
        self._add(arrays.get("later", self._ring[:0]))
        self._loaded_until = self._count + REMEMBERED if self._count else 0

    def _add(self, prints: Fingerprints) -> None:
        self._ring.put(np.arange(self._count, self._count + len(prints)), prints, mode="wrap")
        self._count += len(prints)

    def _contains(self, prints: Fingerprints) -> Bools:
        # `isin` sorts its arguments, so it gets only the fingerprints whose lowest 16 bits are among those sought.
        sought, ring = np.zeros(1 << 16, bool), self._ring[: self._count]
        sought[prints.astype(np.uint16)] = True
        return np.isin(prints, ring[sought.take(ring.astype(np.uint16))])


def _fingerprints(readings: Readings, identity: Ints) -> Fingerprints:
    words = np.empty((len(readings), 2 + readings.values.shape[1]), np.uint64)
    words[:, 0], words[:, 1], words[:, 2:] = readings.device, identity, readings.values.view(np.uint64)
    prints: Fingerprints = np.vecdot(_mix(words), _WEIGHTS[: words.shape[1]])
    return prints


def _mix(words: Fingerprints) -> Fingerprints:
    """Spreads each word's bits, in place, since round numbers differ only in their highest ones."""
    words ^= words >> np.uint64(32)
    words *= np.uint64(0xD6E8FEB86659FD93)
    words ^= words >> np.uint64(32)
    return words


# Odd multipliers from a fixed formula: fingerprints are stored, so they must never change.
_WEIGHTS = _mix(np.arange(1, MAX_CHANNELS + 3, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)) | np.uint64(1)
