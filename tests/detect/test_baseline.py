"""What a device learns, and what it must never take as normal."""

import numpy as np
import pytest

from gateway.offline.synthetic import SensorFault
from tests.support.data import fitted, readings_of
from tests.support.watch import faulty, in_alarm, model_of, raises, spaced, story, watch, weather


@pytest.fixture(scope="module")
def outdoors():
    """A model of channels that wander, and the readings that follow its training. They are a minute apart."""
    values = weather(14_000, seed=1)
    return model_of(spaced(values[:4000], 60)), values[4000:]


@pytest.mark.parametrize("spread", [0.3, 3, 1e4])
def test_a_device_with_its_own_offsets_learns_and_is_then_monitored(model, array, spread):
    values = faulty(array.sample(1800), SensorFault("bias", 4, 0.5, start=1500))
    readings = readings_of(values + np.random.default_rng(0).normal(0, spread, 16))
    engine, changes = watch(model, readings.values[:100])
    assert (changes, engine.monitor.condition(0)) == ([], "learning")
    engine.monitor.take_changed()
    assert story(engine.process(readings.take(slice(100, 1400))).changes) == []
    assert (engine.monitor.condition(0), engine.monitor.take_changed()) == ("normal", {0})
    assert story(engine.process(readings.take(slice(1400, None))).changes) == ["bias ch05"]


def test_a_sensor_that_is_bad_from_the_first_reading_is_not_learned(model, array):
    _, changes = watch(model, faulty(array.sample(600), SensorFault("bias", 2, start=0)))
    assert story(changes, advisories=True) == ["bias ch03"]
    assert changes[0].row < 18


@pytest.mark.parametrize("glitches", [[], [20, 150]])
def test_glitches_while_learning_do_not_spoil_the_baseline(model, array, glitches):
    values = faulty(array.sample(1900), SensorFault("bias", 4, 0.5, start=1500)) + np.arange(16)
    values[glitches, 7] = 1e25
    assert story(watch(model, values)[1]) == ["bias ch05"]


def test_quite_another_machine_neither_floods_nor_looks_normal(outdoors):
    engine, changes = watch(outdoors[0], 100 * weather(3000, seed=5), period=60)
    assert len(raises(changes)) <= 3
    assert engine.monitor.condition(0) in ("learning", "alarm")


def test_a_fleets_model_gives_a_new_device_its_own_baseline(array):
    random = np.random.default_rng(0)
    model = fitted(array.sample(2000) + np.tile(random.normal(0, 2, (20, 16)), (100, 1)), devices=20)
    values = array.sample(10_000) + np.tile(random.normal(0, 2, (10, 16)), (1000, 1))
    values[7000::10, 4] += 0.5
    assert story(watch(model, values, devices=10)[1], advisories=True) == ["bias ch05"]


@pytest.mark.parametrize(("spread", "first"), [(0, "normal"), (0.2, "learning"), (0.6, "learning")])
def test_devices_learn_first_if_those_in_training_differed_even_slightly(array, spread, first):
    offsets = np.random.default_rng(0).normal(0, spread, (4, 16))
    model = fitted(array.sample(2400) + np.tile(offsets[:3], (800, 1)), devices=3)
    values = array.sample(8000) + np.tile(offsets, (2000, 1))
    assert watch(model, values[:4], devices=4)[0].monitor.condition(3) == first
    assert story(watch(model, values, devices=4)[1], advisories=True) == []


def test_a_very_slow_drift_is_an_alarm(model, array):
    engine, changes = watch(model, faulty(array.sample(20_000), SensorFault("drift", 4, 5e-5)))
    assert story(changes, advisories=True) in (["bias ch05"], ["bias ch05"] * 2)
    (channel,) = changes[0].event.channels
    assert channel.observed > channel.expected
    assert changes[0].row < 10_000
    assert (changes[0].event.severity, engine.monitor.condition(0)) == ("warning", "alarm")


def test_noise_that_grows_slowly_never_just_becomes_normal(model, array):
    values = array.sample(50_000)
    values[:, 4] += np.random.default_rng(0).normal(size=50_000) * np.linspace(0, 1, 50_000)
    engine, changes = watch(model, values)
    assert "noise ch05" in story(changes)
    assert engine.monitor.condition(0) == "alarm"


def test_a_slow_drift_clears_when_the_channel_comes_back(model, array):
    values = array.sample(40_000)
    values[:, 4] += np.interp(np.arange(40_000), [0, 12_000, 24_000], [0, 0.6, 0])
    _, changes = watch(model, values)
    assert set(story(changes, advisories=True)) == {"bias ch05", "recovered ch05"}
    alarmed = in_alarm(changes, 40_000)
    assert alarmed[9000:17_000].all()
    assert not alarmed[26_000:].any()


def test_wandering_channels_are_not_a_fault(outdoors):
    assert story(watch(*outdoors, period=60)[1]) == []


def test_a_step_among_wandering_channels_is_held_until_it_goes(outdoors):
    model, values = outdoors
    _, changes = watch(model, faulty(values[:1000].copy(), SensorFault("bias", 2, 2.0, length=600)), period=60)
    assert story(changes) == ["bias ch03", "recovered ch03"]
    assert 700 <= changes[1].row < 800


@pytest.mark.parametrize("period", [1, 60])
def test_a_lasting_step_among_wandering_channels_stays_in_alarm(period):
    values = faulty(weather(14_000, seed=1), SensorFault("bias", 2, 2.0, start=4100))
    engine, changes = watch(model_of(spaced(values[:4000], period)), values[4000:], period=period)
    assert story(changes) == ["bias ch03"]
    assert engine.monitor.condition(0) == "alarm"


def test_a_lasting_step_is_accepted_after_the_time_that_is_set_and_the_next_is_caught(outdoors):
    model, values = outdoors
    values = faulty(values[:4000].copy(), SensorFault("bias", 2, 2.0), SensorFault("bias", 2, 4.0, start=3800))
    _, changes = watch(model, values, period=60, accept_after="12h")
    assert story(changes) == ["bias ch03", "rebaselined ch03", "bias ch03"]
    raised, accepted, again = (change.row for change in changes if change.event.kind == "bias")
    assert accepted - raised == pytest.approx(12 * 60, abs=5)
    assert again >= 3800


def test_an_excursion_that_keeps_coming_back_is_one_alarm_each_time(outdoors):
    model, values = outdoors
    values = values[:6100].copy()
    values[np.arange(6100) % 600 >= 500, 2] += 1.5
    _, changes = watch(model, values, period=60)
    assert story(changes) == ["bias ch03", "recovered ch03"] * 10
    assert in_alarm(changes, 6100)[np.arange(6100) % 600 >= 520].all()


def test_a_stuck_channel_is_never_rebaselined(outdoors):
    model, values = outdoors
    assert story(
        watch(model, faulty(values[:3000].copy(), SensorFault("stuck", 2)), period=60, accept_after="1h")[1]
    ) == ["stuck ch03"]


@pytest.mark.parametrize("seed", range(4))
def test_switching_between_two_modes_seen_in_training_is_no_fault(seed):
    random = np.random.default_rng(seed)
    causes = np.column_stack([np.convolve(random.normal(0, 0.3, 5099), 0.95 ** np.arange(100), "valid") for _ in "ab"])
    values = causes @ random.normal(size=(2, 8)) + random.normal(0, 0.1, (5000, 8))
    values += np.outer(np.arange(5000) // 400 % 2, random.normal(0, 5, 8))
    values[4900:, 2] += 3
    assert story(watch(fitted(values[:2000]), values[2000:])[1]) == ["bias ch03"]
