"""Joins values that arrive apart into whole readings. Live traffic and long tables both pass through here.

Each device collects a round of updates. The round becomes a reading when every channel has been updated, or one
is about to be updated again. Three more rules keep rounds in step with the device:
- A pause of half of its cycle ends a round, since most devices send in bursts.
- Once its rounds keep opening with one channel, that channel opens them. A lost message, or a stall in the middle
  of a backlog, then cannot shift them.
- If it never pauses, the model's first channel opens them, so that training and scoring cut at the same place.

With an interval, a round is instead one window of a fixed grid. Channels that a round lacks are held from earlier
ones until they are too old.

The last columns may be fields (see `fields.py`). They ride along with the readings, and never affect a round.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from gateway.records import SECOND, Arrays, JoinRule, Readings, Update, usable

_SHORTEST_PAUSE = SECOND // 10  # less may be the network's doing
_LONGEST_PAUSE = 10 * SECOND
_LONGEST_PAUSE_IN_A_SCAN = SECOND
_PATIENCE = 1.0  # seconds to wait, beyond the pause, for the rest of a round
_TRUSTED, _MOST_TRUST = 2, 6  # rounds that opened with the same channel
_NEVER = -(1 << 62)
_SCALARS = ("time", "cycle", "scans", "started", "unbroken", "first", "opener", "trust")  # stored in this order


class _Device:
    """One device's latest values, and what is known of its rhythm."""

    def __init__(self, width: int, fields: int) -> None:
        self.values = array("d", [np.nan]) * width
        self.times = array("q", [_NEVER]) * width
        self.fresh = bytearray(width - fields)  # 1 for the channels of the open round
        self.time = _NEVER  # of the last update
        self.cycle = 0  # the shortest recent time between updates of one channel; 0 while unknown
        self.scans = 0  # 1 once it has given two channels the very same time
        self.started = 0  # 1 once it has made a reading
        self.unbroken = 0  # updates since the last pause
        self.first = 0  # the channel that opened this round
        self.opener, self.trust = 0, 0  # the one that usually does, and for about how many whole rounds it has
        self.ticked = -1  # the clock, in µs, at the first tick after the last update

    # These methods run for each message, where a call of `min`, `max` or `zip` costs as much as several lines.

    def update(self, time: int, columns: Sequence[int], values: Sequence[float]) -> None:
        if (before := self.times[columns[0]]) != _NEVER and (cycle := abs(time - before)):
            longest = self.cycle * 5 // 4 + 1  # so that one long gap is not taken for the cycle
            self.cycle = longest if self.cycle and longest < cycle else cycle
        if len(columns) > 1 or time == self.time:
            self.scans = 1
        self.time, self.ticked = time, -1
        for at, column in enumerate(columns):
            self.values[column], self.times[column], self.fresh[column] = values[at], time, 1

    def set_fields(self, time: int, columns: Sequence[int], values: Sequence[float]) -> bool:
        """Whether any has changed."""
        before = self.values.tobytes()
        for column, value in zip(columns, values, strict=True):
            self.values[column], self.times[column] = value, time
        return self.values.tobytes() != before

    def has_any(self, columns: Sequence[int]) -> bool:
        """Whether the open round has one of these channels already."""
        return self.fresh[columns[0]] == 1 or (len(columns) > 1 and any(self.fresh[each] for each in columns))

    def starts_round(self, time: int, columns: Sequence[int]) -> bool:
        """Applies the module's three rules to the next update."""
        paused = abs(time - self.time) > self.pause()
        self.unbroken = 0 if paused else self.unbroken + 1
        if self.unbroken > 2 * len(self.fresh) and self.cycle > 2 * _SHORTEST_PAUSE:
            return 0 in columns
        if self.scans or self.trust < _TRUSTED:
            return paused
        if self.opener in columns:
            return True
        self.trust -= 2 * paused  # pauses that keep coming elsewhere show that the opener is wrong
        return self.trust < _TRUSTED

    def pause(self) -> int:
        """The gap between updates, in µs, past which they belong to different rounds."""
        if self.scans:
            shortest, longest = 0, _LONGEST_PAUSE_IN_A_SCAN
        elif self.started:
            shortest, longest = _SHORTEST_PAUSE, _LONGEST_PAUSE
        else:
            return 6 * _LONGEST_PAUSE  # time to hear each sensor once, so that the first reading is whole
        half = (self.cycle or SECOND) // 2
        return shortest if half < shortest else longest if half > longest else half

    def end_round(self) -> None:
        if self.first == self.opener and 0 not in self.fresh:
            self.trust = min(self.trust + 1, _MOST_TRUST)
        elif self.trust > 0:
            self.trust -= 1
        else:
            self.opener = self.first
        self.fresh, self.started = bytearray(len(self.fresh)), 1


