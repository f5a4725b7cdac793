"""Recognises readings that have been taken before.

A reading's fingerprint covers its device, time and values, so different readings with one timestamp all pass.
A reading later than all of its device's others is news without a search, which is nearly every one.
"""

from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from gateway.records import MAX_CHANNELS, Arrays, Bools, Ints, Readings, grown

Fingerprints = NDArray[np.uint64]

# More than a broker can deliver again: its window, plus its queue if it returns to an older save.
REMEMBERED = 1 << 18
_FEW = 4  # looked for one by one, so that a stray late reading costs no sorted copy of the ring
_MOST_RECENT = 1 << 14  # fingerprints kept apart, before all are sorted again


class Deduplicator:
    def __init__(self) -> None:
        self._ring: Fingerprints = np.zeros(REMEMBERED, np.uint64)
        self._count = 0  # ever remembered
        self._newest: Ints = np.zeros(0, np.int64)  # each device's latest identity in this run
        self._inherited = 0  # the count at which the ring holds nothing from an earlier run
        # The ring up to `_indexed`, in two parts that are sorted only when a search comes.
        self._older: Fingerprints = self._ring[:0]
        self._recent: Fingerprints = self._ring[:0]
        self._indexed = 0
        # Fingerprints cost less for many batches at once, so they are made when first needed.
        self._unprinted: list[tuple[Readings, Ints]] = []
        self._news: list[Fingerprints] = []

    def admit(self, readings: Readings, identity: Ints, may_repeat: Bools) -> Bools:
        """Which readings are new. Those are remembered."""
        self._newest = grown(self._newest, len(readings.names), -1)
        doubtful = may_repeat
        if self._count >= self._inherited:
            doubtful = doubtful & (identity <= self._newest.take(readings.device))
        np.maximum.at(self._newest, readings.device, identity)
        new = ~doubtful
        if not np.count_nonzero(doubtful) and not _may_hold_twins(readings.device, identity, may_repeat):
            self._unprinted.append((readings, identity))
            return new
        self._catch_up()
        prints = _fingerprints(readings, identity)
        if doubtful.any():
            new[doubtful] = ~self._contains(prints[doubtful])
        first = np.zeros(len(prints), bool)
        first[np.unique(prints, return_index=True)[1]] = True
        new &= first | ~may_repeat
        self._remember(prints[new])
        return new

    def news(self) -> Arrays:
        """What has been admitted since the last call, for `load`."""
        self._catch_up()
        news, self._news = self._news, []
        return {"prints": np.concatenate(news)} if news else {}

    def dump(self) -> Arrays:
        """The ring in its two pieces, since a copy would add to the service's peak memory."""
        self._catch_up()
        return dict(zip(("prints", "later"), self._since(0), strict=True))

    def load(self, arrays: Arrays) -> None:
        """Takes a dump, or the news after one."""
        self._add(arrays["prints"])
        self._add(arrays.get("later", self._ring[:0]))
        self._inherited = self._count and self._count + REMEMBERED

    def _catch_up(self) -> None:
        waiting, self._unprinted = self._unprinted, []
        # The rows of a joined route are narrower than those of the model's other routes.
        for _, alike in groupby(waiting, lambda each: each[0].values.shape[1]):
            parts, identities = zip(*alike, strict=True)
            self._remember(_fingerprints(Readings.concatenate(parts), np.concatenate(identities)))

    def _remember(self, prints: Fingerprints) -> None:
        self._add(prints)
        self._news.append(prints)

    def _add(self, prints: Fingerprints) -> None:
        self._ring.put(np.arange(self._count, self._count + len(prints)), prints, mode="wrap")
        self._count += len(prints)

    def _since(self, count: int) -> tuple[Fingerprints, Fingerprints]:
        start = max(count, self._count - REMEMBERED)
        at, length = start % REMEMBERED, self._count - start
        return self._ring[at : at + length], self._ring[: max(at + length - REMEMBERED, 0)]

    def _contains(self, prints: Fingerprints) -> Bools:
        if len(prints) <= _FEW and not len(self._older):
            return np.array([each in self._ring[: self._count] for each in prints])
        if len(self._recent) + self._count - self._indexed > _MOST_RECENT:
            self._older = self._recent = self._ring[:0]  # freed first, for the peak memory
            self._older = np.sort(self._ring[: self._count])
        else:
            fresh = np.sort(np.concatenate(self._since(self._indexed)))
            self._recent = np.insert(self._recent, self._recent.searchsorted(fresh), fresh)
        self._indexed = self._count
        found = np.zeros(len(prints), bool)
        for known in filter(len, (self._older, self._recent)):
            found |= known.take(known.searchsorted(prints), mode="clip") == prints
        return found


def _may_hold_twins(device: Ints, identity: Ints, may_repeat: Bools) -> bool:
    """False if no reading can repeat another of its own batch."""
    if not np.count_nonzero(may_repeat):
        return False
    keys = identity * 1_000_003 + device  # an overflow is harmless
    keys.sort()
    return bool(np.count_nonzero(keys[1:] == keys[:-1]))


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
