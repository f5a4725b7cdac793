"""From training readings to a complete model."""

import hashlib
from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.calibration import learn_baseline
from gateway.detect.adaptive.outliers import spikes
from gateway.detect.adaptive.training import as_stream
from gateway.detect.running import STOPS_SHOW, Gate
from gateway.durations import span
from gateway.errors import UserError
from gateway.model import FittedOn, Model
from gateway.pca.fit import Components, Scale, enough_channels, fit, lacking
from gateway.pca.noise import NOISE, Noise
from gateway.records import Bools, Floats, Readings, rfc3339

MIN_ROWS = 20


@dataclass(frozen=True)
class Training:
    readings: Readings
    channels: list[str]
    source: str
    timed: bool  # False if the times only number the rows
    running: str | None = None
    settle: float | None = None
    period: float | None = None  # seconds between a device's readings, if `readings` are only some of them


@dataclass(frozen=True)
class Fitted:
    model: Model
    set_aside: dict[str, Bools]  # why, and which training rows
    notes: list[str]  # for the user, on what detection can do with this training


def values_hash(values: Floats) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()


def fit_model(
    training: Training,
    name: str,
    version: int,
    now: int,
    components: Components = None,
    variance: float | None = None,
    scale: Scale = "noise",
) -> Fitted:
    gate = Gate(training.running, training.settle, training.channels)
    running = gate.running(training.readings)
    readings = training.readings if running is None else training.readings.take(running)
    if len(readings) and (lack := lacking(readings.values)):
        names = ", ".join(training.channels[at] for at in lack[1])
        raise UserError(f"{training.source} has {lack[0]} for {names}. Leave that out of --channels.")
    sparse = ~enough_channels(readings.values)
    spiky = spikes(readings, ~sparse) if (~sparse).sum() > 2 * MIN_ROWS else np.zeros_like(sparse)
    kept = readings.take(~(sparse | spiky))
    if len(kept) < MIN_ROWS:
        raise UserError(
            f"{training.source} has {len(kept)} usable rows, and a model needs at least {MIN_ROWS}. "
            "Record more normal running; 1,000 rows or more work best."
        )
    pca = fit(kept.values, components, variance=variance, scale=scale)
    origin = FittedOn(
        source=training.source,
        sha256=values_hash(readings.values),
        rows=len(kept),
        rows_set_aside=len(training.readings) - len(kept),
        devices=len(np.unique(kept.device)),
        start=rfc3339(int(kept.time.min())) if training.timed else None,
        end=rfc3339(int(kept.time.max())) if training.timed else None,
        scale=scale,
        running=training.running,
        settle=training.settle,
        created=rfc3339(now),
    )
    noise = Noise.measure(kept, pca)
    del kept  # it may be a copy, and the stream is another
    baseline = learn_baseline(as_stream(readings, spiky, training.timed, training.period))
    stored = baseline.stored() | {STOPS_SHOW: gate.stops_show(training.readings.values, pca), NOISE: noise.stored()}
    model = Model.build(name, version, training.channels, pca, stored, origin)
    set_aside = {"more than half of the channels are missing": sparse, "a channel spikes": spiky}
    if running is not None:
        place = np.cumsum(running) - 1  # of each running row among them
        set_aside = {why: running & rows[place] for why, rows in set_aside.items()}
        set_aside["the device is stopped or settling"] = ~running
    return Fitted(model, set_aside, _notes(baseline))


def _notes(baseline: Baseline) -> list[str]:
    seconds = baseline.spreads.seconds
    if seconds >= 0.9 * tuning.MATURE or not baseline.spreads.wanders:
        return []
    return [
        f"These channels wander, and {span(seconds)} of running cannot show how far. Devices will learn more as they "
        "run, but catch slow faults less well than with a model of a week or more."
    ]
