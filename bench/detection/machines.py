"""Recordings of real machines: false alarms, injected steps and ramps, and the data's own labelled events.

Any alarm away from a label counts as false, though some are real. Missing and stuck channels are facts of the
recordings, so they count as neither. An alarm that stands for 1,024 readings is accepted, as an operator would.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from bench.detection import recordings
from bench.detection.trial import NOBODY, Detector, Scorer, fit, stretches
from gateway.records import SECOND, Bools, Floats, Ints

TRAINING_ROWS = {
    "gas_turbine": 7411,
    "met_mast": 4000,
    "air_handler": 2880,
    "wind_R80711": 4000,
    "wind_R80721": 4000,
    "batadal": 8761,
    "waterworks": 12_000,
    "appliances": 2000,
    "ETTh1": 2000,
}
_EXCUSED = ("missing", "stuck")
_ACCEPTED, _STEP_WITHIN = 1024, 250  # readings
_LATE, _AFTERMATH = 10, 39  # readings after a labelled event in which an alarm still catches it; and is not false
_FEWEST_VALUES = 21  # distinct ones, of a channel that gets faults; the others are switches and settings


@dataclass(frozen=True)
class Injection:
    shape: str
    onset: int
    channel: int
    added: Floats  # to that channel, from the onset until the time allowed is up


class Tally(NamedTuple):
    false_alarms: int
    in_alarm: float
    steps: float
    ramps: float
    caught: int
    events: int

    def __str__(self) -> str:
        shares = f"{self.false_alarms}, {self.in_alarm:.1%}; {self.steps:.0%}, {self.ramps:.0%}"
        return f"{shares}; {self.caught} of {self.events}" if self.events else shares


def machines(detector: Detector, data: Path) -> dict[str, str]:
    tallies = {name: tally(detector, data, name) for name in TRAINING_ROWS}
    return {name: str(each) for name, each in tallies.items()} | {"**all**": f"**{total(tallies.values())}**"}


def total(tallies: Iterable[Tally]) -> Tally:
    """Counts are added, and each recording's shares weigh the same."""
    false_alarms, *shares, caught, events = np.array(list(tallies)).T
    return Tally(int(false_alarms.sum()), *np.mean(shares, axis=1), int(caught.sum()), int(events.sum()))


def tally(detector: Detector, data: Path, name: str, trials: int = 16, most_rows: int | None = None) -> Tally:
    """`trials` is of each shape. `most_rows` cuts what follows the training short."""
    (time, values, labels), split = _load(data, name), TRAINING_ROWS[name]
    if detector:
        seconds = _ACCEPTED * np.median(np.diff(time)) / SECOND
        detector = detector.model_copy(update={"accept_after": f"{seconds:.0f}s"})
    scorer = Scorer(fit(values[:split], time), detector, time[split:])
    rest, labels = values[split:][:most_rows], labels[split:][:most_rows]

    pieces, forks = [], []
    for fault in sorted(_injections(values[:split], len(rest), trials), key=lambda fault: fault.onset):
        pieces += scorer.score(rest[None, scorer.rows : fault.onset])
        faulty = rest[fault.onset :][: len(fault.added)].copy()
        faulty[:, fault.channel] += fault.added
        forks.append((fault, scorer.try_out(faulty).named(_EXCUSED)))
    pieces += scorer.score(rest[None, scorer.rows :])
    untouched = np.concatenate([piece.named(_EXCUSED) for piece in pieces])

    # An alarm that the recording would have had anyway earns nothing.
    named: dict[str, list[bool]] = {"step": [], "ramp": []}
    for fault, channels in forks:
        anyway = untouched[fault.onset :][: len(channels)] == fault.channel
        named[fault.shape].append(fault.channel in channels[~anyway])
    alarmed, events, healthy = untouched != NOBODY, stretches(labels), np.ones(len(rest), bool)
    for start, end in events:
        healthy[start : end + _AFTERMATH] = False
    return Tally(
        int(healthy[stretches(alarmed)[:, 0]].sum()),
        float(alarmed[healthy].mean()),
        float(np.mean(named["step"])),
        float(np.mean(named["ramp"])),
        sum(bool(alarmed[start : end + _LATE].any()) for start, end in events),
        len(events),
    )


def _injections(training: Floats, rows: int, trials: int) -> Iterator[Injection]:
    """Steps of half a standard deviation, and ramps that reach a whole one in as long as the training took."""
    random, sd = np.random.default_rng(5), np.nanstd(training, axis=0)
    channels = np.flatnonzero([len(np.unique(column)) >= _FEWEST_VALUES for column in training.T])
    shapes = {
        "step": np.full(_STEP_WITHIN, 0.5),
        "ramp": np.linspace(0, 1, min(len(training), rows // 2), endpoint=False),
    }
    for shape, course in shapes.items():
        for _ in range(trials):
            onset = int(random.integers(100, rows - len(course)))
            channel = int(random.choice(channels))
            yield Injection(shape, onset, channel, course * sd[channel] * random.choice([-1, 1]))


@cache
def _load(data: Path, name: str) -> tuple[Ints, Floats, Bools]:
    if name in recordings.TABLES:
        time, values = recordings.load(data, name)
        return time, values, np.zeros(len(time), bool)
    frame = pl.read_csv(data / f"machines/{name}.csv.gz", infer_schema=False)
    time = frame["time"].str.to_datetime(time_unit="us").cast(pl.Int64).to_numpy()
    numbers = frame.drop("time").cast(pl.Float64)
    labels = numbers["label"].to_numpy() > 0 if "label" in numbers else np.zeros(len(time), bool)
    return time, numbers.drop("label", strict=False).to_numpy(order="c", writable=True), labels
