"""What each rule buys: a quick subset of the other parts, measured again with that rule switched off."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np

from bench.detection import groups, machines, pumps, recordings
from bench.detection.rules import WITHOUT
from bench.detection.trial import Scorer, as_readings, every, fit
from bench.markdown import row, table
from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.offline.pump import CHANNELS, pump_history
from gateway.offline.synthetic import NOISE_SD, SensorArray

_TRIALS, _MOST_ROWS = 4, 8000  # of each shape, and after training, in each recording


def ablation(settings: DetectionSettings, data: Path) -> None:
    """The counts are small, so a difference of one or two means little."""
    for rule, switch_off in ({"nothing": nullcontext} | WITHOUT).items():
        with switch_off():
            figures = _recorded(settings, data) | _simulated(settings)
        if rule == "nothing":
            table("ablation", "without", *figures)
        row(rule, *figures.values())


def _recorded(settings: DetectionSettings, data: Path) -> dict[str, str]:
    total = machines.total(machines.tally(settings, data, name, _TRIALS, _MOST_ROWS) for name in machines.TRAINING_ROWS)
    return {
        "machines: false alarms, time in alarm": f"{total.false_alarms}, {total.in_alarm:.1%}",
        "steps, ramps named": f"{total.steps:.0%}, {total.ramps:.0%}",
        "labelled events": f"{total.caught} of {total.events}",
        "SKAB: F1, false": ", ".join(recordings.skab(settings, data).values()),
    }


def _simulated(settings: DetectionSettings) -> dict[str, str]:
    false_alarms, courses = pumps.slow_faults(settings, seed=0, period=60, onset=20, days=30)
    days, _, raises, held = zip(*courses.values(), strict=True)
    alarms, shares = np.array([pumps.short_history(settings, seed, days=5) for seed in range(3)]).T
    return {
        "pump: false alarms": str(false_alarms),
        "days to bearing, wear, transmitter": ", ".join(f"{each:.1f}" for each in days),
        "their raises, time in alarm": f"{sum(raises)}, {np.mean(held):.0%}",
        "short histories: alarms, time in alarm": f"{alarms.sum():.0f}, {shares.mean():.1%}",
        "warm bearings, days": f"{groups.outcome(settings, 0, groups.FAULTS['both bearings +10 °C'], 2).days:.1f}",
        "sisters with an alarm: named, unnamed": groups.sisters(settings, days=2),
        "alarms after an upset": str(_after_an_upset(settings)),
        "array: doubled noise named": _noise_named(settings),
        "also said": ", ".join(_said(settings)),
    }


def _noise_named(settings: DetectionSettings) -> str:
    array, time = SensorArray(200), every(1, 1000)
    model, streams = fit(array.sample(1000), time), array.sample(16 * 350).reshape(16, 350, 16)
    streams[np.arange(16), 100:, np.arange(16)] += np.random.default_rng(0).normal(0, 3**0.5 * NOISE_SD, (16, 250))
    runs = Scorer(model, settings, time).score(streams)
    return f"{np.mean([run.caught(channel, 100, 250) is not None for channel, run in enumerate(runs)]):.0%}"


def _after_an_upset(settings: DetectionSettings) -> int:
    """Of the array, which is upset for a moment while its offsets settle."""
    array, time = SensorArray(200), every(60, 3000)
    engine, values = Runtime(fit(array.sample(2000), time), settings), array.sample(3000)
    values[130:170, :6] += [8, -8, 8, -8, 8, -8]
    engine.monitor.methods.relearn(0)
    changes = engine.process(as_readings(values[None], time)).changes
    return sum(each.row > 170 and each.event.state == "raised" for each in changes)


def _said(settings: DetectionSettings) -> list[str]:
    """What only advisories and sentences show, on a pump with a spike, a bias and a heat wave in turn."""
    (time, values), day = pump_history(0, 21), 1440
    values[14 * day + 600, CHANNELS.index("vibration")] += 2
    values[15 * day : 16 * day, CHANNELS.index("discharge_pressure")] += 0.1
    warmed = [CHANNELS.index(name) for name in ("inboard_bearing", "outboard_bearing", "winding", "ambient")]
    values[17 * day :, warmed] += np.minimum(np.arange(4 * day) / 10, 40)[:, None]
    engine = Runtime(fit(values[: 14 * day], time), settings)
    events = [each.event for each in engine.process(as_readings(values[None, 14 * day :], time[14 * day :])).changes]
    said = {event.kind for event in events if event.severity == "advisory"}
    return sorted(said | {"disagree" for event in events if "disagree," in event.message})
