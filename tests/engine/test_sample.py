"""The sample that a first model is learned from, and the time that it has covered."""

import copy

import numpy as np
import pytest

from gateway.durations import DAY, HOUR
from gateway.engine.sample import TrainingSample
from gateway.offline.synthetic import device_names
from gateway.records import SECOND, Readings
from tests.support.data import START


def feed(sample, seconds, devices=1, clock=lambda seconds: 0.0, running=lambda seconds: seconds == seconds, width=2):
    """Each device sends a reading at each of these `seconds`. Its first value is its number."""
    names = device_names(devices)
    for some in np.array_split(np.arange(len(seconds)), max(len(seconds) * devices // 20_000, 1)):
        number = np.repeat(some, devices)
        time = START + (seconds[number] * SECOND).astype(np.int64)
        readings = Readings(names, np.tile(np.arange(devices), len(some)), time, np.outer(number, np.ones(width)))
        sample.add(readings, running(seconds[number]), clock(some[-1]))
    return sample.readings(names)


@pytest.mark.parametrize(
    ("devices", "period", "days", "devices_kept", "spacing"),
    [
        (3, 600, 2, range(3, 4), 600),  # all of it fits
        (1, 10, 1, range(1, 2), 40),
        (30, 16, 0.5, range(4, 8), 64),  # down to a reading a minute, and then fewer devices
        (8, 60, 5, range(4, 5), 480),  # and only then more thinly
    ],
)
def test_thinning_keeps_evenly_spaced_readings_within_its_memory(
    monkeypatch, devices, period, days, devices_kept, spacing
):
    monkeypatch.setattr("gateway.engine.sample.MOST_CELLS", 2 * 4000)
    readings, found = feed(TrainingSample(2, f"{days}d"), np.arange(0, days * DAY, period), devices)
    assert found == period
    assert len(readings) <= 4000
    assert len(set(readings.device)) in devices_kept
    for device in set(readings.device):
        own = readings.take(readings.device == device)
        assert set(np.diff(own.time)) == {spacing * SECOND}
        assert own.time[-1] - own.time[0] > 0.99 * days * DAY * SECOND
        np.testing.assert_equal(own.values[:, 0] * period * SECOND, own.time - START)


def test_readings_after_the_period_are_not_learned_but_kept_to_be_judged():
    sample = TrainingSample(2, "1h")
    readings, _ = feed(sample, np.arange(2 * HOUR))
    assert sample.progress == pytest.approx(sample.goal, rel=0.01)
    assert len(readings) == pytest.approx(HOUR, rel=0.01)
    assert len(readings) + len(sample.later[0]) == 2 * HOUR


@pytest.mark.parametrize("jump", [365 * DAY, -50 * 365 * DAY, 3 * HOUR])
@pytest.mark.parametrize("rows", [slice(100, 101), slice(100, None, 50), slice(100, 400), slice(0, 300)])
def test_a_clock_that_jumps_neither_ends_nor_stalls_the_learning(jump, rows):
    sample, seconds = TrainingSample(2, "1d"), np.arange(0, DAY / 2, 60)
    seconds[rows] += jump
    assert feed(sample, seconds)[1] == 60
    assert sample.progress / sample.goal == pytest.approx(0.5, abs=0.11)


def test_a_clock_that_shows_anything_at_all_counts_for_nothing():
    sample = TrainingSample(2, "1d")
    feed(sample, np.random.default_rng(0).uniform(0, 1e9, 5000))
    assert sample.progress < 0.1 * sample.goal


def test_one_device_whose_clock_races_does_not_end_it_for_the_fleet():
    sample, step = TrainingSample(2, "1d"), np.repeat(np.arange(100), 3)
    time = step * np.tile([1, 1, 5000], 100) * SECOND
    sample.add(Readings("abc", np.tile(np.arange(3), 100), time, np.zeros((300, 2))), np.ones(300, bool), 0.0)
    assert sample.progress == 99


def test_with_a_stuck_clock_the_gateways_own_is_used():
    sample = TrainingSample(2, "1000s")
    for number in range(101):
        sample.add(Readings(["a"], np.array([0]), np.array([START]), np.zeros((1, 2))), np.array([True]), 10.0 * number)
    readings, period = sample.readings(["a"])
    assert sample.progress == sample.goal
    assert period == pytest.approx(10, rel=0.02)
    assert (np.diff(readings.time) > 0).all()


def test_nights_without_readings_count():
    sample, seconds = TrainingSample(2, "7d"), np.arange(0, 8 * DAY, 600)
    feed(sample, seconds[seconds % DAY < 8 * HOUR])
    assert sample.progress >= sample.goal


def test_a_number_counts_the_readings_of_running_machines():
    sample = TrainingSample(2, 500)
    readings, _ = feed(sample, np.arange(2000.0), running=lambda seconds: seconds % 100 < 50)
    assert (sample.progress, len(readings), readings.values[-1, 0]) == (500, 500, 949)


def test_a_dump_restores_it_and_channels_can_change():
    first, second = TrainingSample(3, "1h"), TrainingSample(3, "1h")
    feed(first, np.arange(0.0, 4000), width=3)
    second.load(copy.deepcopy(first.dump()), ["sim01"])
    second.change_channels([2, -1])
    assert second.progress == first.progress
    for got, had in ((second.readings([])[0], first.readings([])[0]), (second.later[0], first.later[0])):
        np.testing.assert_equal(got.values, np.column_stack([had.values[:, 2], np.full(len(had), np.nan)]))
