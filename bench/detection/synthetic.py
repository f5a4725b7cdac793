"""Faults in the synthetic array, and its false alarms."""

import numpy as np

from bench.detection.trial import Detector, Scorer, every, fit
from gateway.offline.synthetic import NOISE_SD, FaultKind, SensorArray, SensorFault

_START, _ROWS, _WIDTH = 100, 1100, 16
# The fault's kind and size, the kind of alarm that it should raise, and the readings allowed for that.
_FAULTS: dict[str, tuple[FaultKind, float | None, str, int]] = {
    "bias 0.5": ("bias", 0.5, "bias", 250),
    "drift 0.002": ("drift", 0.002, "bias", 500),
    "stuck": ("stuck", None, "stuck", 250),
    "doubled noise": ("noise", 3**0.5 * NOISE_SD, "noise", 250),
    "two channels, bias 0.5": ("bias", 0.5, "bias", 250),
}


def faults(detector: Detector, seeds: range) -> dict[str, str]:
    """Every channel of every seed's array, each as a device of its own."""
    outcomes: dict[str, list[list[float]]] = {name: [] for name in _FAULTS}
    step, device, time = np.arange(_ROWS), np.zeros(_ROWS, np.int64), every(1, _ROWS)
    for seed in seeds:
        array, random = SensorArray(seed), np.random.default_rng([seed, 1])
        model = fit(array.sample(1000), time)
        for name, (kind, size, expected, within) in _FAULTS.items():
            streams = array.sample(_WIDTH * _ROWS).reshape(_WIDTH, _ROWS, _WIDTH)
            count = 2 if name.startswith("two") else 1
            faulty = [[first, (first + random.integers(1, _WIDTH)) % _WIDTH][:count] for first in range(_WIDTH)]
            for values, channels in zip(streams, faulty, strict=True):
                for channel in channels:
                    SensorFault(kind, channel, size, _START).apply(values, device, step, random)
            for run, channels in zip(Scorer(model, detector, time).score(streams), faulty, strict=True):
                alarms = [run.caught(channel, _START, within) for channel in channels]
                found = [alarm for alarm in alarms if alarm]
                if len(found) < count:
                    outcomes[name].append([0, 0, np.nan, np.nan])
                    continue
                raised = max(alarm.start for alarm in found)
                raises = count + (kind == "drift")  # a growing fault is raised again
                clean = len(run.alarms) <= raises and all(
                    alarm.kind == expected and alarm.channel in channels for alarm in run.alarms
                )
                outcomes[name].append([1, clean, raised - _START + 1, run.in_alarm[raised:].mean()])
    figures = {}
    for name, rows in outcomes.items():
        caught, clean, delay, held = np.array(rows).T
        figures[f"{name}: caught and named"] = f"{caught.mean():.1%}"
        figures[f"{name}: of the right kind, with no other alarm"] = f"{clean.mean():.1%}"
        figures[f"{name}: median delay, then time in alarm"] = f"{np.nanmedian(delay):.0f}, {np.nanmean(held):.1%}"
    return figures


def false_alarms(detector: Detector, seeds: range, rows: int = 500_000) -> dict[str, str]:
    """Ten devices a seed, so that the first readings of a device count for as much as they do in a fleet."""
    alarms, time = 0, every(1, rows)
    for seed in seeds:
        array = SensorArray(seed)
        scorer = Scorer(fit(array.sample(1000), time), detector, time)
        for _ in range(rows // 50_000):
            alarms += sum(len(run.alarms) for run in scorer.score(array.sample(50_000).reshape(10, -1, _WIDTH)))
    total = rows * len(seeds)
    return {f"healthy: false alarms a million, in {total:,} readings": f"{alarms / total * 1e6:,.2f}"}
