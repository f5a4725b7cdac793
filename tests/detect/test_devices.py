"""A method's devices can be dropped, copied, and given alarms that another method raised."""

import numpy as np
import pytest

from gateway.detect.findings import Finding, Suspect
from gateway.detect.settings import DetectionSettings
from gateway.engine.generations import baseline_of, generation_for
from gateway.offline.pump import CHANNELS
from gateway.records import Readings
from tests.support.watch import pump_model, pump_values, spaced


def method_of(model, name="adaptive"):
    return generation_for(model, DetectionSettings(method=name)).method


def as_device(readings, device):
    return Readings([""] * (device + 1), np.full(len(readings), device), readings.time, readings.values)


@pytest.mark.parametrize("name", ["adaptive", "textbook"])
def test_a_device_goes_on_alike_as_a_copy_and_under_a_new_number(name, model, array):
    values = array.sample(1500)
    values[200:, 3] += 4
    values[600:1200, 7] += 4
    readings, method = spaced(values, 1), method_of(model, name)
    method.judge(as_device(readings.take(slice(400)), 2))
    method.accept(2, 3)
    method.judge(as_device(readings.take(slice(400, 800)), 2))
    method.duplicate(2, np.array([4]))
    rest = readings.take(slice(800, None))
    expected = method.judge(as_device(rest, 2))
    assert [finding.ended for finding in expected] == (["recovered"] if name == "adaptive" else [])

    method.keep(np.array([1, 4, 50]))
    assert max(len(array) for key, array in method.dump().items() if key in ("run", "runs.run")) == 3
    assert method.judge(as_device(rest, 1)) == expected
    method.keep(np.zeros(0, int))
    method.load(method.dump())
    assert method.judge(readings) == method_of(model, name).judge(readings)


@pytest.mark.parametrize("devices", [1, 3])
def test_a_new_device_that_comes_with_an_alarm_keeps_it_until_the_fault_ends(devices):
    model, bearing = pump_model(devices=devices), CHANNELS.index("inboard_bearing")
    assert baseline_of(model).unlike == (devices > 1)
    values = pump_values(18, devices=devices)[::devices][14 * 1440 :]
    values[:4000, bearing] += 5
    method = method_of(model)
    method.align(0, [Finding(-1, f"bias:{bearing}", "bias", (Suspect(bearing, 45, 40),))])
    (end,) = [finding for finding in method.judge(spaced(values, 60)) if finding.kind == "bias"]
    assert (end.slot, end.ended) == (f"bias:{bearing}", "recovered")
    assert 4000 < end.row < 4600
