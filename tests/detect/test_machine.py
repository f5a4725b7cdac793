"""A pump that starts and stops, fitted on 14 days unless a test says otherwise."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from gateway.detect import wording
from gateway.detect.settings import DetectionSettings
from gateway.durations import DAY
from gateway.engine.runtime import Runtime
from gateway.offline.pump import CHANNELS, SlowFault
from tests.support.data import START
from tests.support.watch import in_alarm, model_of, pump_model, pump_values, raises, spaced, story, watch

FITTED, ONSET, MENDED, END = 14, 16, 28, 30  # days
MINUTES = 1440  # in a day
SPEED, BEARING = CHANNELS.index("speed"), CHANNELS.index("inboard_bearing")
PRESSURES = {"suction_pressure", "discharge_pressure"}


def later(days, *faults, period=60, seed=0):
    """The values from the end of training up to that day."""
    return pump_values(days, *faults, period=period, seed=seed)[round(FITTED * DAY / period) :]


@cache
def course(kind, period):
    """The changes that a slow fault brings, and the day of each reading."""
    values = later(END, SlowFault(kind, ONSET * DAY, (MENDED - ONSET) * DAY), period=period)
    return watch(pump_model(period), values, period=period)[1], FITTED + np.arange(len(values)) * period / DAY


def names(change):
    return {channel.name for channel in change.event.channels}


@pytest.mark.parametrize(("period", "seed"), [(60, 0), (60, 1), (60, 2), (10, 0)])
def test_starts_stops_and_weather_raise_no_alarm(period, seed):
    values = later(END, period=period, seed=seed)
    assert np.count_nonzero(np.diff(values[:, SPEED] > 0)) > 80
    engine, changes = watch(pump_model(period, seed), values, period=period)
    assert story(changes) == []
    assert len(changes) <= 4  # two advisories, and their clears
    assert engine.monitor.condition(0) == "normal"


@pytest.mark.parametrize("period", [60, 10])
@pytest.mark.parametrize(
    ("kind", "days", "channels"),
    [("bearing", 1.2, {"inboard_bearing"}), ("wear", 4, PRESSURES), ("transmitter", 3, PRESSURES)],
)
class TestASlowFault:
    def test_is_named_soon_and_held_through_stops_until_it_is_mended(self, kind, days, channels, period):
        changes, day = course(kind, period)
        first, alarmed = raises(changes)[0], in_alarm(changes, len(day))
        assert ONSET < day[first.row] < ONSET + days
        assert first.event.kind == "bias"
        assert names(first) <= channels
        assert alarmed[(day >= day[first.row]) & (day < MENDED)].all()
        assert not alarmed[day > MENDED + 1].any()

    def test_is_raised_once_more_as_critical_and_blames_nothing_else(self, kind, days, channels, period):
        raised = raises(course(kind, period)[0])
        assert [change.event.severity for change in raised] == ["warning", "critical"]
        assert names(raised[1]) <= channels
        assert raised[1].event.message.endswith("It is getting worse.")
        assert all(change.event.statistic.value > change.event.statistic.limit for change in raised)


def test_a_slow_fault_takes_as_long_to_name_at_six_times_the_rate():
    slow, fast = (day[raises(changes)[0].row] for changes, day in (course("bearing", 60), course("bearing", 10)))
    assert slow == pytest.approx(fast, abs=0.5)


def test_two_sensors_that_cannot_be_told_apart_are_said_to_disagree():
    first = raises(course("transmitter", 60)[0])[0]
    assert names(first) == PRESSURES
    assert "disagree" in first.event.message
    assert "disagree" not in raises(course("bearing", 60)[0])[0].event.message


@pytest.mark.parametrize("growth", [1.0, 45 / 7])
def test_the_alarm_on_a_warming_bearing_carries_its_size_and_rate(growth):
    engine, changes = watch(pump_model(), later(ONSET + 7, SlowFault("bearing", ONSET * DAY, growth=growth)), period=60)
    assert engine.monitor.condition(0) == "alarm"
    size = engine.monitor.sizes(0)[raises(changes)[0].event.id]
    # The growth is that at full speed, and the pump mostly runs slower.
    assert 0.4 * 7 * growth < size.deviation < 1.1 * 7 * growth
    assert 0.4 * growth < size.per_day < 1.1 * growth
    assert re.fullmatch(r"[\d.]+ °C above expected, rising [\d.]+ a day", wording.sized(size, "°C"))


def test_a_steady_bias_has_a_size_and_no_rate():
    values = later(FITTED + 5)
    values[MINUTES:, BEARING] -= 3
    engine, changes = watch(pump_model(), values, period=60)
    assert story(changes) == ["bias inboard_bearing"]
    (size,) = engine.monitor.sizes(0).values()
    assert (size.deviation, size.per_day) == (pytest.approx(-3, abs=0.5), None)


def test_a_clogged_strainer_is_named_though_the_other_channels_agree_with_it():
    _, changes = watch(pump_model(), later(ONSET + 30, SlowFault("strainer", ONSET * DAY)), period=60)
    assert "drift suction_pressure" in story(changes, advisories=True)
    event = next(change.event for change in changes if change.event.kind == "drift")
    assert event.severity == "advisory"
    assert event.channels[0].observed < event.channels[0].expected


def test_accept_after_ends_the_alarm_on_a_changed_sensor_in_every_mode():
    values = later(FITTED + 10)
    values[MINUTES:, BEARING] += 3
    engine, changes = watch(pump_model(), values, period=60, accept_after="2d")
    assert story(changes) == ["bias inboard_bearing", "rebaselined inboard_bearing"]
    assert in_alarm(changes, len(values)).sum() == pytest.approx(2 * MINUTES, abs=5)
    assert engine.monitor.condition(0) == "normal"


def test_a_small_offset_that_a_pump_has_always_had_is_measured_and_one_that_comes_later_is_an_alarm():
    vibration, always, afterwards = CHANNELS.index("vibration"), later(FITTED + 2), later(FITTED + 2)
    always[:, vibration] += 0.1
    afterwards[600:, vibration] += 0.1
    assert story(watch(pump_model(), always, period=60)[1]) == []
    assert story(watch(pump_model(), afterwards, period=60)[1]) == ["bias vibration"]


def test_sister_pumps_measure_their_offsets_and_a_large_difference_is_still_an_alarm():
    values = pump_values(2, seed=3, devices=12).reshape(-1, 12, len(CHANNELS))
    values[:, 4, BEARING] += 10  # from the start
    values[60:, 7, BEARING] += 10  # while its offsets are measured
    readings = replace(spaced(values.reshape(-1, len(CHANNELS)), 60, 12), names=[f"sister{at}" for at in range(12)])
    engine = Runtime(pump_model(), DetectionSettings())
    raised = raises(engine.process(readings).changes)
    assert {(change.device, *names(change)) for change in raised} == {(4, "inboard_bearing"), (7, "inboard_bearing")}
    assert set(engine.monitor.troubled()) == {4, 7}
    sizes = [size.deviation for device in (4, 7) for size in engine.monitor.sizes(device).values()]
    assert sizes == pytest.approx([10, 10], abs=1.5)


def test_a_history_that_names_no_device_is_taken_for_that_of_the_machine_at_hand():
    model = model_of(replace(spaced(pump_values(FITTED), 60), names=["device"]), CHANNELS)
    values = later(FITTED + 1)
    values[60:, BEARING] += 2
    assert story(watch(model, values, period=60)[1])[0] == "bias inboard_bearing"


def test_a_fleet_shares_a_model_and_only_the_faulty_pump_is_in_alarm():
    values = pump_values(22, SlowFault("bearing", 18 * DAY, device=1), devices=3)[3 * FITTED * MINUTES :]
    engine, changes = watch(pump_model(devices=3), values, devices=3, period=60)
    assert {(change.device, *names(change)) for change in raises(changes)} == {(1, "inboard_bearing")}
    assert 18 < FITTED + raises(changes)[0].row / 3 / MINUTES < 20
    assert [engine.monitor.condition(device) for device in range(3)] == ["normal", "alarm", "normal"]


@pytest.mark.parametrize("seed", range(3))
def test_after_2000_readings_a_pump_learns_the_rest(seed):
    values = pump_values(10, period=10, seed=seed)[2000:]
    engine, changes = watch(pump_model(10, seed, days=2000 * 10 / DAY), values, period=10)
    assert story(changes) == []
    assert engine.monitor.condition(0) == "normal"


def test_running_that_is_new_is_announced_and_learned_and_then_watched():
    values = pump_values(12, period=10, seed=1)[2000:]
    values[-360:, BEARING] += 15
    engine, readings = Runtime(pump_model(10, 1, days=2000 * 10 / DAY), DetectionSettings()), spaced(values, 10)
    conditions = set()
    for start in range(0, 8640, 60):
        engine.process(readings.take(slice(start, start + 60)))
        if novel := [event for event in engine.monitor.alarms(0) if event.kind == "novel"]:
            conditions.add(engine.monitor.condition(0))
            assert (novel[0].severity, novel[0].channels) == ("advisory", ())
    assert "learning" in conditions
    assert "normal" not in conditions
    engine.process(readings.take(slice(8640, -360)))
    assert engine.monitor.condition(0) == "normal"
    assert story(engine.process(readings.take(slice(-360, None))).changes) == ["bias inboard_bearing"]


@pytest.fixture(scope="module")
def gated():
    return model_of(spaced(pump_values(FITTED), 60), CHANNELS, running="speed > 500")


def test_a_broken_speed_signal_is_an_alarm_and_not_a_stop(gated):
    values = later(FITTED + 1)
    start = np.flatnonzero(np.convolve(values[:, SPEED] > 500, np.ones(120), "valid") == 120)[0]
    values[start + 60 :, SPEED] = 0
    engine, changes = watch(gated, values[: start + 120], period=60)
    assert story(changes) == ["bias speed"]
    assert engine.monitor.condition(0) == "alarm"


def test_a_pump_with_a_running_condition_and_a_stuck_clock_is_judged_after_a_start(gated):
    values = later(FITTED + 1)
    start = np.flatnonzero(np.diff((values[:, SPEED] > 500).astype(int)) > 0)[0]
    values[start + 100 :, BEARING] += 10
    readings, engine = spaced(values[start - 10 : start + 140], 60), Runtime(gated, DetectionSettings())
    changes = engine.process(replace(readings, time=np.full(len(readings), START))).changes
    assert story(changes) == ["bias inboard_bearing"]


@pytest.mark.parametrize("period", [300, 600])
def test_a_mended_bearing_clears_though_each_run_has_few_readings(period):
    mended = ONSET + 20
    values = later(mended + 3, SlowFault("bearing", ONSET * DAY, (mended - ONSET) * DAY), period=period)
    engine, changes = watch(pump_model(period), values, period=period)
    day, alarmed = FITTED + np.arange(len(values)) * period / DAY, in_alarm(changes, len(values))
    assert alarmed[(day > ONSET + 5) & (day < mended)].all()
    assert engine.monitor.condition(0) == "normal"
