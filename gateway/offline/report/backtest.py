"""What the gateway would have made of a recording: its alarms, and how well the model fits it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from gateway.detect.alarms import Event
from gateway.detect.running import Gate
from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.errors import UserError
from gateway.model import Model
from gateway.records import SECOND, Bools, Floats, Ints, Readings

_CHUNK_CELLS = 1 << 19
_LONGEST_STEP = 10  # usual intervals; a longer pause is time in which nothing was watched


@dataclass(slots=True)
class Episode:
    """An alarm or an advisory, by the rows of its raise and its clear."""

    event: Event
    device: int
    start: int
    end: int | None = None


@dataclass(frozen=True)
class Backtest:
    readings: Readings  # in order of time
    scores: Floats  # (n, the first two components)
    q: Floats  # (n,) over the model's limit
    t2: Floats  # (n,) likewise
    error: Floats  # (channels,) root mean square of the reconstruction from scores; NaN without values
    alarms: list[Episode]
    advisories: list[Episode]
    in_alarm: Bools  # (n,)
    running: Bools  # (n,); the other readings have no scores, Q or T² here
    devices: int
    interval: float  # a device's usual seconds between readings
    watched: float  # seconds of running, summed over the devices

    @property
    def alarmed_share(self) -> float:
        return float(self.in_alarm[self.running].mean())

    @property
    def over_limit(self) -> float:
        """The share of readings whose Q is over the limit, of those that have a Q."""
        return float((self.q > 1).sum() / max((self.q >= 0).sum(), 1))


def spread(count: int, most: int) -> Ints:
    """Up to `most` rows, evenly spread."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.int64)


def running_rows(gate: Gate, readings: Readings) -> Bools:
    running = gate.running(readings)
    return np.ones(len(readings), bool) if running is None else running


def backtest(
    model: Model,
    settings: DetectionSettings,
    readings: Readings,
    show: Callable[[float], None],
    units: Mapping[str, str] | None = None,
) -> Backtest:
    engine, pca, count = Runtime(model, settings, units), model.pca, len(readings)
    scores, q, t2 = np.empty((count, min(pca.k, 2))), np.empty(count), np.empty(count)
    running = np.empty(count, bool)
    squares, present = np.zeros((2, len(model.channels)))
    episodes: dict[str, Episode] = {}
    step = _CHUNK_CELLS // len(model.channels)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        outcome = engine.process(readings.take(rows))
        engine.monitor.tick(0.0, 0)
        projection, running[rows] = outcome.projection, outcome.running
        scores[rows], q[rows], t2[rows] = projection.scores[:, :2], projection.q, projection.t2
        squares += (projection.residual[running[rows]] ** 2).sum(axis=0)
        present += (~np.isnan(readings.values[rows]))[running[rows]].sum(axis=0)
        for change in outcome.changes:
            if change.event.state == "raised":
                episodes[change.event.id] = Episode(change.event, change.device, start + change.row)
            else:
                episodes[change.event.id].end = start + change.row
        show((start + step) / count)

    if not running.any():
        raise UserError(
            "By the running condition, every reading is from a stopped device. Check --running and --settle."
        )
    scores[~running] = q[~running] = t2[~running] = np.nan
    alarms = [each for each in episodes.values() if each.event.severity != "advisory"]
    by_device = np.argsort(readings.device, kind="stable")
    same_device = np.diff(readings.device[by_device]) == 0
    steps = np.diff(readings.time[by_device])[same_device] / SECOND
    interval = float(np.median(steps[steps > 0])) if steps.any() else 0.0
    return Backtest(
        readings,
        scores,
        q / pca.q_limit,
        t2 / pca.t2_limit,
        error=pca.scale * np.sqrt(squares / np.where(present, present, np.nan)),
        alarms=alarms,
        advisories=[each for each in episodes.values() if each.event.severity == "advisory"],
        in_alarm=_in_alarm(readings, alarms, by_device),
        running=running,
        devices=count - int(same_device.sum()),
        interval=interval,
        watched=float(np.minimum(steps, _LONGEST_STEP * interval)[running[by_device][1:][same_device]].sum()),
    )


def _in_alarm(readings: Readings, alarms: list[Episode], by_device: Ints) -> Bools:
    # With the rows taken device by device, an alarm covers one unbroken stretch.
    place = np.empty_like(by_device)
    place[by_device] = np.arange(len(place))
    device_end = np.bincount(readings.device).cumsum()
    edges = np.zeros(len(place) + 1, np.int64)
    for alarm in alarms:
        edges[place[alarm.start]] += 1
        edges[device_end[alarm.device] if alarm.end is None else place[alarm.end]] -= 1
    flags: Bools = edges.cumsum()[place] > 0
    return flags
