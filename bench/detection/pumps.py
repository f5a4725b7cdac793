"""The simulated pump: false alarms through starts and stops, slow faults, and a very short history."""

from typing import NamedTuple

import numpy as np

from bench.detection.groups import sisters
from bench.detection.trial import Detector, Scorer, fit
from gateway.durations import DAY
from gateway.offline.pump import CHANNELS, SlowFaultKind, pump_history

FAULTS: tuple[SlowFaultKind, ...] = ("bearing", "wear", "transmitter")
_FITTED, _SHORT = 14, 2000  # days; readings


class Course(NamedTuple):
    """Of one slow fault."""

    days: float  # from its onset to the first raise
    channel: str
    raises: int
    held: float  # the share of the time in alarm from then on

    def __str__(self) -> str:
        return f"{self.days:.1f}, {self.channel}, {self.raises}, {self.held:.1%}" if self.raises else "missed"


def pumps(detector: Detector, seeds: range = range(3)) -> dict[str, str]:
    figures = {}
    for period in (60, 10):
        false_alarms, courses = zip(*(slow_faults(detector, seed, period) for seed in seeds), strict=True)
        figures[f"every {period} s: false alarms in 36 days"] = "; ".join(map(str, false_alarms))
        for fault in FAULTS:
            heading = f"every {period} s, {fault}: days, channel, raises, then time in alarm"
            figures[heading] = "; ".join(str(each[fault]) for each in courses)
    figures["of 30 sisters, those with an alarm in 5 days: named, unnamed"] = sisters(detector)
    months = (short_history(detector, seed) for seed in seeds)
    heading = f"fitted on {_SHORT:,} readings at 10 s: alarms, time in alarm in the next month"
    return figures | {heading: "; ".join(f"{alarms}, {share:.1%}" for alarms, share in months)}


def slow_faults(
    detector: Detector, seed: int, period: int, onset: int = 30, days: int = 50
) -> tuple[int, dict[SlowFaultKind, Course]]:
    """The alarms of the healthy pump from the end of training on, and what each fault comes to."""
    time, healthy = pump_history(seed, days, period)
    split, start = (round(day * DAY / period) for day in (_FITTED, onset))
    scorer, courses = Scorer(fit(healthy[:split], time), detector, time[split:]), {}
    (before,) = scorer.score(healthy[None, split:start])
    after = scorer.try_out(healthy[start:])
    anyway = after.in_alarm
    for fault in FAULTS:
        run = scorer.try_out(pump_history(seed, days, period, fault, onset)[1][start:])
        courses[fault] = Course(np.inf, "", 0, 0.0)
        if first := next((alarm for alarm in run.alarms if not anyway[alarm.start]), None):
            held = float(run.in_alarm[first.start :].mean())
            courses[fault] = Course(first.start * period / DAY, CHANNELS[first.channel], len(run.alarms), held)
    return len(before.alarms) + len(after.alarms), courses


def short_history(detector: Detector, seed: int, days: int = 30) -> tuple[int, float]:
    """The alarms of a healthy pump, and its share of the time in alarm."""
    time, values = pump_history(seed, days + _SHORT * 10 / DAY, 10)
    (run,) = Scorer(fit(values[:_SHORT], time), detector, time[_SHORT:]).score(values[None, _SHORT:])
    return len(run.alarms), float(run.in_alarm.mean())
