"""Faults put into each sensor of the user's own recording, to see which of them the detector catches, and how soon.

A device is replayed up to a quiet place. Copies of it, one for each fault and sensor, then go on from there side by
side, so every trial meets all that the detector would have learned by then.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal, get_args

import numpy as np

from gateway.detect.adaptive.calibration import smallest_faults
from gateway.detect.findings import Method
from gateway.detect.wording import SEVERITY
from gateway.engine.generations import baseline_of, gate_for, generation_for
from gateway.offline.report.backtest import Backtest, Setup, spread
from gateway.offline.report.incidents import during
from gateway.offline.report.later import running_rows
from gateway.records import Floats, Ints, Readings
from gateway.tables.progress import Progress

Trial = Literal["drift", "smallest", "step", "noise", "stuck", "missing"]
STEP, NOISE = 2.0, 0.5  # in the sensor's standard deviations in training
WEAK = 2.0  # the same; a sensor is weak if a drift usually goes further than this unseen

_PLACES = 5  # at most
_LEAD_IN, _WINDOW, _QUICK = 128, 2048, 256  # blocks: before the first place, for a slow fault, and for a sudden one
_SHORTEST = 64  # readings in a window
_KEPT_CELLS, _PIECE_CELLS = 1 << 22, 1 << 19  # values of the devices that are replayed, and in one call
_PIECE = 32  # blocks; a copy stops at the end of the piece in which its fault is caught
# The cost of a block grows with the square of its channels, so both of these count places × sensors × channels².
_USUAL_WORK, _MOST_WORK = 100_000, 256**3


@dataclass
class Tally:
    """One kind of fault in one sensor. It is caught if an alarm names that sensor."""

    tried: int = 0
    seconds: list[float] = field(default_factory=list)  # of running until the alarm, for each one caught
    sizes: list[float] = field(default_factory=list)  # of the fault by then, in the sensor's units

    @property
    def caught(self) -> int:
        return len(self.seconds)

    @property
    def usual_size(self) -> float:
        """The size by which at least half were caught; infinite if they were not."""
        return sorted(self.sizes)[(self.tried - 1) // 2] if 2 * self.caught >= self.tried > 0 else np.inf


@dataclass(frozen=True)
class Sensor:
    name: str
    sd: float  # in training; for a constant, the unit that the detector uses instead
    smallest: float  # the least lasting bias that should raise an alarm, as `fit` prints it
    tallies: dict[Trial, Tally] = field(default_factory=lambda: {kind: Tally() for kind in get_args(Trial)})

    @property
    def tried(self) -> bool:
        return self.tallies["drift"].tried > 0

    @property
    def drift_end(self) -> float:
        return 2 * max(WEAK * self.sd, self.smallest)

    @property
    def blindness(self) -> float:
        """How far a drift goes unseen, in sd. Without a trial, the smallest fault stands for that."""
        return (self.tallies["drift"].usual_size if self.tried else self.smallest) / self.sd

    @property
    def weak(self) -> bool:
        return self.blindness > WEAK


@dataclass(frozen=True)
class Trials:
    sensors: list[Sensor]  # the worst first
    places: int
    seconds: float  # of running that a slow fault was given, at a typical place

    @property
    def weak(self) -> list[Sensor]:
        return [sensor for sensor in self.sensors if sensor.weak]


def inject(setup: Setup, test: Backtest, kinds: Sequence[Trial] = get_args(Trial)) -> Trials:
    model, settings, baseline = setup.model, setup.settings, None
    if settings.method == "textbook":
        scale, smallest = np.where(model.pca.sd > 0, model.pca.sd, model.pca.scale), model.pca.smallest_bias
    else:
        scale, smallest = (baseline := baseline_of(model)).scale, smallest_faults(baseline, settings.sensitivity)
    sensors = [Sensor(*each) for each in zip(model.channels, scale.tolist(), smallest.tolist(), strict=True)]
    # A wide model gets fewer places, and of a very wide one only the sensors that promise least are tried.
    channels = np.argsort(-smallest / scale)[: _MOST_WORK // len(sensors) ** 2].tolist()
    places, spans = min(max(_USUAL_WORK // len(sensors) ** 3, 1), _PLACES), list[float]()
    devices = _quiet_devices(setup, test, places)
    with Progress("Injecting faults") as progress:
        for nth, (device, readings) in enumerate(devices.items()):
            interval = test.interval[device] or 1.0
            block = int(baseline.pace.readings_at(np.array(interval))) if baseline else 1
            method, done = generation_for(model, settings).method, 0
            own = replace(readings, names=[readings.names[device]], device=np.zeros_like(readings.device))
            for start, end in _windows(setup, test, readings, block, (places + nth) // len(devices)):
                for piece in range(done, start, step := _PIECE_CELLS // len(sensors)):
                    method.judge(own.take(slice(piece, min(piece + step, start))))
                done, stretch = start, own.take(slice(start, end))
                _Place(len(spans), sensors, stretch, block, interval).run(method, channels, kinds)
                spans.append(len(stretch) * interval)
                progress.show(len(spans) / places)
    sensors.sort(key=lambda sensor: (-sensor.blindness, -sensor.smallest / sensor.sd))
    return Trials(sensors, len(spans), float(np.median(spans)) if spans else 0.0)


def _quiet_devices(setup: Setup, test: Backtest, most: int) -> dict[int, Readings]:
    """The first running readings of some of the devices that have most outside alarms."""
    quiet = test.readings - test.in_alarm
    ranked = np.flatnonzero(2 * quiet >= quiet.max())
    parts: dict[int, list[Readings]] = {device: [] for device in ranked[spread(len(ranked), most)].tolist()}
    room = dict.fromkeys(parts, _KEPT_CELLS // len(setup.model.channels) // len(parts))
    gate = gate_for(setup.model, setup.settings)
    for chunk in setup.recording.chunks():
        running = running_rows(gate, chunk)
        for device, own in parts.items():
            own.append(chunk.take(np.flatnonzero(running & (chunk.device == device))[: room[device]]))
            room[device] -= len(own[-1])
        if not any(room.values()):
            break
    return {device: readings for device, own in parts.items() if len(readings := Readings.concatenate(own))}


def _windows(setup: Setup, test: Backtest, readings: Readings, block: int, most: int) -> Iterator[tuple[int, int]]:
    """Rows of one device with no alarm or incident, since those would be catches for nothing. They may overlap."""
    quiet = ~during(setup.incidents, readings)
    quiet[: min(_LEAD_IN * block, len(quiet) // 4)] = False
    for alarm in test.alarms:
        if alarm.device == readings.device[0]:
            quiet &= (readings.time < alarm.start) | (readings.time > (np.inf if alarm.end is None else alarm.end))
    runs = np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2)
    # A window leaves some of the longest quiet run free, so that the places differ.
    window = min(_WINDOW * block, 2 * int(np.diff(runs).max(initial=0)) // 3)
    if window >= _SHORTEST:
        starts = np.concatenate([np.arange(first, end - window + 1) for first, end in runs.tolist()])
        # From the middle of each share, since a device that is new to the model is not yet at its keenest.
        for start in starts[spread(len(starts), most) + len(starts) // most // 2].tolist():
            yield start, start + window


@dataclass(frozen=True)
class _Fault:
    kind: Trial
    channel: int
    sign: float
    rows: int  # within which it must be caught


class _Place:
    """Every fault in every sensor, from one place in a device's readings."""

    def __init__(self, number: int, sensors: list[Sensor], stretch: Readings, block: int, interval: float) -> None:
        self._number, self._sensors, self._stretch, self._block = number, sensors, stretch, block
        self._interval, self._random = interval, np.random.default_rng(number)

    def run(self, method: Method, channels: list[int], kinds: Sequence[Trial]) -> None:
        """`method` has the device as its first. The others are used for the copies."""
        faults, stretch = dict(enumerate(self._faults(channels, kinds), 1)), self._stretch
        if not faults:
            return
        method.duplicate(0, np.array(list(faults)))
        names, start = [*stretch.names] * (len(faults) + 1), 0
        while faults := {copy: fault for copy, fault in faults.items() if start < fault.rows}:
            count = min(_PIECE * self._block, _PIECE_CELLS // len(faults) // len(self._sensors) + 1)
            rows = np.arange(start, min(start + count, len(stretch)))
            piece = replace(stretch.take(np.tile(rows, len(faults))), names=names)
            piece.device[:] = np.repeat(list(faults), len(rows))
            for fault, values in zip(faults.values(), np.split(piece.values, len(faults)), strict=True):
                values[:, fault.channel] = self._spoiled(fault, rows)
            for finding in method.judge(piece):
                copy, row = int(piece.device[finding.row]), int(rows[finding.row % len(rows)])
                named = [suspect.channel for suspect in finding.suspects if SEVERITY[finding.kind] != "advisory"]
                if copy in faults and faults[copy].channel in named and row < faults[copy].rows:
                    self._count_caught(faults.pop(copy), row)
            start += count

    def _faults(self, channels: list[int], kinds: Sequence[Trial]) -> Iterator[_Fault]:
        whole, quick = len(self._stretch), min(len(self._stretch), _QUICK * self._block)
        for channel, kind in product(channels, kinds):
            rows = whole if kind in ("drift", "smallest") else quick
            values = self._stretch.values[:rows, channel]
            values = values[~np.isnan(values)]
            # A sensor with no value cannot be spoiled, and one that stands still anyway cannot stick.
            if len(values) and (kind != "stuck" or np.ptp(values)):
                self._sensors[channel].tallies[kind].tried += 1
                yield _Fault(kind, channel, (-1) ** (self._number + channel), rows)

    def _spoiled(self, fault: _Fault, rows: Ints) -> Floats:
        column = self._stretch.values[:, fault.channel]
        match fault.kind:
            case "missing":
                return np.full(len(rows), np.nan)
            case "stuck":
                return np.full(len(rows), column[np.isnan(column).argmin()])
            case "noise":
                return column[rows] + self._size(fault, rows) * self._random.standard_normal(len(rows))
        return column[rows] + fault.sign * self._size(fault, rows)

    def _size(self, fault: _Fault, rows: Ints) -> Floats:
        sensor = self._sensors[fault.channel]
        if fault.kind == "drift":
            # It gathers pace, so that it is slow while it is small, and still ends beyond what any sensor should hide.
            least = min(sensor.smallest, sensor.sd) / 2
            return least * np.expm1((rows + 1) / fault.rows * math.log1p(sensor.drift_end / least))
        sizes = {"smallest": sensor.smallest, "step": STEP * sensor.sd, "noise": NOISE * sensor.sd}
        return np.full(len(rows), sizes.get(fault.kind, 0.0))

    def _count_caught(self, fault: _Fault, row: int) -> None:
        tally = self._sensors[fault.channel].tallies[fault.kind]
        tally.seconds.append((row + 1) * self._interval)
        tally.sizes.append(float(self._size(fault, np.array([row]))[0]))
