"""The public recordings, each by its usual protocol. docs/detection.md says where to get them."""

from pathlib import Path

import numpy as np
import polars as pl

from bench.detection.trial import Detector, Scorer, fit
from gateway.records import Floats

_TRAINING, _WITHIN = 2000, 250
ROOMS = [f"{quantity}{node}" for node in (1, 2, 3, 4, 5, 7, 8, 9) for quantity in ("T", "RH_")]
LOADS = ["HUFL", "HULL", "MUFL", "MULL", "LUFL", "LULL", "OT"]


def table(path: Path, channels: list[str], separator: str = ",") -> Floats:
    text = pl.read_csv(path, columns=channels, separator=separator, infer_schema=False).select(channels)
    return text.select(pl.all().str.strip_chars().cast(pl.Float64)).to_numpy(order="c")


def tennessee_eastman(detector: Detector, data: Path) -> dict[str, str]:
    model = fit(np.ascontiguousarray(np.loadtxt(data / "tep/d00.dat").T))
    streams = np.array([np.loadtxt(data / f"tep/d{fault:02}_te.dat") for fault in range(22)])
    healthy, *faulty = Scorer(model, detector).score(streams)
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
        (run,) = Scorer(fit(rows[:400, :-1]), detector).score(rows[None, 400:, :-1])
        flags.append(run.in_alarm)
        labels.append(rows[400:, -1] > 0)
    flagged, faulty = np.concatenate(flags), np.concatenate(labels)
    f1 = 2 * (flagged & faulty).sum() / (flagged.sum() + faulty.sum())
    return {"F1": f"{f1:.3f}", "false": f"{flagged[~faulty].mean():.1%}"}


def injected(detector: Detector, values: Floats, trials: int = 400, seed: int = 0) -> dict[str, str]:
    """Every alarm on the recording as it is counts as false. Faults are sized in training standard deviations."""
    model, sd, rest = fit(values[:_TRAINING]), np.nanstd(values[:_TRAINING], axis=0), values[_TRAINING:]
    (run,) = Scorer(model, detector).score(rest[None])
    figures = {"alarms, time in alarm": f"{len(run.alarms)}, {run.in_alarm.mean():.1%}"}

    random, scorer, done = np.random.default_rng(seed), Scorer(model, detector), 0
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


def held_out(detector: Detector, house: Path, transformer: Path) -> dict[str, str]:
    """Other channels, starts and rates of the same recordings, on which nothing was tuned."""
    rooms, loads = table(house, ROOMS), table(transformer, LOADS)
    cases = {
        "appliances from row 3,000, nodes 1-4": rooms[3000:, :8],
        "appliances from row 7,000, nodes 5-9": rooms[7000:, 8:],
        "appliances from row 10,500": rooms[10_500:],
        "appliances, every third row": rooms[::3],
        "ETTh1 from row 4,000": loads[4000:],
        "ETTh1 from row 9,800": loads[9800:],
    }
    figures = {}
    for name, values in cases.items():
        found = injected(detector, np.ascontiguousarray(values), trials=100)
        figures[f"{name}: alarms, time in alarm, 2 sd named"] = ", ".join(list(found.values())[:2])
    return figures
