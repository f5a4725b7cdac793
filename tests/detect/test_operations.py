"""What an operator does to a watched fleet: stops, promotions and re-baselining."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.detect.running import Gate
from gateway.detect.settings import DetectionSettings
from gateway.engine.replay import dump_of, restore
from gateway.engine.runtime import Runtime
from gateway.errors import UserError
from gateway.fitting import Training, fit_model
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND, Readings, numbered_channels, pack_texts
from tests.support.data import START, fitted, readings_of


class Plant:
    """Two devices on one engine; `offset` is added to the second."""

    def __init__(self, model, array):
        self.engine, self._array, self._time = Runtime(model, DetectionSettings()), array, 0
        self.offset, self.extra_noise = np.zeros(16), np.zeros(16)
        self._random = np.random.default_rng(0)

    def run(self, steps):
        events = []
        for _ in range(steps // 20):
            readings = readings_of(self._array.sample(40), devices=2)
            readings.values[1::2] += self.offset + self.extra_noise * self._random.standard_normal((20, 16))
            readings.time[:] += self._time
            self._time += 20 * SECOND
            events += self.engine.process(readings).changes + self.engine.monitor.tick(0, START)
        return described(events)

    def promote(self, model):
        return described(self.engine.switch(model, DetectionSettings(), START))

    def restart(self):
        old, self.engine = self.engine, Runtime(None, DetectionSettings())
        restore(self.engine, old.lineage, copy.deepcopy(dump_of(old)) | {"names": pack_texts(["sim01", "sim02"])})


def described(changes):
    return [(c.event.device, c.event.reason or c.event.kind, c.event.channels[0].name) for c in changes]


@pytest.fixture
def plant(model, array):
    plant = Plant(model, array)
    assert plant.run(400) == []
    return plant


@pytest.fixture(scope="module")
def shifted():
    """A later version, fitted when every channel had moved."""
    return fitted(SensorArray(0).sample(2000, np.random.default_rng(9)) + np.linspace(-2, 2, 16), version=2)


def test_a_promotion_raises_nothing_and_leaves_no_gap(plant, shifted):
    assert plant.promote(shifted) + plant.run(20) == []
    assert plant.engine.monitor.condition(1) == "normal"
    plant.offset[3] = 2
    assert plant.run(60) == [("sim02", "bias", "ch04")]
    plant.offset[3] = 0
    assert plant.run(2000) == [("sim02", "recovered", "ch04")]
    assert len(plant.engine.lineage) == 1
    plant.offset[5] = 2
    assert plant.run(60) == [("sim02", "bias", "ch06")]


def test_an_alarm_outlasts_promotions_and_restarts_until_its_fault_ends(plant, shifted):
    plant.offset[3] = 2
    assert plant.run(100) == [("sim02", "bias", "ch04")]
    for _ in range(5):
        assert plant.promote(shifted) + plant.run(400) == []
        plant.restart()
    assert len(plant.engine.lineage) == 2
    plant.offset[3] = 0
    assert plant.run(1000) == [("sim02", "recovered", "ch04")]


@pytest.mark.parametrize(
    ("fault", "channel"),
    [
        ("offset", 3),
        ("offset", None),
        ("extra_noise", 3),
        ("extra_noise", None),
    ],
)
def test_rebaselining_accepts_a_new_sensor_and_goes_on_watching(plant, channel, fault):
    getattr(plant, fault)[3] = 2
    assert len(plant.run(200)) == 1
    assert described(plant.engine.monitor.rebaseline(1, channel, START)) == [("sim02", "rebaselined", "ch04")]
    assert plant.engine.monitor.condition(1) == ("normal" if channel else "learning")
    assert plant.run(3000) == []
    plant.offset[3] += 6
    assert plant.run(100) == [("sim02", "bias", "ch04")]


def test_rebaselining_a_channel_leaves_the_alarms_on_others(plant):
    plant.offset[3] = 3
    plant.run(100)
    plant.offset[9] = 3
    assert plant.run(100) == [("sim02", "bias", "ch10")]
    plant.engine.monitor.rebaseline(1, 3, START)
    assert plant.run(600) == []
    assert [event.channels[0].name for event in plant.engine.monitor.alarms(1)] == ["ch10"]


def with_stops(values):
    """ch01 is the speed. The pump is off for 100 readings in every 500, and takes 20 more to come up."""
    values[:, 0] += 1000
    phase = np.arange(len(values)) % 500
    values[(phase >= 300) & (phase < 400)] = 0
    values[(phase >= 400) & (phase < 420), 1:] *= 0.3
    return readings_of(values)


def test_a_stopped_or_settling_device_is_neither_trained_on_nor_judged(array):
    training = Training(with_stops(array.sample(3000)), numbered_channels(16), "test", True, "ch01 > 500", 20)
    result = fit_model(training, "pump", 1, START)
    assert result.set_aside["the device is stopped or settling"].sum() == 6 * 120
    assert result.model.pca.residual_sd.max() < 0.33

    engine, readings = Runtime(result.model, DetectionSettings()), with_stops(array.sample(1000))
    conditions = []
    for start in range(0, 1000, 10):
        assert engine.process(readings.take(slice(start, start + 10))).changes == []
        conditions.append(engine.monitor.condition(0))
    assert conditions == 2 * (["normal"] * 30 + ["stopped"] * 12 + ["normal"] * 8)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 9, np.nan])), min_size=1, max_size=60), st.integers(1, 60)
)
def test_the_gate_does_what_a_loop_over_readings_would(rows, size):
    device, speed = map(np.array, zip(*rows, strict=True))
    readings = Readings("abc", device, np.arange(len(rows)) * SECOND, speed[:, None].astype(float))
    off, started, expected = {}, {}, []
    for second, (index, value) in enumerate(rows):
        if value == 9 and off.get(index):
            started[index] = second
        off[index] = off.get(index, False) if np.isnan(value) else value == 0
        expected.append(not off[index] and second - started.get(index, -99) >= 4)
    gate, found = Gate("speed >= 1", 4, ["speed"]), []
    for start in range(0, len(rows), size):
        running = gate.running(batch := readings.take(slice(start, start + size)))
        found += [True] * len(batch) if running is None else running.tolist()
    assert found == expected


@pytest.mark.parametrize(
    ("rule", "message"), [("speed = 1", "Write it like"), ("rpm > 1", "among the channels: speed")]
)
def test_a_bad_running_condition_is_explained(rule, message):
    with pytest.raises(UserError, match=message):
        Gate(rule, None, ["speed"])
