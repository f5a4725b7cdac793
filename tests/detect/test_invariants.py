"""What holds for any stream, whatever the method."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.detect.settings import DetectionSettings
from gateway.durations import DAY
from gateway.engine.runtime import Runtime
from gateway.offline.pump import SlowFault
from gateway.offline.synthetic import SensorArray, SensorFault, device_names
from gateway.records import SECOND, Readings
from tests.support.data import START, fitted
from tests.support.watch import faulty, pump_model, pump_values, spaced, story, weather

ROWS, DEVICES, WIDTH = 1500, 3, 8
seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=3)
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


def run(model, method, readings, cuts=(), restart=False):
    """Each device's events with their rows, and the state at the end."""
    options = DetectionSettings(method=method)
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
    np.testing.assert_equal(
        run(trained(source)[0], method, readings, cuts, restart=True), run(trained(source)[0], method, readings)
    )


@pytest.mark.parametrize(
    ("devices", "days", "minutes", "seen"), [(1, 0.2, 900, "novel"), (3, 3, 480, "bias inboard_bearing")]
)
def test_a_pump_judged_one_reading_at_a_time_comes_to_the_same(devices, days, minutes, seen):
    """With a short history it learns modes as it goes. In a fleet, each device measures its offsets."""
    model = pump_model(devices=devices, days=days)
    fault = SlowFault("bearing", days * DAY + 200 * 60, growth=100)
    readings = spaced(pump_values(days + minutes / 1440, fault, devices=devices)[-minutes * devices :], 60, devices)
    assert seen in story(Runtime(model, DetectionSettings()).process(readings).changes, advisories=True)
    whole = run(model, "adaptive", readings)
    np.testing.assert_equal(run(model, "adaptive", readings, range(1, len(readings))), whole)
    np.testing.assert_equal(run(model, "adaptive", readings, range(7, len(readings), 53), restart=True), whole)


@every_case
@few
@given(seeds)
def test_the_interleaving_of_devices_changes_nothing(source, method, seed):
    readings = troubled(source, np.random.default_rng(seed))
    one_by_one = readings.take(np.argsort(-readings.device, kind="stable"))
    np.testing.assert_equal(
        run(trained(source)[0], method, one_by_one, [ROWS, 2 * ROWS]), run(trained(source)[0], method, readings)
    )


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
    for name in ("expectation.offsets", "charts.averages", "limits.values") if method == "adaptive" else ():
        assert np.abs(state[f"methods.0.{name}"]).max() < 1e6


@pytest.mark.parametrize("clock", ["jitters", "is coarse", "is stuck", "steps back"])
def test_a_poor_clock_neither_hides_a_fault_nor_makes_one(clock):
    model, values = trained("array")
    readings, rows = spaced(faulty(values.copy(), SensorFault("bias", 2, 2.0, 700, 300)), 1), np.arange(ROWS)
    seconds = {
        "jitters": rows + np.random.default_rng(0).uniform(-0.7, 0.7, ROWS),
        "is coarse": rows // 10 * 10,
        "is stuck": rows * 0,
        "steps back": rows % 400,
    }
    time = START + (seconds[clock] * SECOND).astype(np.int64)
    changes = Runtime(model, DetectionSettings()).process(replace(readings, time=time)).changes
    assert story(changes, advisories=True) == ["bias ch03", "recovered ch03"]
    assert 700 <= changes[0].row < 730


def test_the_time_of_day_and_the_year_change_no_alarm():
    readings = troubled("weather", np.random.default_rng(0))

    def alarms(time):
        changes = Runtime(trained("weather")[0], DetectionSettings()).process(replace(readings, time=time)).changes
        return [(change.row, change.event.message) for change in changes]

    assert alarms(readings.time + 123_456_789 * SECOND) == alarms(readings.time) != []
