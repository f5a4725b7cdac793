"""Faults injected into the user's own recording, to see which of them the gateway would catch, and how soon."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gateway.detect.alarms import Event
from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.model import Model
from gateway.offline.report.backtest import running_rows, spread
from gateway.offline.synthetic import FaultKind, SensorFault
from gateway.records import Readings

_PLACES = 40  # at which every fault is tried
_WINDOW = 250  # readings in which it must be caught
_SHORTEST_WINDOW, _LEAD_IN = 20, 32
_PIECE = 32  # readings
_DEVICES, _ROWS = 8, 100_000  # the most that are replayed

# Sizes are in the channel's standard deviation in training.
_FAULTS: list[tuple[str, FaultKind, float]] = [
    ("Bias of 2 sd", "bias", 2),
    ("Bias of 1 sd", "bias", 1),
    ("Bias of 0.25 sd", "bias", 0.25),
    ("Drift to 2 sd", "drift", 2),
    ("Added noise of 0.5 sd", "noise", 0.5),
    ("Stuck", "stuck", 0),
    ("No value", "dropout", 0),
]


@dataclass
class Tally:
    label: str
    delays: list[int] = field(default_factory=list)  # faulty readings up to the alarm, for each one caught
    named: int = 0  # of those, how often that alarm named the right channel first


@dataclass(frozen=True)
class Trials:
    window: int
    places: int
    tallies: list[Tally]  # the first is the largest bias


def inject(model: Model, settings: DetectionSettings, readings: Readings, show: Callable[[float], None]) -> Trials:
    random, counts = np.random.default_rng(0), np.bincount(readings.device)
    window = min(_WINDOW, int(counts.max()) // 4)
    devices = random.permutation(np.flatnonzero(counts >= _LEAD_IN + 2 * window))[:_DEVICES]
    channels = random.permutation(np.flatnonzero(model.pca.sd > 0)).tolist()
    tallies, places = [Tally(label) for label, _, _ in _FAULTS], 0
    for device in devices if window >= _SHORTEST_WINDOW else []:
        own = readings.take(np.flatnonzero(readings.device == device)[: _ROWS // len(devices)])
        replay = _Replay(Runtime(model, settings), replace(own, names=["trial"], device=np.zeros_like(own.device)))
        for stretch in replay.quiet_stretches(window, _PLACES // len(devices)):
            channel, sign = channels[places % len(channels)], random.choice([-1, 1])
            if np.isnan(stretch.values[0, channel]):
                channels.append(channels.pop(places % len(channels)))  # it has no value here to spoil
                continue
            places += 1
            for tally, (_, kind, size) in zip(tallies, _FAULTS, strict=True):
                size *= sign * model.pca.sd[channel] / (window if kind == "drift" else 1)
                faulty = replace(stretch, values=stretch.values.copy())
                SensorFault(kind, channel, size, start=0).apply(faulty.values, faulty.device, np.arange(window), random)
                if caught := replay.try_out(faulty):
                    delay, event = caught
                    tally.delays.append(delay)
                    tally.named += event.channels[0].name == model.channels[channel]
            show(places / _PLACES)
    return Trials(window, places, tallies)


class _Replay:
    """Takes one device through its readings, so that each trial meets the baseline that it would have by then."""

    def __init__(self, engine: Runtime, readings: Readings) -> None:
        self._engine, self._readings = engine, readings

    def quiet_stretches(self, window: int, most: int) -> Iterator[Readings]:
        """Stops before each. A stretch that has an alarm of its own would be a catch for nothing."""
        running = running_rows(self._engine.new_gate(), self._readings)
        # Nothing is judged during a stop, so each stretch and the reading before it must be running.
        starts = np.flatnonzero(sliding_window_view(running[_LEAD_IN - 1 :], window + 1).all(axis=1)) + _LEAD_IN
        done = 0
        for start in starts[spread(len(starts), most)].tolist():
            self._engine.process(self._readings.take(slice(done, start)))
            done, stretch = start, self._readings.take(slice(start, start + window))
            if self._engine.monitor.condition(0) == "normal" and not self.try_out(stretch):
                yield stretch

    def try_out(self, readings: Readings) -> tuple[int, Event] | None:
        """The first alarm that these readings would raise next, and how many it takes. They are then forgotten."""
        monitor = self._engine.monitor
        monitor.tick(0.0, 0)
        saved = {key: array.copy() for key, array in monitor.dump().items()}
        first = next(self._alarms(readings), None)
        monitor.load(saved, readings.names)
        return first

    def _alarms(self, readings: Readings) -> Iterator[tuple[int, Event]]:
        # In pieces, since most faults are caught at once and the rest of the readings can then be spared.
        for start in range(0, len(readings), _PIECE):
            for change in self._engine.process(readings.take(slice(start, start + _PIECE))).changes:
                if change.event.state == "raised" and change.event.severity != "advisory":
                    yield start + change.row + 1, change.event
