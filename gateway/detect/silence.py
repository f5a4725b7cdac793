"""Devices that stop reporting, each judged against its own usual period.

The clock is the time for which the gateway has been listening, so neither its own downtime nor a step of
the system clock makes a device look silent.
"""

from collections.abc import Sequence

import numpy as np

from gateway.records import SECOND, Arrays, Floats, Ints, grown, kept_rows

_PERIODS = 5  # missed before a device is silent
_SHORTEST = 15.0  # seconds; anything less is a hiccup in the network
_UNKNOWN = 7200.0  # seconds allowed to a device that has sent a single reading
# The usual period is the longest recent gap, so that devices which send in bursts are not silent between them.
# It fades by this factor at each reading, but no faster than once in _SHORTEST: a backlog says nothing of the pace.
_FORGET = 0.9
_STRAY_AFTER, _STRAY_TIMES = 5.0, 10  # seconds, and times its life, for which a name has not come again


class Silence:
    def __init__(self) -> None:
        self._last = np.zeros(0)  # clock when last heard; NaN before the first time
        self._first = np.zeros(0)  # and when first heard
        self._usual = np.zeros(0)  # seconds; NaN while unknown
        self._silent = np.zeros(0, bool)
        self._heard: list[tuple[Ints, Ints]] = []  # devices and times since the last check

    def hear(self, device: Ints, time: Ints) -> None:
        self._heard.append((device, time))

    def check(self, clock: float, alive: Sequence[int] = ()) -> tuple[Ints, Ints]:
        """The devices that have just fallen silent, and the silent ones that are back.

        Those `alive` are vouched for by their protocol, as Sparkplug's are until a death. They need not report, and
        are silent after the shortest wait once that ends.
        """
        back = np.zeros(0, np.int64)
        if self._heard:
            heard = self._note_heard(clock)
            back = heard[self._silent[heard]]
            self._silent[heard] = False
        if len(vouched := np.array(alive, np.int64)):
            back = np.append(back, vouched[self._silent[vouched]])
            self._last[vouched], self._usual[vouched], self._silent[vouched] = clock, 0, False
        fallen = np.flatnonzero((clock - self._last > _patience(self._usual)) & ~self._silent)
        self._silent[fallen] = True
        return fallen, back

    def forget(self, device: int) -> None:
        """Call right after `check`."""
        for times in (self._last, self._first, self._usual):
            times[device : device + 1] = np.nan
        self._silent[device : device + 1] = False

    def align(self, device: int, silent: bool) -> None:
        """Says whether the device has a `silent` alarm, which then ends when it is next heard."""
        self._grow(device + 1)
        self._silent[device] = silent

    def strays(self, clock: float) -> Ints:
        """The devices that came for a moment and have not been back, as names that are made up for each message do."""
        life = self._last - self._first
        return np.flatnonzero((life < _SHORTEST) & (clock - self._last > np.maximum(_STRAY_TIMES * life, _STRAY_AFTER)))

    def keep(self, devices: Ints) -> None:
        """Call right after `check`."""
        self.load(
            {key: kept_rows(rows, devices, False if key == "silent" else np.nan) for key, rows in self.dump().items()}
        )

    def quiet_for(self, device: int, clock: float) -> float:
        return clock - float(self._last[device])

    def _grow(self, size: int) -> None:
        self._last, self._usual = grown(self._last, size, np.nan), grown(self._usual, size, np.nan)
        self._first, self._silent = grown(self._first, size, np.nan), grown(self._silent, size)

    def _note_heard(self, clock: float) -> Ints:
        device, time = (np.concatenate(column) for column in zip(*self._heard, strict=True))
        self._heard = []
        heard = np.flatnonzero(np.bincount(device))
        size = int(heard[-1]) + 1
        self._grow(size)
        # One long outage must not pass for the device's pace, or the next would go unnoticed.
        gap = np.minimum(clock - self._last[heard], _PERIODS * _patience(self._usual[heard]))
        if np.isnan(gap).any():
            # At first contact the only clue is the stretch of time that the readings cover.
            first, last = np.full(size, np.inf), np.full(size, -np.inf)
            np.minimum.at(first, device, time.astype(float))
            np.maximum.at(last, device, time.astype(float))
            span = (last - first)[heard] / SECOND
            gap = np.where(np.isnan(gap) & (span > 0), np.minimum(span, _UNKNOWN / _PERIODS), gap)
        self._usual[heard] = np.fmax(gap, _FORGET ** np.fmin(gap / _SHORTEST, 1) * self._usual[heard])
        self._last[heard], self._first[heard] = clock, np.fmin(self._first[heard], clock)
        return heard

    def dump(self) -> Arrays:
        """Call right after `check`, when nothing heard is waiting."""
        return {"last": self._last, "first": self._first, "usual": self._usual, "silent": self._silent}

    def load(self, arrays: Arrays) -> None:
        self._last, self._usual, self._silent = arrays["last"], arrays["usual"], arrays["silent"]
        self._first = arrays.get("first", np.full(len(self._last), -np.inf))


def _patience(usual: Floats) -> Floats:
    return np.where(np.isnan(usual), _UNKNOWN, np.maximum(_PERIODS * usual, _SHORTEST))
