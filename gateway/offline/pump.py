"""A simulated variable-speed pump that starts and stops, and the slow faults that it can develop.

A 30 kW centrifugal pump lifts water from a tank through a strainer, a check valve and a pipe. Its flow is where the
pump's curve, scaled by the affinity laws, meets the system's curve. Bearings and windings follow their load and the
weather through first-order lags. Sensors add noise, and round to their resolution.

Weather, demand and the duty cycle are functions of time, so one seed gives the same history at any sampling period.
Speed and flow are shares of their rated values until the sensors scale them; heads are in metres of water.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, tau
from typing import Literal, NamedTuple

import numpy as np

from gateway.durations import DAY, HOUR, MINUTE
from gateway.records import SECOND, Floats, Ints


class PumpSensor(NamedTuple):
    unit: str
    noise: float  # standard deviation
    decimals: int
    zero_at_rest: bool = False  # the drive and the flow meter report exactly 0 below their cut-off


SENSORS = {
    "speed": PumpSensor("rpm", 1.2, 0, zero_at_rest=True),
    "flow": PumpSensor("m³/h", 0.5, 1, zero_at_rest=True),
    "suction_pressure": PumpSensor("bar", 0.003, 3),
    "discharge_pressure": PumpSensor("bar", 0.009, 2),
    "current": PumpSensor("A", 0.18, 1, zero_at_rest=True),
    "power": PumpSensor("kW", 0.08, 2, zero_at_rest=True),
    "inboard_bearing": PumpSensor("°C", 0.11, 1),
    "outboard_bearing": PumpSensor("°C", 0.11, 1),
    "winding": PumpSensor("°C", 0.15, 1),
    "ambient": PumpSensor("°C", 0.07, 1),
    "vibration": PumpSensor("mm/s", 0.04, 2),
}
CHANNELS = list(SENSORS)
UNITS = {channel: sensor.unit for channel, sensor in SENSORS.items()}

SlowFaultKind = Literal["bearing", "wear", "transmitter", "strainer"]
DAILY_GROWTH: dict[SlowFaultKind, float] = {
    "bearing": 1.0,  # °C at the inboard bearing, at full speed
    "wear": 0.5,  # per cent of the impeller's head
    "transmitter": 0.025,  # bar at the discharge
    "strainer": 20.0,  # per cent of the clean strainer's loss
}
FIRST_TIME = 1_767_225_600 * SECOND  # 2026-01-01; simulated histories begin here, so that a seed fixes the file

_RATED_RPM, _RATED_FLOW, _RATED_KW = 2950, 120, 27
_SHUTOFF_HEAD, _CURVE_DROP = 68.0, 13.0  # the pump's head at no flow, and how much less it gives at rated flow
_LIFT, _PIPE_LOSS, _STRAINER_LOSS = 19.0, 34.0, 1.4  # the system's static head, and its losses at rated flow
_TANK_LEVEL = 6.0
_BAR_PER_METRE = 0.0981
_RAMP_UP, _COAST_DOWN = 25.0, 12.0  # seconds
_CUT_OFF = 0.02  # of rated speed


@dataclass(frozen=True)
class SlowFault:
    """A fault that grows at a steady rate, also while the pump stands, until it is mended."""

    kind: SlowFaultKind
    start: float = 0.0  # seconds after the first reading
    length: float = inf  # seconds until it is mended
    growth: float | None = None  # a day, in the units of DAILY_GROWTH
    device: int = 0

    def size(self, time: Floats) -> Floats:
        age = time - self.start
        growth = DAILY_GROWTH[self.kind] if self.growth is None else self.growth
        return np.where((age > 0) & (age < self.length), growth * age / DAY, 0.0)


class Pumps:
    """Pumps of one type on one site. They share the weather; each has its own duty, pipework and sensor offsets."""

    def __init__(self, devices: int, period: float, seed: int | None, faults: Sequence[SlowFault] = ()) -> None:
        random = np.random.default_rng(seed)
        (self._noise,) = random.spawn(1)
        self._devices, self._period, self._faults = devices, period, faults
        self._steps = 0
        self._spare: Floats = np.empty((0, len(CHANNELS)))  # the rest of a step that `sample` ended within

        self._weather = _Wander(random, 1, 8 * HOUR, 12 * DAY)
        self._demand = _Wander(random, devices, 10 * MINUTE, 9 * HOUR)
        self._level = _Wander(random, devices, HOUR, 30 * HOUR)
        self._valve = _Wander(random, devices, 20 * MINUTE, 14 * HOUR)
        self._schedule = _Wander(random, devices, 20 * HOUR, 3 * DAY)
        self._run_length = _Wander(random, devices, 20 * HOUR, 3 * DAY)
        self._cycle = random.uniform(6.5, 8.5, devices) * HOUR  # from one start to the next, on average
        self._impeller = random.normal(1, 0.005, devices)
        self._pipe = random.normal(1, 0.03, devices)
        self._friction = random.normal(1, 0.02, (2, devices))
        self._offsets = random.normal(0, 2, (devices, len(CHANNELS)))  # in units of each sensor's noise

        self._inboard, self._outboard, self._winding = (_Lag(minutes * MINUTE, period) for minutes in (18, 28, 55))

    def sample(self, rows: int) -> Floats:
        """The next readings (rows, channels). The devices take turns."""
        if (wanted := rows - len(self._spare)) > 0:
            steps = -(-wanted // self._devices)
            time = np.arange(self._steps, self._steps + steps, dtype=np.float64)[:, None] * self._period
            self._steps += steps
            self._spare = np.concatenate([self._spare, self._measure(self._operate(time))])
        values, self._spare = self._spare[:rows], self._spare[rows:]
        return values

    def _operate(self, time: Floats) -> dict[str, Floats]:
        """Each channel's true value (steps, devices), for `time` (steps, 1) in seconds."""
        speed, ambient = self._speed(time), self._ambient(time)
        level = _TANK_LEVEL + 0.7 * self._level(time)

        wear = np.minimum(self._fault("wear", time) / 100, 1)
        shutoff = _SHUTOFF_HEAD * self._impeller * (1 - wear) * speed**2
        strainer = _STRAINER_LOSS * np.maximum(1 + self._fault("strainer", time) / 100, 0)
        pipe = _PIPE_LOSS * self._pipe * np.exp(0.12 * self._valve(time))
        # The check valve stays shut until the pump overcomes the lift.
        surplus = np.maximum(shutoff - (_LIFT + _TANK_LEVEL - level), 0)
        flow = np.sqrt(surplus / (_CURVE_DROP + pipe + strainer))
        suction = level - strainer * flow**2
        discharge = suction + shutoff - _CURVE_DROP * flow**2

        torque = 0.42 * speed**2 + 0.66 * speed * flow - 0.08 * flow**2
        current = np.hypot(46 * torque, 15) * (speed > _CUT_OFF)  # 15 A magnetise the motor
        # Away from the best efficiency point, where flow is in proportion to speed, the impeller is loaded unevenly.
        off_design = speed - flow
        inboard_rise = 24 * self._friction[0] + self._fault("bearing", time)
        outboard_rise = 17 * self._friction[1]
        return {
            "speed": _RATED_RPM * speed,
            "flow": _RATED_FLOW * flow,
            "suction_pressure": _BAR_PER_METRE * suction,
            "discharge_pressure": _BAR_PER_METRE * discharge + self._fault("transmitter", time),
            "current": current,
            "power": _RATED_KW * torque * speed + 0.0006 * current**2,
            "inboard_bearing": self._inboard(ambient + inboard_rise * speed**1.3 + 5 * torque),
            "outboard_bearing": self._outboard(ambient + outboard_rise * speed**1.3 + 0.06 * (discharge - suction)),
            # The motor's fan is on its shaft, so it cools less at low speed.
            "winding": self._winding(ambient + 0.024 * current**2 / (0.6 + 0.4 * speed)),
            "ambient": ambient + np.zeros_like(speed),
            "vibration": 0.25 + 1.7 * speed**2 + 5 * off_design**2,
        }

    def _speed(self, time: Floats) -> Floats:
        """Runs of about five hours with stops of about two between them; faster by day than by night."""
        into_cycle = (time / self._cycle + 0.1 * self._schedule(time) + 0.35) % 1 * self._cycle
        run = np.clip(0.72 + 0.07 * self._run_length(time), 0.5, 0.9) * self._cycle
        ramp = np.clip(np.minimum(into_cycle / _RAMP_UP, (run - into_cycle) / _COAST_DOWN), 0, 1)
        daytime = np.tanh(4 * np.sin(tau * (time / DAY - 0.27)))
        speed: Floats = ramp * np.clip(0.84 + 0.07 * daytime + 0.04 * self._demand(time), 0.68, 1)
        return speed

    def _ambient(self, time: Floats) -> Floats:
        """The season, which is early spring at first, the time of day and the weather."""
        season = 17 - 8 * np.cos(tau * (time / DAY + 50) / 365)
        ambient: Floats = season + 3 * np.sin(tau * (time / DAY - 0.38)) + 2 * self._weather(time)
        return ambient

    def _fault(self, kind: SlowFaultKind, time: Floats) -> Floats:
        size = np.zeros((len(time), self._devices))
        for fault in self._faults:
            if fault.kind == kind:
                size[:, fault.device] += fault.size(time[:, 0])
        return size

    def _measure(self, true: dict[str, Floats]) -> Floats:
        """What the sensors report (steps * devices, channels)."""
        values = self._noise.standard_normal((*true["speed"].shape, len(CHANNELS))) + self._offsets
        at_rest = true["speed"] <= _CUT_OFF * _RATED_RPM
        for column, (channel, sensor) in enumerate(SENSORS.items()):
            measured = np.round(true[channel] + sensor.noise * values[..., column], sensor.decimals) + 0.0  # no -0
            values[..., column] = np.where(at_rest & sensor.zero_at_rest, 0, measured)
        return values.reshape(-1, len(CHANNELS))


