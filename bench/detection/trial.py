"""Fits and scores arrays with the functions behind `fit` and `score`."""

from dataclasses import dataclass, field, replace

import numpy as np

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.fitting import Training, fit_model
from gateway.model import Model
from gateway.offline.synthetic import device_names
from gateway.records import SECOND, SOLE_DEVICE, Bools, Floats, Ints, Readings, numbered_channels

PLAIN_Q = None  # in place of settings: every reading whose Q is over the model's limit is in alarm
Detector = DetectionSettings | None
NOBODY = -1


@dataclass
class Alarm:
    start: int
    end: int  # the row of its clear, or the number of rows
    kind: str
    channel: int  # named first


@dataclass
class Run:
    """One device's alarms in a piece of its stream, advisories aside."""

    rows: int
    alarms: list[Alarm] = field(default_factory=list)
    inherited: list[Alarm] = field(default_factory=list)  # those that were up when the piece began

    @property
    def in_alarm(self) -> Bools:
        return self.named() != NOBODY

    def named(self, excused: tuple[str, ...] = ()) -> Ints:
        """At each row, the channel of the newest alarm, unless that is of an excused kind."""
        channels = np.full(self.rows, NOBODY)
        for alarm in self.inherited + self.alarms:
            channels[alarm.start : alarm.end] = NOBODY if alarm.kind in excused else alarm.channel
        return channels

    def caught(self, channel: int, start: int, within: int) -> Alarm | None:
        """The first new alarm that names the channel first."""
        return next((a for a in self.alarms if a.channel == channel and start <= a.start < start + within), None)


def every(seconds: float, rows: int) -> Ints:
    """Times in µs."""
    return np.arange(rows) * round(seconds * SECOND)


def stretches(flags: Bools) -> Ints:
    """(stretches, 2) the first row of each unbroken stretch, and the row after its last."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def as_readings(streams: Floats, time: Ints) -> Readings:
    """(devices, rows, channels). Every device reports at each of the times."""
    devices, rows, width = streams.shape
    device = np.repeat(np.arange(devices), rows)
    return Readings(device_names(devices), device, np.tile(time, devices), streams.reshape(-1, width))


def fit(values: Floats, time: Ints, named: bool = True) -> Model:
    """`time` may go on beyond the values."""
    readings = as_readings(values[None], time[: len(values)])
    readings = readings if named else replace(readings, names=[SOLE_DEVICE])
    training = Training(readings, numbered_channels(values.shape[1]), "benchmark", timed=True)
    return fit_model(training, "benchmark", 1, 0).model


class Scorer:
    """Scores streams piece by piece, and can go back to a saved point. `time` is that of all their rows."""

    def __init__(self, model: Model, detector: Detector, time: Ints) -> None:
        self._model, self._plain, self._time = model, detector is PLAIN_Q, time
        self._engine = Runtime(model, detector or DetectionSettings())
        self._active: dict[str, tuple[int, Alarm]] = {}  # by id, with the device
        self.rows = 0  # scored so far

    def score(self, streams: Floats) -> list[Run]:
        devices, rows, _ = streams.shape
        time, self.rows = self._time[self.rows : self.rows + rows], self.rows + rows
        if self._plain:
            return [self._plain_q(values) for values in streams]
        runs = [Run(rows) for _ in range(devices)]
        self._active = {key: (device, replace(up, start=0, end=rows)) for key, (device, up) in self._active.items()}
        for device, alarm in self._active.values():
            runs[device].inherited.append(alarm)
        for change in self._engine.process(as_readings(streams, time)).changes if rows else ():
            event = change.event
            if event.state == "raised" and event.severity != "advisory":
                alarm = Alarm(change.row % rows, rows, event.kind, self._model.channels.index(event.channels[0].name))
                self._active[event.id] = change.device, alarm
                runs[change.device].alarms.append(alarm)
            elif event.id in self._active:
                self._active.pop(event.id)[1].end = change.row % rows
        return runs

    def try_out(self, values: Floats) -> Run:
        """Scores the only device's next readings, then forgets them."""
        saved = {key: array.copy() for key, array in self._engine.monitor.dump().items()}
        rows, active = self.rows, self._active
        (run,) = self.score(values[None])
        self._engine.monitor.load(saved, device_names(min(rows, 1)))
        self.rows, self._active = rows, active
        return run

    def _plain_q(self, values: Floats) -> Run:
        if not len(values):
            return Run(0)
        pca = self._model.pca
        projection = pca.project(values)
        blamed = np.argmax(np.nan_to_num(projection.residual**2 / np.maximum(pca.visible, 1e-12)), axis=1)
        spans = stretches(projection.q > pca.q_limit).tolist()
        return Run(len(values), [Alarm(start, end, "residual", int(blamed[start])) for start, end in spans])
