"""What each fault in the synthetic array comes to. Its model judges blocks of three readings."""

import numpy as np
import pytest

from gateway.offline.synthetic import NOISE_SD, SensorFault
from tests.support.watch import faulty, raises, story, watch


@pytest.mark.parametrize("channel", [0, 4, 11])
@pytest.mark.parametrize(
    ("fault", "kind", "raised_within", "cleared_within"),
    [
        ("bias", "bias", 18, 60),
        ("stuck", "stuck", 8, 10),
        ("noise", "noise", 60, 120),
        ("dropout", "missing", 8, 10),
    ],
)
def test_a_fault_is_one_raise_and_one_clear(model, array, channel, fault, kind, raised_within, cleared_within):
    engine, changes = watch(model, faulty(array.sample(800), SensorFault(fault, channel, start=100, length=400)))
    name = model.channels[channel]
    assert story(changes, advisories=True) == [f"{kind} {name}", f"recovered {name}"]
    raised, cleared = changes
    assert 100 <= raised.row < 100 + raised_within
    assert 500 <= cleared.row < 500 + cleared_within
    assert cleared.event.id == raised.event.id
    assert engine.monitor.condition(0) == "normal"


@pytest.mark.parametrize("channel", [0, 4, 11])
def test_a_growing_fault_is_raised_again_as_critical_and_both_clear_together(model, array, channel):
    _, changes = watch(model, faulty(array.sample(1100), SensorFault("drift", channel, start=100, length=700)))
    name = model.channels[channel]
    assert story(changes, advisories=True) == [f"bias {name}"] * 2 + [f"recovered {name}"] * 2
    first, again, *clears = changes
    assert (first.event.severity, again.event.severity) == ("warning", "critical")
    assert 100 < first.row < 220
    assert 800 <= clears[0].row == clears[1].row < 950
    assert {each.event.id for each in clears} == {first.event.id, again.event.id}


def test_an_old_alarm_takes_longer_to_clear_than_a_young_one(model, array):
    def wait(length):
        _, (_, cleared) = watch(model, faulty(array.sample(length + 800), SensorFault("bias", 4, length=length)))
        return cleared.row - 100 - length

    assert 0 < wait(100) < 60
    assert 4000 / 32 < wait(4000) < 4000 / 8


def test_healthy_devices_raise_nothing(model, array):
    assert watch(model, array.sample(200_000), devices=20)[1] == []


def test_a_small_bias_is_named_soon_on_every_channel(model, array):
    delays = []
    for channel, name in enumerate(model.channels):
        _, changes = watch(model, faulty(array.sample(400), SensorFault("bias", channel, 0.5)))
        assert story(changes) == [f"bias {name}"]
        delays.append(changes[0].row - 100)
    assert np.median(delays) <= 60


def test_doubled_noise_is_named(model, array):
    _, changes = watch(model, faulty(array.sample(850), SensorFault("noise", 2, 3**0.5 * NOISE_SD)))
    assert story(changes) == ["noise ch03"]


def test_a_bias_that_stays_stays_in_alarm(model, array):
    engine, changes = watch(model, faulty(array.sample(20_000), SensorFault("bias", 3, 0.5)))
    assert story(changes, advisories=True) == ["bias ch04"]
    assert engine.monitor.condition(0) == "alarm"


def test_an_alarm_gives_values_in_the_channels_own_units(model, array):
    healthy = array.sample(200)
    _, (raised,) = watch(model, faulty(healthy.copy(), SensorFault("bias", 4, 30)))
    (channel,) = raised.event.channels
    means = [healthy[raised.row + 1 - count : raised.row + 1, 4].mean() for count in range(3, 15, 3)]
    assert np.isclose(channel.observed - 30, means, atol=1e-3).any()  # of the last blocks
    assert channel.observed - channel.expected == pytest.approx(30, abs=1)
    assert raised.event.message.startswith("sim01: ch05 reads ")


def test_sensors_that_fail_one_after_another_get_an_alarm_each(model, array):
    faults = [
        SensorFault("bias", 3),
        SensorFault("bias", 7, 0.5, 300),
        SensorFault("stuck", 9, start=500),
        SensorFault("dropout", 1, start=700),
    ]
    _, changes = watch(model, faulty(array.sample(900), *faults))
    assert story(changes) == ["bias ch04", "bias ch08", "stuck ch10", "missing ch02"]


def test_two_sensors_that_fail_at_once_get_an_alarm_each(model, array):
    _, changes = watch(model, faulty(array.sample(300), SensorFault("bias", 2), SensorFault("bias", 5)))
    assert sorted(story(changes)) == ["bias ch03", "bias ch06"]


def test_the_same_fault_is_caught_every_time(model, array):
    faults = [SensorFault("bias", 3, 1.0, start, 200) for start in range(100, 5000, 1000)]
    assert story(watch(model, faulty(array.sample(5000), *faults))[1]) == ["bias ch04", "recovered ch04"] * 5


@pytest.mark.parametrize("size", [5, 60, 65535, 1e30])
def test_a_spike_is_reported_and_leaves_no_trace(model, array, size):
    values = faulty(array.sample(1500), SensorFault("bias", 3, size, length=1), SensorFault("bias", 8, 0.5, start=1200))
    _, changes = watch(model, values)
    assert story(changes, advisories=True) == ["spike ch04", "recovered ch04", "bias ch09"]
    assert changes[0].event.channels[0].observed == pytest.approx(values[99:102, 3].mean(), rel=1e-4)


@pytest.mark.parametrize("on", [1, 30])
def test_a_fault_that_comes_and_goes_does_not_chatter(model, array, on):
    values = array.sample(2000)
    values[100:, 3] += 9 * (np.arange(1900) % 60 < on)
    engine, changes = watch(model, values)
    assert len(changes) <= 9
    assert [event.channels[0].name for event in engine.monitor.alarms(0)][:1] == ["ch04"]


@pytest.mark.parametrize("change", ["offsets", "noise", "range"])
def test_a_change_in_many_channels_is_one_process_alarm(model, array, change):
    values, random = array.sample(900), np.random.default_rng(0)
    added = {
        "offsets": random.normal(size=16),
        "noise": random.normal(size=(300, 16)),
        "range": 15 * array.mixing[:, 0],
    }
    values[200:500] += added[change]
    raised, cleared = (change for change in watch(model, values)[1] if change.event.kind != "novel")
    assert (raised.event.kind, cleared.event.reason) == ("process", "recovered")
    assert 200 <= raised.row < 240 < 500 < cleared.row


@pytest.mark.parametrize("before", [20, 40])
def test_a_large_process_fault_soon_after_a_devices_first_reading_is_not_taken_for_its_offsets(model, array, before):
    devices = 100
    values = array.sample(120 * devices)
    values[before * devices :] += np.tile(np.random.default_rng(0).normal(0, 5, (devices, 16)), (120 - before, 1))
    assert len({change.device for change in raises(watch(model, values, devices)[1])}) == devices


def test_a_frozen_device_is_one_alarm(model, array):
    values = array.sample(500)
    values[100:300] = values[100]
    raised, _ = watch(model, values)[1]
    assert (raised.event.kind, len(raised.event.channels)) == ("stuck", 16)


def test_a_higher_sensitivity_raises_sooner(model, array):
    values = faulty(array.sample(2000), SensorFault("drift", 3, 0.0005))
    low, normal, high = (watch(model, values, sensitivity=each)[1][0].row for each in ("low", "normal", "high"))
    assert high < normal < low
