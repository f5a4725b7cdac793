"""A case for each rule that the other tests do not depend on. `bench/detection/rules.py` lists the rules."""

from dataclasses import replace

import numpy as np
import pytest

from gateway.detect.settings import DetectionSettings
from gateway.durations import DAY
from gateway.engine.runtime import Runtime
from gateway.offline.pump import CHANNELS, SlowFault
from gateway.offline.synthetic import SensorFault
from gateway.records import SECOND
from tests.support.watch import faulty, model_of, pump_model, pump_values, raises, spaced, story, watch, weather

TRAINING = 14 * 1440  # the pump's rows


def trained_and_watched(values, rows, period=60):
    return watch(model_of(spaced(values[:rows], period)), values[rows:], period=period)[1]


@pytest.fixture(scope="module")
def stepped():
    """A model of slow waves that say nothing of each other, and readings in which ch03 steps at row 100."""
    random = np.random.default_rng(0)
    values = np.sin(np.arange(4130)[:, None] / random.uniform(30, 90, 4)) + random.normal(0, 0.005, (4130, 4))
    values[4100:, 2] += 0.5
    return model_of(spaced(values[:4000], 60)), values[4000:]


def test_a_clean_jump_is_named_on_a_channel_that_the_others_cannot_predict(stepped):
    assert story(watch(*stepped, period=60)[1]) == ["bias ch03"]


def test_the_same_jump_across_a_long_gap_is_not_a_fault(stepped):
    model, readings = stepped[0], spaced(stepped[1], 60)
    later = replace(readings, time=readings.time + 3600 * SECOND * (np.arange(len(readings)) >= 100))
    assert Runtime(model, DetectionSettings()).process(later).changes == []


def test_a_start_that_lifts_one_channel_a_little_more_than_usual_is_not_a_jump():
    alarms, on = 0, np.arange(5000) // 200 % 2
    for seed in range(6):
        values = weather(5000, seed) + np.outer(on, np.random.default_rng(seed).normal(0, 6, 8))
        values[4000:, 2] += on[4000:]
        alarms += len(raises(trained_and_watched(values, 4000)))
    assert alarms <= 1


def test_a_channel_that_swings_smoothly_is_not_called_noisy():
    values = weather(5000, seed=1)
    values[4100:, 2] += 0.4 * np.sin(np.arange(900) * 2 * np.pi / 8)
    assert story(trained_and_watched(values, 4000)) == []
    values[4100:, 2] += np.random.default_rng(0).normal(0, 0.5, 900)
    assert "noise ch03" in story(trained_and_watched(values, 4000))


def test_a_bias_of_twice_the_noise_is_named_within_ten_blocks_as_a_rule(model, array):
    runs = (watch(model, faulty(array.sample(300), SensorFault("bias", channel, 0.7)))[1] for channel in range(16))
    assert np.median([changes[0].row - 100 for changes in runs]) <= 30


def test_after_an_hour_of_history_an_excursion_that_passes_by_itself_widens_its_limit():
    values = weather(8000, seed=1)
    values[4000:, 2] += 2 * (np.arange(4000) % 400 // 100 == 2)
    assert 1 <= len(raises(trained_and_watched(values, 4000, period=1))) <= 2


def test_a_fault_that_shows_only_once_the_pump_has_warmed_up_is_held_through_each_start():
    values = pump_values(17)[TRAINING:]
    warm = np.convolve(values[:, 0] > 0, np.ones(40))[: len(values)] == 40
    values[300:, CHANNELS.index("inboard_bearing")] += 2 * warm[300:]
    assert story(watch(pump_model(), values, period=60)[1]) == ["bias inboard_bearing"]


@pytest.mark.parametrize(("kind", "growth", "days"), [("bearing", 0.1, 12), ("bearing", 0.04, 40), ("wear", 0.2, 12)])
def test_a_very_slow_fault_is_not_learned_as_it_grows(kind, growth, days):
    values = pump_values(15 + days, SlowFault(kind, 15 * DAY, growth=growth))[TRAINING:]
    first, *_ = raises(watch(pump_model(), values, period=60)[1])
    assert first.row > 1440


def test_a_brief_spike_on_a_running_pump_is_an_advisory():
    values = pump_values(15)[TRAINING:]
    values[600, CHANNELS.index("vibration")] += 2
    changes = watch(pump_model(), values, period=60)[1]
    assert story(changes, advisories=True) == ["spike vibration", "recovered vibration"]


def test_the_small_jumps_of_a_channel_do_not_hide_a_large_one():
    random = np.random.default_rng(0)
    values = np.sin(np.arange(4130)[:, None] / random.uniform(30, 90, 4)) + random.normal(0, 0.002, (4130, 4))
    values[:, 2] += 0.14 * (np.arange(4130) // 300 % 2)
    values[4100:, 2] += 0.3
    assert story(trained_and_watched(values, 4000)) == ["bias ch03"]


def after_a_rebaseline(model, values):
    engine, readings = Runtime(model, DetectionSettings()), spaced(values, 60)
    engine.process(readings.take(slice(1)))
    engine.monitor.rebaseline(0, None, 0)
    return [each.split()[0] for each in story(engine.process(readings.take(slice(1, None))).changes)]


def test_a_sensor_fault_that_passes_while_offsets_settle_leaves_nothing_in_them():
    values = pump_values(16)[TRAINING:]
    values[140:160, CHANNELS.index("discharge_pressure")] += 3
    assert after_a_rebaseline(pump_model(), values) == ["bias", "recovered"]


def test_nor_does_an_upset_of_the_whole_machine(array):
    model, values = model_of(spaced(array.sample(2000), 60)), array.sample(3000)
    values[130:170, :6] += [8, -8, 8, -8, 8, -8]
    assert after_a_rebaseline(model, values) == ["process", "recovered"]


def test_a_brief_upset_is_not_learned_and_is_raised_each_time_that_it_comes():
    values = pump_values(18)[TRAINING:]
    long_runs = np.flatnonzero(np.convolve(values[:, 0] > 500, np.ones(150), "valid") == 150)
    starts = long_runs[np.diff(long_runs, prepend=-2) > 1] + 110
    upset = {"flow": -8, "discharge_pressure": 0.3, "current": 4, "power": -2, "vibration": 0.3}
    for start in starts:
        values[start : start + 16, [CHANNELS.index(name) for name in upset]] += list(upset.values())
    rows = np.array([change.row for change in raises(watch(pump_model(), values, period=60)[1])])
    assert len(starts) > 10
    assert all(((start <= rows) & (rows < start + 20)).any() for start in starts)
