"""A runtime takes a Sparkplug device's life from its births and deaths, whether it is learning or scoring."""

import pytest

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings
from tests.support.data import START
from tests.support.payloads import DOUBLE, batch, sparkplug


class Plant:
    def __init__(self, model, learning):
        self.runtime = Runtime(None if learning else model, DetectionSettings(), devices=DeviceRegistry(9), learn=50)
        self.runtime.open([PayloadSettings(format="sparkplug")])
        metrics = [{"name": x, "alias": n, "datatype": DOUBLE, "double_value": 1} for n, x in enumerate(model.channels)]
        self.seq = 0
        self.reasons = self.send("NBIRTH/n") + self.send("DBIRTH/n/p7", *metrics)

    def send(self, topic, *metrics):
        message = f"spBv1.0/g/{topic}", sparkplug(START + self.seq * 10**6, *metrics, seq=self.seq)
        self.seq += 1
        return [each.reason for each in self.runtime.receive([(0, batch([message]), START)])]

    def is_silent_after(self, seconds):
        for _ in range(seconds):
            self.runtime.clock += 1
            self.runtime.end_rounds()
            self.runtime.settle(START)
        return self.runtime.monitor.condition(0) == "silent"


@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize("death", ["DDEATH/n/p7", "NDEATH/n"])
def test_a_steady_device_is_silent_only_after_its_death(model, learning, death):
    plant = Plant(model, learning)
    for _ in range(3):
        plant.send("DDATA/n/p7", {"alias": 0, "double_value": 1})
        plant.is_silent_after(1)
    assert not plant.is_silent_after(100)
    plant.send(death)
    assert (plant.is_silent_after(10), plant.is_silent_after(10)) == (False, True)


def test_messages_with_no_reading_are_counted_once_while_learning_and_leave_no_gap(model):
    plant = Plant(model, learning=True)
    plant.reasons += plant.send("DDATA/n/p7", {"alias": 0, "double_value": 1, "is_historical": True})
    plant.reasons += plant.send("DDATA/n/p7", *({"alias": n, "double_value": 2} for n in range(16)))
    assert plant.reasons == ["control", "historical"]
    plant.runtime.settle(START)
    plant.runtime.switch(model, DetectionSettings(), START)
    assert plant.runtime.catch_up() == []
    plant.runtime.end_rounds()
    assert len(plant.runtime.settle(START).scored.readings) == 2
