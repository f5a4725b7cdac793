"""Missing values and silent devices."""

import numpy as np
import pytest

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.offline.synthetic import SensorFault
from gateway.records import SECOND
from tests.support.data import START, fitted, readings_of
from tests.support.watch import faulty, story, watch


def test_the_other_channels_stay_monitored(model, array):
    values = faulty(array.sample(500), SensorFault("dropout", 2, start=0), SensorFault("bias", 4, 0.5, start=300))
    assert story(watch(model, values)[1]) == ["missing ch03", "bias ch05"]


def test_scattered_missing_cells_raise_nothing_and_hide_nothing(model, array):
    values = faulty(array.sample(5000), SensorFault("bias", 4, 0.5, start=4800))
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    assert story(watch(model, values)[1]) == ["bias ch05"]


@pytest.mark.parametrize("method", ["adaptive", "textbook"])
@pytest.mark.parametrize("lost", [1, 10, 16])
def test_a_device_that_loses_channels_is_degraded(model, array, method, lost):
    values = array.sample(50)
    values[30:, :lost] = np.nan
    engine, (raised,) = watch(model, values, method=method)
    assert engine.monitor.condition(0) == "degraded"
    assert [channel.name for channel in raised.event.channels] == model.channels[:lost]
    assert b'"observed":null' in raised.event.published()


def test_a_channel_that_reports_seldom_is_missing_only_when_it_is_late(array):
    values = array.sample(3000)
    values[np.arange(3000) % 20 > 0, 5] = np.nan
    values[2800:, 5] = np.nan
    _, changes = watch(fitted(values[:2000]), values[2000:])
    assert story(changes) == ["missing ch06"]
    assert changes[0].row > 800


def test_one_dropout_in_training_does_not_excuse_the_next(array):
    model = fitted(faulty(array.sample(2000), SensorFault("dropout", 5, length=500)))
    _, (raised,) = watch(model, faulty(array.sample(200), SensorFault("dropout", 5)))
    assert raised.row < 110


@pytest.mark.parametrize("period", [10, 600])
def test_silence_is_judged_against_the_devices_own_period(model, array, period):
    engine = Runtime(model, DetectionSettings())

    def tick(periods):
        return [change.event for change in engine.monitor.tick(periods * period, START + periods * period * SECOND)]

    for periods in range(5):
        engine.process(readings_of(array.sample(1)))
        assert tick(periods) == []
    assert tick(8) == []
    (raised,) = tick(10)
    assert raised.kind == engine.monitor.condition(0) == "silent"
    engine.process(readings_of(array.sample(1)))
    assert [(event.id, event.reason) for event in tick(11)] == [(raised.id, "recovered")]
    assert engine.monitor.condition(0) == "normal"


def test_a_backlog_does_not_shorten_a_devices_period(model, array):
    engine = Runtime(model, DetectionSettings())
    # A reading a minute, then what the broker kept during an outage, then a reading a minute again.
    for clock in [0, 60, 120, *(130 + n / 20 for n in range(100)), 190, 250]:
        assert engine.monitor.tick(clock, START) == []
        engine.process(readings_of(array.sample(1)))
        assert engine.monitor.tick(clock, START) == []


def test_a_device_that_returns_from_a_long_silence_is_soon_missed_again(model, array):
    engine = Runtime(model, DetectionSettings())
    for clock in [0, 1, 2, 86_400, 86_401]:
        engine.monitor.tick(clock, START)
        engine.process(readings_of(array.sample(1)))
        engine.monitor.tick(clock, START)
    assert [change.event.kind for change in engine.monitor.tick(87_000, START)] == ["silent"]
