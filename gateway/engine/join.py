"""Joins values that arrive apart into whole readings. Live traffic and long tables both pass through here.

Each device collects a round of updates. The round becomes a reading when every channel has been updated, or one
is about to be updated again. Three more rules keep rounds in step with the device:
- A pause of half of its cycle ends a round, since most devices send in bursts.
- Once its rounds keep opening with one channel, that channel opens them. A lost message, or a stall in the middle
  of a backlog, then cannot shift them.
- If it never pauses, the model's first channel opens them, so that training and scoring cut at the same place.

With an interval, a round is instead one window of a fixed grid. Channels that a round lacks are held from earlier
ones until they are too old.
"""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from gateway.records import SECOND, Arrays, JoinRule, Readings, Update, usable

_SHORTEST_PAUSE = SECOND // 10  # less may be the network's doing
_LONGEST_PAUSE = 10 * SECOND
_LONGEST_PAUSE_IN_A_SCAN = SECOND
_PATIENCE = 1.0  # seconds to wait, beyond the pause, for the rest of a round
_TRUSTED, _MOST_TRUST = 2, 6
_NEVER = -(1 << 62)
_SCALARS = ("time", "cycle", "scans", "started", "unbroken", "first", "opener", "trust")


class _Device:
    __slots__ = ("fresh", "ticked", "times", "values", *_SCALARS)

    def __init__(self, width: int) -> None:
        self.values = array("d", [np.nan]) * width
        self.times = array("q", [_NEVER]) * width
        self.fresh = bytearray(width)  # 1 for the channels of the open round
        self.time = _NEVER  # of the last update
        self.cycle = 0  # the shortest recent time between updates of one channel; 0 while unknown
        self.scans = 0  # 1 once it has given two channels the very same time
        self.started = 0  # 1 once it has made a reading
        self.unbroken = 0  # updates since the last pause
        self.first = 0  # the channel that opened this round
        self.opener, self.trust = 0, 0  # the one that usually does, and for about how many whole rounds it has
        self.ticked = -1  # the clock, in µs, at the first tick after the last update