class Join:
    def __init__(self, width: int, rule: JoinRule, fields: int = 0) -> None:
        """`width` includes the `fields`."""
        self._width, self._fields, self.rule = width, fields, rule
        self._devices: dict[int, _Device] = defaultdict(lambda: _Device(self._width, self._fields))
        self._open: set[int] = set()  # the devices with a round in progress
        self._changed: set[int] = set()  # those whose state differs from the last dump
        self._clear_output()

    def add(self, updates: Iterable[Update]) -> None:
        interval, channels = self._interval, self._width - self._fields
        for index, time, columns, values in updates:
            self._changed.add(index)
            device = self._devices[index]
            if time == device.time and len(columns) == 1 and index in self._open and not interval:
                # One more value of the scan in progress, which says nothing new about the device's rhythm.
                column, fresh = columns[0], device.fresh
                if column < channels and not fresh[column]:
                    device.values[column], device.times[column], fresh[column] = values[0], time, 1
                    device.scans, device.ticked = 1, -1
                    if 0 not in fresh:
                        self._close(index)
                    continue
            if not columns:  # it has died
                self._close(index)
                self._devices[index] = _Device(self._width, self._fields)
                continue
            is_open, fields = index in self._open, None
            if columns[-1] >= channels:  # the fields come last
                own = sum(column < channels for column in columns)
                fields, columns, values = (time, columns[own:], values[own:]), columns[:own], values[:own]
                if not own:
                    if device.set_fields(*fields) and not is_open:
                        self._emit(index, time)  # so that a flag which trips need not wait for a reading
                    continue
            if interval:
                new_round = -time // interval != -device.time // interval
            else:
                new_round = device.starts_round(time, columns) or (is_open and device.has_any(columns))
            if new_round or not is_open:
                self._close(index)
                self._open.add(index)
                device.first = columns[0]
            device.update(time, columns, values)
            if fields:
                device.set_fields(*fields)
            if not interval and 0 not in device.fresh:
                self._close(index)

    def seed(self, updates: Iterable[Update]) -> None:
        """Takes last known values for the channels that have none yet. They make no reading by themselves."""
        for index, time, columns, values in updates:
            device = self._devices[index]
            for column, value in zip(columns, values, strict=True):
                if device.times[column] == _NEVER:
                    device.values[column], device.times[column] = value, time
                    self._changed.add(index)
            device.started |= _NEVER not in device.times[: len(device.fresh)]

    def tick(self, clock: float) -> None:
        """Ends the rounds that nothing has followed. `clock` counts the seconds spent listening."""
        now = round(clock * SECOND)
        for index in sorted(self._open):
            device = self._devices[index]
            if device.ticked < 0:
                device.ticked = now
            if now - device.ticked >= (self._interval or device.pause()) + _PATIENCE * SECOND:
                self._close(index)

    def finish(self) -> None:
        """Ends every round, as at the end of a file."""
        for index in sorted(self._open):
            self._close(index)

    def take(self, names: Sequence[str]) -> Readings:
        """The readings made since the last call."""
        device, time = np.array(self._indexes, np.int64), np.array(self._stamps, np.int64)
        if interval := self._interval:
            time = -(-time // interval) * interval  # the window's end
        values = np.frombuffer(self._values).reshape(-1, self._width)
        times = np.frombuffer(self._times, np.int64).reshape(values.shape)
        channels = self._width - self._fields
        fresh = np.frombuffer(self._fresh, np.bool_).reshape(-1, channels)
        self._clear_output()
        if fresh.all() and not self._fields:
            return Readings(names, device, time, usable(values, self.rule.missing))
        age, limit = np.abs(time[:, None] - times), self.rule.max_age * SECOND
        only_fields, fresh = ~fresh.any(axis=1, keepdims=True), np.hstack([fresh, age[:, channels:] <= limit])
        values = usable(np.where(fresh | (age < limit), values, np.nan), self.rule.missing)
        # A row that a field has made holds every channel, even one with no value.
        return Readings(names, device, time, values, (~fresh & ~np.isnan(values)) | only_fields)

    def change_channels(self, columns: list[int], fields: int = 0) -> None:
        """`columns` gives the place of each new channel, then field, among the old, or -1. Held values carry over."""
        self._width, self._fields = len(columns), fields
        for device in self._devices.values():
            device.values = array("d", [device.values[at] if at >= 0 else np.nan for at in columns])
            device.times = array("q", [device.times[at] if at >= 0 else _NEVER for at in columns])
            channels = columns[: len(columns) - fields]
            device.fresh = bytearray(0 <= at < len(device.fresh) and device.fresh[at] for at in channels)
            if channels != list(range(len(channels))):
                device.first = device.opener = device.trust = 0

    def keep(self, devices: Sequence[int]) -> None:
        """Drops all but these, and numbers them anew. Call it right after `take`."""
        renumbered = {old: new for new, old in enumerate(devices)}
        kept = {renumbered[old]: device for old, device in self._devices.items() if old in renumbered}
        self._devices.clear()
        self._devices.update(kept)
        self._open = {renumbered[old] for old in self._open if old in renumbered}
        self._changed = {renumbered[old] for old in self._changed if old in renumbered}

    def dump(self, everything: bool) -> Arrays:
        """The state of every device, or of those changed since the last dump. Call it right after `take`."""
        indexes, self._changed = sorted(self._devices if everything else self._changed), set()
        if not indexes:
            return {}
        devices = [self._devices[index] for index in indexes]
        return {
            "index": np.array(indexes, np.int64),
            "scalars": np.array([[getattr(each, name) for name in _SCALARS] for each in devices], np.int64),
            "values": np.frombuffer(b"".join(each.values for each in devices)).reshape(-1, self._width),
            "times": np.frombuffer(b"".join(each.times for each in devices), np.int64).reshape(-1, self._width),
            "fresh": np.frombuffer(b"".join(each.fresh for each in devices), np.uint8).reshape(len(devices), -1),
        }

    def load(self, arrays: Arrays) -> None:
        columns = (arrays[name].tolist() for name in ("index", "scalars", "values", "times", "fresh"))
        for index, scalars, values, times, fresh in zip(*columns, strict=True):
            device = self._devices[index] = _Device(self._width, self._fields)
            device.values, device.times, device.fresh = array("d", values), array("q", times), bytearray(fresh)
            for name, scalar in zip(_SCALARS, scalars, strict=True):
                setattr(device, name, scalar)
            (self._open.add if 1 in fresh else self._open.discard)(index)

    @property
    def _interval(self) -> int:
        return round((self.rule.interval or 0) * SECOND)

    def _close(self, index: int) -> None:
        """Makes a reading of the device's open round, if it has one."""
        if index not in self._open:
            return
        self._open.remove(index)
        self._changed.add(index)
        device = self._devices[index]
        self._emit(index, device.time)
        device.end_round()

    def _emit(self, index: int, time: int) -> None:
        device = self._devices[index]
        self._indexes.append(index)
        self._stamps.append(time)
        self._values += device.values
        self._times += device.times
        self._fresh += device.fresh

    def _clear_output(self) -> None:
        self._indexes: list[int] = []
        self._stamps: list[int] = []
        self._values, self._times, self._fresh = array("d"), array("q"), bytearray()
