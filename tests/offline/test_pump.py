"""The simulated pump obeys its physics, and its faults change what they would on a real one."""

import numpy as np
import pytest

from gateway.durations import DAY
from gateway.offline.pump import CHANNELS, Pumps, SlowFault, pump_history


def named(values):
    return dict(zip(CHANNELS, values.T, strict=True))


def test_the_values_depend_on_the_seed_and_not_on_how_they_are_cut_into_chunks():
    whole, pumps = Pumps(3, 60, seed=4).sample(9000), Pumps(3, 60, seed=4)
    np.testing.assert_array_equal(np.concatenate([pumps.sample(rows) for rows in (1, 0, 1, 7, 2991, 6000)]), whole)
    assert not np.array_equal(Pumps(3, 60, seed=5).sample(9000), whole)


def test_one_seed_gives_the_same_history_at_any_period():
    (fast_times, fast), (slow_times, slow) = pump_history(1, 3, period=10), pump_history(1, 3, period=60)
    np.testing.assert_array_equal(fast_times[::6], slow_times)
    difference = named(np.abs(fast[::6] - slow))
    assert difference["speed"].max() < 10
    assert np.median(difference["winding"]) < 0.3


@pytest.mark.parametrize("seed", range(3))
def test_it_starts_a_few_times_a_day_and_cools_towards_the_air_while_it_stands(seed):
    pump = named(pump_history(seed, 20)[1])
    running = pump["speed"] > 0
    starts = np.flatnonzero(np.diff(running.astype(int)) == 1)
    assert 2 * 20 < len(starts) < 5 * 20
    assert 0.6 < running.mean() < 0.85
    assert not pump["flow"][~running].any()
    rise = pump["inboard_bearing"] - pump["ambient"]
    assert np.median(rise[starts]) < 1
    assert np.median(rise[starts[:-1] + 5]) < 10 < 18 < np.median(rise[running])


def test_head_follows_the_affinity_laws():
    pump = named(pump_history(0, 10)[1])
    running = pump["speed"] > 2000
    speed = pump["speed"][running] / 2950
    head = (pump["discharge_pressure"] - pump["suction_pressure"])[running] / speed**2
    squared_flow = (pump["flow"][running] / speed) ** 2
    one_curve = np.polyval(np.polyfit(squared_flow, head, 1), squared_flow)
    assert np.std(head - one_curve) < 0.03 < 0.2 * np.std(head * speed**2)


@pytest.mark.parametrize(
    ("fault", "channel", "least", "most", "untouched"),
    [
        ("bearing", "inboard_bearing", 6, 10, "outboard_bearing"),
        ("wear", "flow", -6, -2, "speed"),
        ("transmitter", "discharge_pressure", 0.23, 0.25, "flow"),
        ("strainer", "suction_pressure", -0.25, -0.1, "ambient"),
    ],
)
def test_a_slow_fault_begins_at_its_onset_and_grows(fault, channel, least, most, untouched):
    healthy, faulty = pump_history(2, 12)[1], pump_history(2, 12, fault=fault, onset=2)[1]
    np.testing.assert_array_equal(faulty[: 2 * 1440], healthy[: 2 * 1440])
    change, running = named((faulty - healthy)[-1440:]), healthy[-1440:, 0] > 0
    assert least < np.median(change[channel][running]) < most
    assert not change[untouched].any()


def test_a_fault_stays_on_its_device_and_ends_when_it_is_mended():
    fault = SlowFault("transmitter", start=DAY, length=DAY, growth=1, device=1)
    healthy, faulty = (Pumps(3, 3600, 0, faults).sample(3 * 72).reshape(72, 3, -1) for faults in ([], [fault]))
    hours, devices, _ = np.nonzero(faulty != healthy)
    assert (hours.tolist(), set(devices)) == (list(range(25, 48)), {1})


def test_a_fleets_pumps_share_the_weather_and_run_at_their_own_times():
    first, second = map(named, Pumps(2, 60, 0).sample(2 * 14_400).reshape(-1, 2, len(CHANNELS)).swapaxes(0, 1))
    assert np.std(first["ambient"] - second["ambient"]) < 0.15
    assert np.mean((first["speed"] > 0) != (second["speed"] > 0)) > 0.15


def test_faults_that_are_never_mended_leave_the_values_finite():
    faults = [SlowFault(kind) for kind in ("bearing", "wear", "transmitter", "strainer")]
    assert np.isfinite(Pumps(1, DAY / 3, 0, faults).sample(3000)).all()
