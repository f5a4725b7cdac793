"""Fits and scores arrays with the functions behind `fit` and `score`."""

from dataclasses import dataclass

import numpy as np

from gateway.detect.alarms import Event
from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.fitting import Training, fit_model
from gateway.model import Model
from gateway.offline.synthetic import device_names
from gateway.records import SECOND, Bools, Floats, Readings, numbered_channels

PLAIN_Q = None  # in place of settings: every reading whose Q is over the model's limit is in alarm
Detector = DetectionSettings | None


@dataclass
class Alarm:
    start: int
    end: int  # the row of its clear, or the number of rows
    kind: str
    channel: int  # named first


@dataclass
class Run:
    """One device's alarms, advisories aside."""

    rows: int
    alarms: list[Alarm]

    @property
    def in_alarm(self) -> Bools:
        flags = np.zeros(self.rows, bool)
        for alarm in self.alarms:
            flags[alarm.start : alarm.end] = True
        return flags

    def caught(self, channel: int, start: int, within: int) -> Alarm | None:
        """The first new alarm that names the channel first."""
        return next((a for a in self.alarms if a.channel == channel and start <= a.start < start + within), None)


def as_readings(streams: Floats, start: int = 0) -> Readings:
    """(devices, rows, channels), a reading a second from each device."""
    devices, rows, width = streams.shape
    time = np.tile(start + np.arange(rows), devices) * SECOND
    return Readings(device_names(devices), np.repeat(np.arange(devices), rows), time, streams.reshape(-1, width))


def fit(values: Floats) -> Model:
    training = Training(as_readings(values[None]), numbered_channels(values.shape[1]), "benchmark", timed=False)
    return fit_model(training, "benchmark", 1, 0).model


class Scorer:
    """Scores streams piece by piece, and can go back to a saved point."""

    def __init__(self, model: Model, detector: Detector) -> None:
        self._model, self._plain = model, detector is PLAIN_Q
        self._engine = Runtime(model, detector or DetectionSettings())
        self._rows = 0

    def score(self, streams: Floats) -> list[Run]:
        devices, rows, _ = streams.shape
        if self._plain:
            return [self._plain_q(values) for values in streams]
        runs = [Run(rows, []) for _ in range(devices)]
        active: dict[str, Alarm] = {}
        for change in self._engine.process(as_readings(streams, self._rows)).changes:
            event: Event = change.event
            if event.state == "raised" and event.severity != "advisory":
                channel = self._model.channels.index(event.channels[0].name)
                active[event.id] = Alarm(change.row % rows, rows, event.kind, channel)
                runs[change.device].alarms.append(active[event.id])
            elif event.id in active:
                active.pop(event.id).end = change.row % rows
        self._rows += rows
        return runs

    def try_out(self, values: Floats) -> Run:
        """Scores the only device's next readings, then forgets them."""
        saved, rows = {key: array.copy() for key, array in self._engine.monitor.dump().items()}, self._rows
        (run,) = self.score(values[None])
        self._engine.monitor.load(saved, device_names(1))
        self._rows = rows
        return run

    def _plain_q(self, values: Floats) -> Run:
        pca = self._model.pca
        projection = pca.project(values)
        edges = np.flatnonzero(np.diff(projection.q > pca.q_limit, prepend=False, append=False)).tolist()
        blamed = np.argmax(projection.residual**2 / pca.visible, axis=1)
        spans = zip(edges[::2], edges[1::2], strict=True)
        return Run(len(values), [Alarm(start, end, "residual", int(blamed[start])) for start, end in spans])
