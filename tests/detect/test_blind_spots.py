"""Circumstances in which a device could be left showing green with a fault, or red without one."""

import numpy as np
import pytest

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.fitting import Training, fit_model
from gateway.records import SECOND, Readings
from tests.support.data import START
from tests.support.watch import model_of, pump_model, pump_values, spaced, weather


def related(rows, width, causes=2, seed=0):
    random = np.random.default_rng(seed)
    signal = random.standard_normal((rows, causes)) @ random.standard_normal((causes, width))
    return 10 + signal + 0.05 * random.standard_normal((rows, width))


class Device:
    def __init__(self, model, period=60, **settings):
        self.runtime, self._period, self._rows = Runtime(model, DetectionSettings(**settings)), period, 0

    def readings(self, values):
        rows, self._rows = self._rows + np.arange(len(values)), self._rows + len(values)
        return Readings(["d"], np.zeros(len(rows), np.int64), START + rows * self._period * SECOND, values)

    def send(self, values, batch=100):
        changes = []
        for start in range(0, len(values), batch):
            changes += self.runtime.process(self.readings(values[start : start + batch])).changes
            changes += self.runtime.monitor.tick(0, 0)
        return [change.event.reason or change.event.kind for change in changes]

    def promote(self, channels, values):
        model = fit_model(Training(spaced(values, self._period), channels, "test", True), "pump", 2, START).model
        self.runtime.switch(model, self.runtime.settings, 0)

    @property
    def state(self):
        return self.runtime.monitor.condition(0)


@pytest.mark.parametrize("width", [2, 3, 4, 5])
def test_alarms_clear_after_most_of_a_small_device_was_faulty(width):
    values = related(4000, width, causes=1, seed=1)
    device = Device(model_of(spaced(values[:1000], 60)))
    for channel in range(width // 2 + 1):
        values[1200 + 150 * channel : 1900, channel] += 0.6 * (-1) ** channel
    assert "bias" in device.send(values[1000:])
    assert device.state == "normal"


def test_a_promotion_during_a_stop_does_not_learn_a_fault_of_the_next_run():
    model, week = pump_model(days=7), 7 * 1440
    values = pump_values(14)
    device, live = Device(model), values[week:].copy()
    running = live[:, 0] > 0
    stops, starts = np.flatnonzero(running[:-1] & ~running[1:]) + 1, np.flatnonzero(~running[:-1] & running[1:]) + 1
    stop, start = max(((each, starts[starts > each][0]) for each in stops[:8]), key=lambda pair: pair[1] - pair[0])
    live[start:, 10] += running[start:]
    assert device.send(live[: stop + 2], batch=500) == []
    device.promote(model.channels, values[:week])
    assert device.send(live[stop + 2 : start], batch=10) == []
    assert "bias" in device.send(live[start : start + 100])


@pytest.mark.parametrize("kind", ["stuck", "missing"])
def test_a_promotion_during_an_outage_does_not_make_it_a_habit(kind):
    values = related(4300, 8)
    device = Device(model := model_of(spaced(values[:2000], 60)))
    for start in (2100, 3500):
        values[start : start + 800, 2] = values[start, 2] if kind == "stuck" else np.nan
    assert device.send(values[2000:2200]) == [kind]
    device.promote(model.channels, values[:2000])
    assert device.send(values[2200:3600]) == ["recovered", kind]
    assert len(device.runtime.lineage) == 1


def test_a_frozen_device_is_stuck_though_its_logger_once_hung_in_training():
    values = weather(3000, 0)
    values[500:640], values[2050:] = values[500], values[2050]
    assert Device(model_of(spaced(values[:2000], 60))).send(values[2000:]) == ["stuck"]


@pytest.mark.parametrize("share", [0.02, 0.1, 0.2])
def test_scattered_missing_values_do_not_hide_a_fault_on_a_fast_device(share):
    values = related(10_000, 8)
    device, live = Device(model_of(spaced(values[:8000], 1)), period=1), values[8000:]
    live[1000:, 3] += 20
    live[np.random.default_rng(0).random(live.shape) < share] = np.nan
    assert device.send(live[:1000]) == []
    assert device.send(live[1000:]) == ["bias"]


def test_a_channel_that_lacked_every_tenth_reading_in_training_is_judged():
    values = related(9000, 16)
    values[::10, 3] = np.nan
    device = Device(model_of(spaced(values[:8000], 1)), period=1)
    values[8500:, 3] += 20
    assert device.send(values[8000:]) == ["bias"]


def test_one_wrong_timestamp_does_not_accept_an_alarm():
    values = related(3000, 8)
    device = Device(model_of(spaced(values[:2000], 60)), accept_after="7d")
    values[2100:, 2] += 3
    readings = device.readings(values[2000:])
    readings.time[200] = 5 * SECOND
    device.runtime.process(readings)
    assert device.state == "alarm"


def test_a_sensor_that_recovers_leaves_no_alarm_on_another():
    values = related(3000, 6, causes=1, seed=3)
    device = Device(model_of(spaced(values[:1000], 60)))
    for channel in range(4):
        values[1200 + 150 * channel : 1900, channel] += 0.6 * (-1) ** channel
    assert "bias" in device.send(values[1000:])
    assert device.state == "normal"
