"""Faults that move several of the pump's channels at once, and pumps that differ from the one that was fitted."""

from typing import NamedTuple

import numpy as np

from bench.detection.trial import Detector, Scorer, fit
from gateway.model import Model
from gateway.offline.pump import CHANNELS, Pumps, pump_history

_DAY, _FITTED, _ONSET = 1440, 14, 17  # readings, one a minute; days
_WARMING = ("inboard_bearing", "outboard_bearing", "winding")
FAULTS = {
    "a bearing +10 °C, vibration +1 mm/s": {"inboard_bearing": 10, "vibration": 1},
    "both bearings +10 °C": {"inboard_bearing": 10, "outboard_bearing": 10},
    "both bearings and vibration": {"inboard_bearing": 10, "outboard_bearing": 10, "vibration": 1},
    "lost cooling: bearings +10 °C, winding +15 °C": {"inboard_bearing": 10, "outboard_bearing": 10, "winding": 15},
    "cavitation: flow -8 m³/h, discharge -0.3 bar, vibration": {"flow": -8, "discharge_pressure": -0.3, "vibration": 1},
}


class Outcome(NamedTuple):
    days: float  # from the onset to the first raise
    lasts: bool  # from then on, for 95% of the time
    right: bool  # whether some alarm names a faulty channel first


def several_channels(detector: Detector, seeds: range = range(3)) -> dict[str, str]:
    figures = {}
    for name, added in FAULTS.items():
        for growing in (0, 2, 10):
            days, lasts, right = np.array([outcome(detector, seed, added, growing) for seed in seeds]).T
            pace = f"over {growing} days" if growing else "at once"
            figures[f"{name}, {pace}"] = f"{lasts.sum():.0f}, {right.sum():.0f}; {days.max():.1f}"
    return figures


def outcome(detector: Detector, seed: int, added: dict[str, float], growing: int) -> Outcome:
    """Heat comes and goes with the load, as in the pump's own bearing; the other changes are there while it runs."""
    days, onset = _ONSET + growing + 2, _ONSET * _DAY
    time, healthy = pump_history(seed, days)
    warm = (pump_history(seed, days, 60, "bearing", _FITTED)[1] - healthy)[onset:, CHANNELS.index("inboard_bearing")]
    age = np.arange(len(warm)) / _DAY
    share, values = np.minimum(age / max(growing, 1 / _DAY), 1), healthy[onset:].copy()
    for channel, size in added.items():
        course = warm / (age + _ONSET - _FITTED) if channel in _WARMING else values[:, 0] > 0
        values[:, CHANNELS.index(channel)] += size * share * course
    scorer = Scorer(_model(seed), detector, time[_FITTED * _DAY :])
    scorer.score(healthy[None, _FITTED * _DAY : onset])
    (run,) = scorer.score(values[None])
    if not run.alarms:
        return Outcome(np.inf, False, False)
    first = run.alarms[0].start
    right = any(CHANNELS[alarm.channel] in added for alarm in run.alarms)
    return Outcome(first / _DAY, bool(run.in_alarm[first:].mean() >= 0.95), right)


def sisters(detector: Detector, pumps: int = 30, days: int = 5) -> str:
    """How many healthy pumps have an alarm on a model of one other: if its history names it, and if not."""
    time, history = pump_history(0, _FITTED)
    values = Pumps(pumps, 60, seed=1).sample(pumps * days * _DAY).reshape(days * _DAY, pumps, -1).swapaxes(0, 1)
    streams = np.concatenate([values[:1], values])  # the first has the name of the pump that was fitted
    runs = (Scorer(fit(history, time, named), detector, time).score(streams)[1:] for named in (True, False))
    return ", ".join(str(sum(bool(run.alarms) for run in each)) for each in runs)


def _model(seed: int) -> Model:
    time, values = pump_history(seed, _FITTED)
    return fit(values, time)