def pump_history(
    seed: int, days: float, period: float = MINUTE, fault: SlowFaultKind | None = None, onset: float = 0.0
) -> tuple[Ints, Floats]:
    """One pump's times (n,) in µs and values (n, CHANNELS), a reading every `period` seconds.

    The fault begins on day `onset`. Until then the values equal those of the healthy pump with that seed.
    """
    rows = round(days * DAY / period)
    pump = Pumps(1, period, seed, [SlowFault(fault, onset * DAY)] if fault else [])
    return FIRST_TIME + np.round(np.arange(rows) * period * SECOND).astype(np.int64), pump.sample(rows)


class _Wander:
    """Smooth random signals with unit variance: sums of sine waves whose periods span a range."""

    _WAVES = 12

    def __init__(self, random: np.random.Generator, signals: int, shortest: float, longest: float) -> None:
        periods = np.geomspace(shortest, longest, self._WAVES)
        # Slow waves are the larger, as in a random walk.
        self._amplitudes = np.sqrt(2 * periods / periods.sum())
        self._frequencies = tau / (periods[:, None] * random.uniform(0.85, 1.15, (self._WAVES, signals)))
        self._phases = random.uniform(0, tau, (self._WAVES, signals))

    def __call__(self, time: Floats) -> Floats:
        """The signals (steps, signals) at `time` (steps, 1)."""
        total = np.zeros((len(time), self._phases.shape[1]))
        for amplitude, frequency, phase in zip(self._amplitudes, self._frequencies, self._phases, strict=True):
            total += amplitude * np.sin(frequency * time + phase)
        return total


class _Lag:
    """A first-order lag that carries on from one call to the next. It starts settled at its first target."""

    def __init__(self, time_constant: float, period: float) -> None:
        self._kept = float(np.exp(-period / time_constant))  # the share of its value that outlasts a step
        self._value: Floats | None = None

    def __call__(self, target: Floats) -> Floats:
        """y[i] = kept * y[i - 1] + (1 - kept) * target[i], along the first axis."""
        lagged = (1 - self._kept) * target
        lagged[0] += self._kept * (target[0] if self._value is None else self._value)
        # A prefix scan: each pass doubles the number of earlier steps that a row includes.
        reach = 1
        while reach < len(lagged):
            lagged[reach:] += self._kept**reach * lagged[:-reach]
            reach *= 2
        self._value = lagged[-1].copy()
        return lagged
