"""Drops readings that are known to have been taken before. In doubt, a reading is kept.

Equal time and values prove nothing by themselves: a coarse or stuck clock repeats times, and a steady sensor repeats
values. So a reading is a repeat in only two cases.

- The broker marks its message as sent before, and the same reading came under the same packet id.
- It goes back to an earlier time of its device, with values that have come just once, and at that very time. That is
  how it looks when a broker returns to an older save, or a sensor sends its buffer again.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from gateway.records import Arrays, Bools, Ints, Readings, grown

Words = NDArray[np.uint32]

# More than a broker can deliver again: its window, plus its queue if it returns to an older save.
REMEMBERED = 1 << 18
PACKET_IDS = 65_535  # then they start again at 1
_CONTENT, _STAMP, _DELIVERY = range(3)  # a fingerprint's words: device and values; stated time; packet id


class Deduplicator:
    def __init__(self) -> None:
        self._ring: Words = np.zeros((REMEMBERED, 3), np.uint32)
        self._count = 0  # fingerprints ever remembered
        self._delivery = 0  # the last packet id, counted on through its wraps
        self._last: Ints = np.zeros(0, np.int64)  # by device, the stamp of the last reading kept
        self._news: list[Words] = []
        self._journalled = self._last  # as of the last news

    def admit(self, readings: Readings, stamp: Ints, packet_id: Ints, resent: Bools) -> Bools:
        """Which readings are new. Those are remembered.

        `stamp` is the time that the device states, and negative if it states none. `packet_id` is 0 at QoS 0.
        """
        self._last = grown(self._last, len(readings.names), -1)
        prints = np.column_stack([_content(readings), stamp ^ stamp >> 32, self._deliveries(packet_id)])
        prints, last = prints.astype(np.uint32), self._last[readings.device]
        repeat = np.zeros(len(readings), bool)
        if resent.any():
            before = np.concatenate([self._alike(prints[resent]), prints[~resent]])
            repeat[resent] = np.isin(_joined(prints[resent]), _joined(before))
        if (back := (stamp >= 0) & (stamp < last) & ~repeat).any():  # what the broker has marked is explained
            # A device that has gone back may repeat everything up to its last reading.
            doubtful = np.flatnonzero(np.isin(readings.device, readings.device[back]) & (stamp <= last))
            known = doubtful[self._came_once(prints[doubtful])]
            repeat[known[np.isin(readings.device[known], readings.device[known[back[known]]])]] = True
        new = ~repeat
        self._last[readings.device[new]] = stamp[new]  # a device's last row stands
        self._news.append(prints[new])
        self._add(self._news[-1])
        return new

    def dump(self, everything: bool = True) -> Arrays:
        """All that is remembered, or what has been admitted since the last such call."""
        if everything:
            oldest = self._count % REMEMBERED
            # As two views, since a copy would set the service's peak memory.
            prints = {"older": self._ring[oldest : self._count], "fingerprints": self._ring[:oldest]}
            devices = np.arange(len(self._last))
        elif self._news:
            prints, self._news = {"fingerprints": np.concatenate(self._news)}, []
            devices = np.flatnonzero(self._last != grown(self._journalled, len(self._last), -1)[: len(self._last)])
            self._journalled = self._last.copy()
        else:
            return {}
        return prints | {"devices": devices.astype(np.int32), "last": self._last[devices]}

    def load(self, arrays: Arrays) -> None:
        """Those of state format 1 are of no use, so after an upgrade a repeat is kept."""
        for prints in (arrays[key] for key in ("older", "fingerprints") if len(arrays.get(key, ()))):
            self._add(prints)
            self._delivery = int(prints[-1, _DELIVERY])
            self._last = grown(self._last, int(arrays["devices"].max(initial=0)) + 1, -1)
            self._last[arrays["devices"]] = arrays["last"]

    def _deliveries(self, packet_id: Ints) -> Ints:
        """Packet ids that do not wrap, so that a message is not taken for the one that had its id a round before."""
        numbered = np.flatnonzero(packet_id)
        if not len(numbered):
            return np.full(len(packet_id), self._delivery)
        half, ids = PACKET_IDS // 2, packet_id[numbered]
        steps = np.zeros(len(packet_id), np.int64)
        steps[numbered] = (np.diff(ids, prepend=self._delivery) + half) % PACKET_IDS - half
        # The ring's words wrap too, so the count starts again at a multiple of the ids' period that fits in one.
        deliveries: Ints = (self._delivery + steps.cumsum()) % (PACKET_IDS << 16)
        self._delivery = int(deliveries[-1])
        return deliveries

    def _add(self, prints: Words) -> None:
        self._ring[np.arange(self._count, self._count + len(prints)) % REMEMBERED] = prints
        self._count += len(prints)

    def _alike(self, prints: Words) -> Words:
        """Those in the ring that may have the content of one of these. `isin` sorts, so it gets no more."""
        sought, ring = np.zeros(1 << 16, bool), self._ring[: self._count]
        sought[prints[:, _CONTENT].astype(np.uint16)] = True
        return ring[sought.take(ring[:, _CONTENT].astype(np.uint16))]

    def _came_once(self, prints: Words) -> Bools:
        """Whether each one's content is in the ring exactly once, and with its stamp."""
        alike = self._alike(prints)
        _, first, count = np.unique(alike[:, _CONTENT], return_index=True, return_counts=True)
        return np.isin(_joined(prints[:, :_DELIVERY]), _joined(alike[first[count == 1], :_DELIVERY]))


def _joined(prints: Words) -> NDArray[np.uint64]:
    """One number for each fingerprint."""
    return _hashed(prints.astype(np.uint64))


def _content(readings: Readings) -> Ints:
    words = np.empty((len(readings), 1 + readings.values.shape[1]), np.uint64)
    words[:, 0], words[:, 1:] = readings.device, readings.values.view(np.uint64)
    return (_hashed(words) >> np.uint64(32)).astype(np.int64)


def _hashed(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    hashes: NDArray[np.uint64] = np.vecdot(_mix(words), _weights(words.shape[1]))
    return hashes


def _mix(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Spreads each word's bits, in place, since round numbers differ only in their highest ones."""
    words ^= words >> np.uint64(32)
    words *= np.uint64(0xD6E8FEB86659FD93)
    words ^= words >> np.uint64(32)
    return words


@cache
def _weights(count: int) -> NDArray[np.uint64]:
    """Odd multipliers from a fixed formula, since fingerprints are stored."""
    return _mix(np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)) | np.uint64(1)
