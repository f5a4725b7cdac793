"""The public recordings, each by its usual protocol. docs/detection.md says where to get them."""

from pathlib import Path

import numpy as np
import polars as pl

from bench.detection.trial import Detector, Scorer, every, fit
from gateway.durations import HOUR, MINUTE
from gateway.records import Floats, Ints

_TRAINING, _WITHIN = 2000, 250
_ROOMS = [f"{quantity}{node}" for node in (1, 2, 3, 4, 5, 7, 8, 9) for quantity in ("T", "RH_")]
# The file, its channels, and the seconds between its rows.
TABLES = {
    "appliances": ("appliances/energydata_complete.csv", _ROOMS, 10 * MINUTE),
    "ETTh1": ("ett/ETTh1.csv", ["HUFL", "HULL", "MUFL", "MULL", "LUFL", "LULL", "OT"], HOUR),
}


def load(data: Path, name: str) -> tuple[Ints, Floats]:
    path, channels, period = TABLES[name]
    values = table(data / path, channels)
    return every(period, len(values)), values


def table(path: Path, channels: list[str], separator: str = ",") -> Floats:
    text = pl.read_csv(path, columns=channels, separator=separator, infer_schema=False).select(channels)
    return text.select(pl.all().str.strip_chars().cast(pl.Float64)).to_numpy(order="c")


def tennessee_eastman(detector: Detector, data: Path) -> dict[str, str]:
    time = every(3 * MINUTE, 960)
    model = fit(np.ascontiguousarray(np.loadtxt(data / "tep/d00.dat").T), time)
    streams = np.array([np.loadtxt(data / f"tep/d{fault:02}_te.dat") for fault in range(22)])
    healthy, *faulty = Scorer(model, detector, time).score(streams)
    return {
        "detected": f"{np.mean([run.in_alarm[160:].mean() for run in faulty]):.1%}",
        "false": f"{healthy.in_alarm.mean():.1%}",
        "false before the faults begin": f"{np.mean([run.in_alarm[:160].mean() for run in faulty]):.1%}",
        "median raises a fault": f"{np.median([len(run.alarms) for run in faulty]):.0f}",
    }


def skab(detector: Detector, data: Path) -> dict[str, str]:
    flags, labels = [], []
    for path in sorted(data.glob("skab/*/*.csv")):
        channels = pl.read_csv(path, separator=";", n_rows=0).columns[1:-1]
        rows = table(path, channels, ";")
        time = every(1, len(rows))
        (run,) = Scorer(fit(rows[:400, :-1], time), detector, time[400:]).score(rows[None, 400:, :-1])
        flags.append(run.in_alarm)
        labels.append(rows[400:, -1] > 0)
    flagged, faulty = np.concatenate(flags), np.concatenate(labels)
    f1 = 2 * (flagged & faulty).sum() / (flagged.sum() + faulty.sum())
    return {"F1": f"{f1:.3f}", "false": f"{flagged[~faulty].mean():.1%}"}


def injected(detector: Detector, time: Ints, values: Floats, trials: int = 400, seed: int = 0) -> dict[str, str]:
    """Every alarm on the recording as it is counts as false. Faults are sized in training standard deviations."""
    model, sd, rest = fit(values[:_TRAINING], time), np.nanstd(values[:_TRAINING], axis=0), values[_TRAINING:]
    (run,) = Scorer(model, detector, time[_TRAINING:]).score(rest[None])
    figures = {"alarms, time in alarm": f"{len(run.alarms)}, {run.in_alarm.mean():.1%}"}

    random, scorer, done = np.random.default_rng(seed), Scorer(model, detector, time[_TRAINING:]), 0
    caught: dict[str, list[bool]] = {}
    held = []
    for start in np.sort(random.choice(np.arange(1, len(rest) - _WITHIN), trials, replace=False)):
        scorer.score(rest[None, done:start])
        done, channel, sign = start, random.integers(len(sd)), random.choice([-1, 1])
        healthy = rest[start : start + _WITHIN, channel]
        for name, column in {
            "bias of 2 sd": healthy + 2 * sign * sd[channel],
            "bias of 1 sd": healthy + sign * sd[channel],
            "stuck": np.full(_WITHIN, healthy[0]),
            "noise of 0.5 sd": healthy + random.normal(0, 0.5 * sd[channel], _WITHIN),
        }.items():
            faulty = rest[start : start + _WITHIN].copy()
            faulty[:, channel] = column
            trial = scorer.try_out(faulty)
            alarm = trial.caught(channel, 0, _WITHIN)
            caught.setdefault(name, []).append(alarm is not None)
            if alarm and name == "bias of 2 sd":
                held.append(trial.in_alarm[alarm.start :].mean())
    figures |= {f"{name} named": f"{np.mean(each):.1%}" for name, each in caught.items()}
    return figures | {"bias of 2 sd: time in alarm once caught": f"{np.mean(held or [0]):.1%}"}