class Join:
    def __init__(self, width: int, rule: JoinRule) -> None:
        self._width, self.rule = width, rule
        self.changed: set[int] = set()  # the devices whose state differs from the last dump
        self._devices: dict[int, _Device] = {}
        self._open: set[int] = set()
        self._none_fresh = bytearray(width)
        self._clear_output()

    def add(self, updates: Iterable[Update]) -> None:
        # This runs for each message, where a call of `min`, `any` or `zip` costs as much as several lines.
        devices, open_rounds, interval, width = self._devices, self._open, self._interval, self._width
        every, all_fresh, stamp = range(width), bytearray([1]) * width, array("q", [0])
        for index, time, columns, values in updates:
            self.changed.add(index)
            device = devices.get(index) or devices.setdefault(index, _Device(width))
            is_open = index in open_rounds
            if not columns:
                if is_open:
                    self._close(index, device)
                devices[index] = _Device(width)
                continue
            first, several, gap = columns[0], len(columns) > 1, abs(time - device.time)
            if interval:
                ended = -time // interval != -device.time // interval
            elif not (ended := self._starts_round(device, columns, gap)) and is_open:
                ended = any(map(device.fresh.__getitem__, columns)) if several else device.fresh[first] == 1
            if ended and is_open:
                self._close(index, device)
            if (before := device.times[first]) != _NEVER and (cycle := abs(time - before)):
                longest = device.cycle * 5 // 4 + 1
                device.cycle = longest if device.cycle and longest < cycle else cycle
            if several or not gap:
                device.scans = 1
            device.time, device.ticked = time, -1
            if ended or not is_open:
                device.first = first
            if not several:
                device.values[first], device.times[first], device.fresh[first] = values[0], time, 1
            elif columns == every:
                stamp[0] = time
                device.values, device.times, device.fresh = array("d", values), stamp * width, all_fresh.copy()
            else:
                held, times, fresh = device.values, device.times, device.fresh
                for at, column in enumerate(columns):
                    held[column], times[column], fresh[column] = values[at], time, 1
            if interval or 0 in device.fresh:
                open_rounds.add(index)
            else:
                self._close(index, device)

    def seed(self, updates: Iterable[Update]) -> None:
        """Takes last known values for the channels that have none yet. They make no reading by themselves."""
        for index, time, columns, values in updates:
            device = self._devices.get(index) or self._devices.setdefault(index, _Device(self._width))
            for column, value in zip(columns, values, strict=True):
                if device.times[column] == _NEVER:
                    device.values[column], device.times[column] = value, time
                    self.changed.add(index)
            device.started |= _NEVER not in device.times

    def tick(self, clock: float) -> None:
        """Ends the rounds that nothing has followed. `clock` counts the seconds spent listening."""
        now = round(clock * SECOND)
        for index in sorted(self._open):
            device = self._devices[index]
            if device.ticked < 0:
                device.ticked = now
            if now - device.ticked >= (self._interval or self._pause(device)) + _PATIENCE * SECOND:
                self._close(index, device)

    def finish(self) -> None:
        """Ends every round, as at the end of a file."""
        for index in sorted(self._open):
            self._close(index, self._devices[index])

    def take(self, names: Sequence[str]) -> Readings:
        """The readings made since the last call."""
        device, time = np.array(self._indexes, np.int64), np.array(self._stamps, np.int64)
        if interval := self._interval:
            time = -(-time // interval) * interval  # the window's end
        values = np.frombuffer(self._values).reshape(-1, self._width)
        times = np.frombuffer(self._times, np.int64).reshape(values.shape)
        fresh = np.frombuffer(self._fresh, np.bool_).reshape(values.shape)
        self._clear_output()
        if fresh.all():
            return Readings(names, device, time, usable(values, self.rule.missing))
        young = np.abs(time[:, None] - times) < self.rule.max_age * SECOND
        values = usable(np.where(fresh | young, values, np.nan), self.rule.missing)
        return Readings(names, device, time, values, ~fresh & ~np.isnan(values))

    def dump(self, everything: bool) -> Arrays:
        """The state of every device, or of those changed since the last dump. Call it right after `take`."""
        indexes, self.changed = sorted(self._devices if everything else self.changed), set()
        devices = [self._devices[index] for index in indexes]
        return {
            "index": np.array(indexes, np.int64),
            "scalars": np.array([[getattr(each, name) for name in _SCALARS] for each in devices], np.int64),
            "values": np.frombuffer(b"".join(each.values for each in devices)).reshape(-1, self._width),
            "times": np.frombuffer(b"".join(each.times for each in devices), np.int64).reshape(-1, self._width),
            "fresh": np.frombuffer(b"".join(each.fresh for each in devices), np.uint8).reshape(-1, self._width),
        }

    def load(self, arrays: Arrays) -> None:
        columns = (arrays[name].tolist() for name in ("index", "scalars", "values", "times", "fresh"))
        for index, scalars, values, times, fresh in zip(*columns, strict=True):
            device = self._devices[index] = _Device(self._width)
            device.values, device.times, device.fresh = array("d", values), array("q", times), bytearray(fresh)
            for name, scalar in zip(_SCALARS, scalars, strict=True):
                setattr(device, name, scalar)
            (self._open.add if 1 in fresh else self._open.discard)(index)

    @property
    def _interval(self) -> int:
        return round((self.rule.interval or 0) * SECOND)

    def _starts_round(self, device: _Device, columns: Sequence[int], gap: int) -> bool:
        paused = gap > self._pause(device)
        device.unbroken = 0 if paused else device.unbroken + 1
        if device.unbroken > 2 * self._width and device.cycle > 2 * _SHORTEST_PAUSE:
            return 0 in columns
        if device.scans or device.trust < _TRUSTED:
            return paused
        if device.opener in columns:
            return True
        device.trust -= 2 * paused  # pauses that keep coming elsewhere show that the opener is wrong
        return device.trust < _TRUSTED

    @staticmethod
    def _pause(device: _Device) -> int:
        """The gap between updates, in µs, past which they belong to different rounds."""
        if device.scans:
            shortest, longest = 0, _LONGEST_PAUSE_IN_A_SCAN
        elif device.started:
            shortest, longest = _SHORTEST_PAUSE, _LONGEST_PAUSE
        else:
            return 6 * _LONGEST_PAUSE  # time to hear each sensor once, so that the first reading is whole
        half = (device.cycle or SECOND) // 2
        return shortest if half < shortest else longest if half > longest else half

    def _close(self, index: int, device: _Device) -> None:
        self._indexes.append(index)
        self._stamps.append(device.time)
        self._values += device.values
        self._times += device.times
        self._fresh += device.fresh
        if device.first == device.opener and 0 not in device.fresh:
            device.trust += device.trust < _MOST_TRUST
        elif device.trust > 0:
            device.trust -= 1
        else:
            device.opener = device.first
        device.fresh = self._none_fresh.copy()
        device.started = 1
        self._open.discard(index)
        self.changed.add(index)

    def _clear_output(self) -> None:
        self._indexes: list[int] = []
        self._stamps: list[int] = []
        self._values, self._times, self._fresh = array("d"), array("q"), bytearray()
