"""What detection costs in processor time and memory: on the array of 16 channels at 1 Hz, and on the pump."""

import time
from collections.abc import Callable

import numpy as np

from bench.detection.trial import Detector, as_readings, every, fit
from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.offline.pump import pump_history
from gateway.offline.synthetic import SensorArray, device_names
from gateway.records import SECOND, Ints, Readings

_ROWS = 600_000
_TRAINING = 7200  # two hours, which is enough for blocks of the full length
# The devices, and those of one call's readings.
_SHAPES: dict[str, tuple[int, Callable[[np.random.Generator], Ints]]] = {
    "1 device, 100,000 readings a call": (1, lambda _: np.zeros(100_000, np.int64)),
    "1,000 devices, one reading each a call": (1000, lambda _: np.arange(1000)),
    "100 devices, 150 readings a call": (100, lambda random: np.append(np.arange(100), random.permutation(100)[:50])),
}


def cost(detector: Detector) -> dict[str, str]:
    """The whole engine: projection, detection and alarm events. Plain Q is the projection alone."""
    array, random, figures = SensorArray(0), np.random.default_rng(0), {}
    model, values = fit(array.sample(_TRAINING), every(1, _TRAINING)), array.sample(_ROWS)
    for name, (devices, pick) in _SHAPES.items():
        engine, names, calls, done = Runtime(model, detector or DetectionSettings()), device_names(devices), [], 0
        while len(device := pick(random)) <= _ROWS - done:
            rows = np.arange(done, done + len(device))
            readings = Readings(names, device, rows * SECOND // devices, values[rows])
            began = time.process_time()
            engine.process(readings) if detector else model.pca.project(readings.values)
            calls.append(time.process_time() - began)
            engine.monitor.tick(0.0, 0)
            done += len(device)
        figures[f"{name}: µs a reading"] = f"{sum(calls) / done * 1e6:.2f}"
        if devices > 1:
            slowest = max(calls[1:]) * 1e3
            figures[f"{name}: median and slowest call, ms"] = f"{np.median(calls) * 1e3:.2f}, {slowest:.1f}"
        if devices == 1000:
            state = sum(part.nbytes for part in engine.monitor.dump().values()) / devices / 1000
    return figures | {"kB a device": f"{state:.1f}" if detector else "0"} | _pump(detector)


def _pump(detector: Detector) -> dict[str, str]:
    figures = {}
    for period, fitted, days in ((1, 3, 6), (10, 14, 40), (60, 14, 90)):
        (times, values), split = pump_history(0, days, period), fitted * 86_400 // period
        model, readings = fit(values[:split], times), as_readings(values[None, split:], times[split:])
        engine, began = Runtime(model, detector or DetectionSettings()), time.process_time()
        for start in range(0, len(readings), 50_000):
            batch = readings.take(slice(start, start + 50_000))
            engine.process(batch) if detector else model.pca.project(batch.values)
        each = (time.process_time() - began) / len(readings) * 1e6
        figures[f"1 pump every {period} s, 50,000 readings a call: µs a reading"] = f"{each:.2f}"
    return figures
