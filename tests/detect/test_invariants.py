"""What holds for any stream, whatever the method."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.fitting import Training, fit_model
from gateway.offline.synthetic import SensorArray, SensorFault, device_names
from gateway.records import SECOND, Readings, numbered_channels
from tests.support.data import START, fitted, readings_of
from tests.support.watch import faulty, weather

ROWS, DEVICES, WIDTH = 1500, 3, 8
seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=6)
every_case = pytest.mark.parametrize(
    ("source", "method"), [("array", "adaptive"), ("weather", "adaptive"), ("array", "textbook")]
)


@cache
def trained(source):
    rows = 2000 + ROWS
    values = weather(rows, channels=WIDTH) if source == "weather" else SensorArray(0, WIDTH).sample(rows)
    return fitted(values[:2000]), values[2000:]


def troubled(source, random):
    """A few devices, unevenly interleaved, with faults, glitches, missing cells and gaps."""
    device = random.permutation(np.repeat(np.arange(DEVICES), ROWS))
    values, time = np.empty((len(device), WIDTH)), np.empty(len(device), np.int64)
    for each in range(DEVICES):
        own = trained(source)[1] + random.normal(size=WIDTH) * random.choice([0, 0, 3])
        for kind in random.choice(["bias", "bias", "drift", "stuck", "noise", "dropout"], 5):
            start, length = random.integers(ROWS // random.choice([1, 5])), random.choice([1, 20, 200, ROWS])
            faulty(own, SensorFault(kind, random.integers(WIDTH), None, start, length))
        own[random.random(own.shape) < random.choice([0, 0.02])] = np.nan
        own[random.integers(ROWS), random.integers(WIDTH)] = -1e30
        own[random.integers(ROWS) :][:30] += random.choice([0, 5, np.nan])
        values[device == each] = own
        time[device == each] = START + SECOND * np.cumsum(random.choice([1, 1000], ROWS, p=[0.998, 0.002]))
    return Readings(device_names(DEVICES), device, time, values)


def run(source, method, readings, cuts=(), restart=False):
    """Each device's events with their rows, and the state at the end."""
    model, options = trained(source)[0], DetectionSettings(method=method)
    engine, events = Runtime(model, options), [[] for _ in range(DEVICES)]
    for start, end in pairwise([0, *sorted(set(cuts)), len(readings)]):
        for change in engine.process(readings.take(slice(start, end))).changes:
            own_row = np.count_nonzero(readings.device[: start + change.row] == change.device)
            events[change.device].append((own_row, change.event.published()))
        engine.monitor.tick(0.0, 0)
        if restart:
            saved = {key: array.copy() for key, array in engine.monitor.dump().items()}
            engine = Runtime(model, options)
            engine.monitor.load(saved, readings.names)
    state = {
        key: array[:DEVICES] if array.ndim and not key.endswith(("active", "tables", "owners")) else array
        for key, array in engine.monitor.dump().items()
        if key.startswith("method")
    }
    return events, state


@every_case
@few
@given(seeds)
def test_batch_boundaries_and_restarts_change_nothing(source, method, seed):
    random = np.random.default_rng(seed)
    readings = troubled(source, random)
    singly = random.integers(1, len(readings) - 40) + np.arange(40)
    cuts = [*random.integers(1, len(readings), 60), *singly, 1, 2, 7]
    np.testing.assert_equal(run(source, method, readings, cuts, restart=True), run(source, method, readings))


@every_case
@few
@given(seeds)
def test_the_interleaving_of_devices_changes_nothing(source, method, seed):
    readings = troubled(source, np.random.default_rng(seed))
    one_by_one = readings.take(np.argsort(-readings.device, kind="stable"))
    np.testing.assert_equal(run(source, method, one_by_one, [ROWS, 2 * ROWS]), run(source, method, readings))


@every_case
@few
@given(seeds)
def test_every_clear_answers_one_raise_and_no_input_poisons_the_state(source, method, seed):
    readings = troubled(source, np.random.default_rng(seed))
    before = readings.values.copy()
    engine, active = Runtime(trained(source)[0], DetectionSettings(method=method)), set()
    changes = engine.process(readings).changes
    assert [change.row for change in changes] == sorted(change.row for change in changes)
    for change in changes:
        assert (change.event.id in active) == (change.event.state == "cleared")
        active ^= {change.event.id}
    assert active == {event.id for device in range(DEVICES) for event in engine.monitor.alarms(device)}
    np.testing.assert_equal(readings.values, before)
    state = engine.monitor.dump()
    for name in ("centre", "noise", "limit") if method == "adaptive" else ():
        assert np.abs(state[f"methods.0.{name}"]).max() < 1e6


@few
@given(seeds)
def test_times_that_jitter_repeat_or_step_back_change_no_alarm(seed):
    random = np.random.default_rng(seed)
    readings = troubled("weather", random)

    def alarms(time):
        changes = Runtime(trained("weather")[0], DetectionSettings()).process(replace(readings, time=time)).changes
        return [(change.row, change.event.message) for change in changes]

    assert alarms(START + SECOND * random.integers(20, size=len(readings))) == alarms(np.full(len(readings), START))


def test_the_period_of_the_readings_does_not_change_the_baseline():
    values = weather(1000)
    readings = readings_of(values)
    slower = replace(readings, time=START + 3600 * (readings.time - START))
    model = fit_model(Training(slower, numbered_channels(WIDTH), "test", timed=True), "pump", 1, START).model
    assert model.baseline == fitted(values).baseline
