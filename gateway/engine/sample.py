"""The readings to learn a first model from, thinned to fit in memory, and how far the learning has come.

A device's readings are numbered, and those whose number is a multiple of its stride are kept. So they are evenly
spaced whatever its clock does, and doubling the stride thins the past and the future alike. To make room, the sample
is first thinned to about one reading a minute, then devices are left out, and only then is it thinned further.
"""

from dataclasses import replace

import numpy as np

from gateway.detect.monitor import Monitor
from gateway.durations import parse_duration
from gateway.records import SECOND, Arrays, Bools, Floats, Ints, Readings, group_by_device, grown, kept_rows, nest, part

MOST_CELLS, _MOST_ROWS = 1_600_000, 100_000
_MINUTE = 64.0  # seconds; strides are powers of two
_FEWEST_DEVICES = 4
# A step in a device's time is a pause or a jump of its clock if it is over this share of the period to be learned.
_LONGEST_STEP = 0.1
_MOST_PAUSED = 4  # times the rest of the time; a machine on day shifts is off for three


class TrainingSample:
    """`learn` is a number of readings or a duration."""

    def __init__(self, width: int, learn: int | str) -> None:
        self.timed = isinstance(learn, str)
        self._period = parse_duration(learn) if isinstance(learn, str) else float(learn)
        self._longest = _LONGEST_STEP * self._period if self.timed else np.inf
        self._totals = {
            "periods": 1.0,  # to be learned; one more after each fit that fails
            "running": 0.0,  # readings
            "listened": 0.0,  # seconds by the gateway's clock, for devices whose own stands still
            "clock": np.nan,  # at the last readings
            "spacing": _MINUTE / 2**16,  # seconds that thinning aims for
            "newcomer": 1.0,  # a new device's stride
        }
        self._devices: Arrays = {name: np.zeros(0, np.int64) for name in ("count", "time", "stride")}
        self._devices |= {name: np.zeros(0) for name in ("steps", "pauses")}  # seconds of each
        self._rows = _columns(Readings((), np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, width))))
        self._rows["number"], self._size = np.zeros(0, np.int64), 0
        self.later: list[Readings] = []  # the newest of those after the period, for the real model to judge

    @property
    def goal(self) -> float:
        return self._totals["periods"] * self._period

    @property
    def progress(self) -> float:
        """Readings of running machines, or seconds. Of devices that disagree, the median by readings decides."""
        if not self.timed:
            return self._totals["running"]
        count, steps, pauses = (self._devices[name] for name in ("count", "steps", "pauses"))
        elapsed = steps + pauses.clip(0, _MOST_PAUSED * np.abs(steps))
        own = np.quantile(elapsed, 0.5, weights=count, method="inverted_cdf") if count.any() else 0.0
        return max(float(own), self._totals["listened"])

    def extend(self) -> None:
        """Learns for another period, since the readings so far would fail again."""
        self._totals["periods"] += 1
        self.later = []

    def add(self, readings: Readings, running: Bools, clock: float, stuck: Bools | bool = False) -> None:
        """`clock` counts the seconds spent listening. `stuck` values are left out, so as not to become normal."""
        sound = replace(readings, values=np.where(stuck, np.nan, readings.values))
        totals, start = self._totals, 0
        totals["listened"] += min(np.nan_to_num(clock - totals["clock"]), self._longest)
        totals["clock"] = clock
        # In pieces, since replayed history can pass the end of the period in the middle of a batch.
        while start < len(readings) and (left := self.goal - self.progress) > 0:
            rows = slice(start, start + int(min(max(16, 4 * len(readings.names)), np.inf if self.timed else left)))
            self._add(sound.take(rows), running[rows])
            start = rows.stop
        if start < len(readings):
            later = Readings.concatenate([*self.later, readings.take(slice(start, None))])
            self.later = [later.take(slice(-self._room, None))]

    def readings(self, names: list[str]) -> tuple[Readings, float]:
        """A copy of the sample, and the usual seconds between a device's readings before any thinning.

        If the devices' clocks do not run, the times are made up from that period.
        """
        rows = {name: column[: self._size].copy() for name, column in self._rows.items()}
        groups = group_by_device(rows["device"])
        steps = groups.steps(rows["time"][groups.order]) / groups.steps(rows["number"][groups.order]) / SECOND
        period = float(np.median(steps)) if len(steps) else 0.0
        if self._size and period <= 0:
            period = float(np.median(self._paces()[rows["device"]]))
            rows["time"] = (rows["number"] * period * SECOND).astype(np.int64)
        return Readings.of_arrays(rows, names), period

    def change_channels(self, columns: list[int]) -> None:
        """`columns` gives each new channel's place among the old, or -1."""
        self._rows = _with_columns(self._rows, columns)
        self.later = [Readings.of_arrays(_with_columns(_columns(each), columns), each.names) for each in self.later]

    def keep(self, devices: Ints, names: list[str]) -> None:
        """Drops all other devices, and numbers these anew."""
        fills = {"stride": self._totals["newcomer"]}
        self._devices = {name: kept_rows(each, devices, fills.get(name, 0)) for name, each in self._devices.items()}
        self._rows = _of_devices({name: column[: self._size] for name, column in self._rows.items()}, devices)
        self._size = len(self._rows["device"])
        later = [Readings.of_arrays(_of_devices(each.arrays(), devices), names) for each in self.later]
        self.later = [each for each in later if len(each)]

    def dump(self) -> Arrays:
        return nest(
            totals={name: np.array(value) for name, value in self._totals.items()},
            devices=self._devices,
            rows={name: column[: self._size] for name, column in self._rows.items()},
            later=self.later[0].arrays() if self.later else {},
        )

    def load(self, arrays: Arrays, names: list[str]) -> None:
        self._totals = {name: float(value) for name, value in part(arrays, "totals").items()}
        self._devices, self._rows = part(arrays, "devices"), part(arrays, "rows")
        self._size = len(self._rows["time"])
        self.later = [Readings.of_arrays(later, names)] if (later := part(arrays, "later")) else []

    @property
    def _room(self) -> int:
        return int(min(_MOST_ROWS, MOST_CELLS // self._rows["values"].shape[1]))

    def _add(self, readings: Readings, running: Bools) -> None:
        number = self._count(readings)
        stride = self._devices["stride"][readings.device]
        kept = running & (stride > 0) & (number % np.maximum(stride, 1) == 0)
        self._totals["running"] += np.count_nonzero(running)
        end = self._size + int(np.count_nonzero(kept))
        columns = _columns(readings) | {"number": number}
        for name in self._rows.keys() | columns.keys():  # a field can come or go, with the running condition
            self._rows[name] = grown(self._rows.get(name, np.full(self._size, np.nan)), end)
            self._rows[name][self._size : end] = columns[name][kept] if name in columns else np.nan
        self._size = end
        if self._size > self._room:
            self._make_room()

    def _count(self, readings: Readings) -> Ints:
        """Adds to each device's count and elapsed time. Returns each reading's number among its device's."""
        devices, fills = self._devices, {"stride": self._totals["newcomer"]}
        devices.update({name: grown(each, len(readings.names), fills.get(name, 0)) for name, each in devices.items()})
        groups = group_by_device(readings.device)
        device, time = groups.device, readings.time[groups.order]
        number = devices["count"][device] + np.arange(len(device)) - device.searchsorted(device)
        step = np.where(number > 0, time - groups.previous(time, devices["time"]), 0) / SECOND
        # Steps keep their sign, so a clock that jumps and returns has added nothing.
        long = np.abs(step) > self._longest
        np.add.at(devices["steps"], device, np.where(long, 0, step))
        np.add.at(devices["pauses"], device[long], np.sign(step[long]) * self._longest)
        devices["count"][device], devices["time"][device] = number + 1, time  # a device's last row stands
        numbers: Ints = number[np.argsort(groups.order)]
        return numbers

    def _paces(self) -> Floats:
        """Each device's mean seconds between readings."""
        steps, count = self._devices["steps"], self._devices["count"]
        seconds = np.where(steps > 0, steps, max(self._totals["listened"], 1.0))
        paces: Floats = seconds / np.maximum(count - 1, 1)
        return paces

    def _make_room(self) -> None:
        totals, stride = self._totals, self._devices["stride"]
        while True:
            wanted = 2 ** np.floor(np.log2(1.05 * totals["spacing"] / self._paces())).clip(0, 40)
            np.maximum(stride, wanted.astype(np.int64), out=stride, where=(stride > 0) & (self._devices["count"] > 8))
            device, number = self._rows["device"][: self._size], self._rows["number"][: self._size]
            kept = np.flatnonzero((stride[device] > 0) & (number % np.maximum(stride[device], 1) == 0))
            if len(kept) <= 0.9 * self._room:
                break
            held = np.bincount(device[kept], minlength=len(stride))
            if totals["spacing"] >= _MINUTE and (present := np.count_nonzero(held)) > _FEWEST_DEVICES:
                # A stride of 0 leaves a device out. Those that have run the most stay.
                stride[np.argsort(-held, kind="stable")[max(present * 3 // 4, _FEWEST_DEVICES) :]] = 0
                totals["newcomer"] = 0
            else:
                totals["spacing"] *= 2
        for column in self._rows.values():
            column[: len(kept)] = column[kept]
        self._size = len(kept)


def stuck_values(readings: Readings, monitor: Monitor) -> Bools:
    """(readings, channels) where a value is the one that an active `stuck` alarm names."""
    stuck = np.zeros(readings.values.shape, bool)
    for device in monitor.troubled():
        for channel in (each for event in monitor.alarms(device) if event.kind == "stuck" for each in event.channels):
            if channel.name in monitor.channels:
                at = monitor.channels.index(channel.name)
                stuck[:, at] |= (readings.device == device) & (readings.values[:, at] == channel.observed)
    return stuck


def _columns(readings: Readings) -> Arrays:
    return {"held": np.zeros(readings.values.shape, bool)} | readings.arrays()


def _of_devices(rows: Arrays, devices: Ints) -> Arrays:
    own = {name: column[np.isin(rows["device"], devices)] for name, column in rows.items()}
    return own | {"device": devices.searchsorted(own["device"]).astype(np.int32)}


def _with_columns(rows: Arrays, columns: list[int]) -> Arrays:
    known = np.array(columns) >= 0
    return rows | {
        "values": np.where(known, rows["values"][:, columns], np.nan),
        "held": known & rows["held"][:, columns],
    }
