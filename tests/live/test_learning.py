"""Learning that goes wrong."""

import json

import pytest

from gateway.engine.replay import entry_of, replay
from gateway.engine.runtime import Runtime
from gateway.live.manager import ModelManager
from gateway.live.plan import plans_of
from gateway.settings import Settings
from gateway.store.registry import Registry
from gateway.wire.payloads.devices import DeviceRegistry
from tests.support.data import START, readings_of
from tests.support.mqtt import until
from tests.support.payloads import batch
from tests.support.service import messages_of


@pytest.fixture(autouse=True)
def no_model(tmp_path):
    (tmp_path / "models").mkdir()


@pytest.mark.parametrize(("factor", "flags"), [(0, []), (1e-300, []), (1, ["--channels", "flow,speed"])])
def test_a_first_fit_that_fails_is_a_condition_of_its_own(broker, start_service, array, factor, flags):
    client, service = broker.client(), start_service("--broker", broker.url, "--learn", 50, *flags)
    rows = (array.sample(50)[:, :3] * factor).tolist()
    documents = [{"ts": ts, "a": a, "b": b, "c": c} for ts, (a, b, c) in enumerate(rows)]
    client.publish_all([("sensors/p7/readings", json.dumps(each)) for each in documents])
    service.until(lambda: service.metric("condition", condition="cannot_learn"))
    assert "Could not fit" in service.get("/readyz")[1]


def test_after_a_start_on_an_idle_machine_the_newest_readings_are_learned(tmp_path, array):
    (plan,) = plans_of(Settings(models=tmp_path / "models", learn=100))
    manager, runtime = ModelManager(plan, None), Runtime(None, plan.settings.detection, devices=DeviceRegistry(10))
    readings = readings_of(array.sample(200))
    readings.values[:100] = 0
    manager.update(runtime, START)
    runtime.receive([(0, batch(messages_of(readings)), START)])
    hours = iter(range(0, 10**9, 3600))
    model = until(lambda: manager.poll(runtime, next(hours)) or manager.successor)
    assert model.fitted_on.start == "2026-03-10T08:01:40Z"


def test_kept_readings_that_the_next_run_cannot_score_are_counted(broker, start_service, tmp_path, model):
    client, service = broker.client(), start_service("--broker", broker.url, "--learn", 100)
    client.publish_all([("sensors/p7/readings", json.dumps([n, 1, 2])) for n in range(10)])
    service.reaches("messages_received_total", 10)
    service.stop()
    Registry(tmp_path / "models").add(model)
    service.start()
    assert service.metric("messages_rejected_total") == 10


@pytest.mark.parametrize("channels", ["a", "a,a,b"])
def test_channels_that_can_never_be_fitted_are_refused_at_the_start(broker, start_service, channels):
    service = start_service("--broker", broker.url, "--learn", 50, "--channels", channels, ready=False)
    assert service.process.wait(60) == 2
    assert "--channels" in service.log


def test_what_a_full_backlog_dropped_is_not_counted_again_in_a_replay(monkeypatch):
    monkeypatch.setattr("gateway.engine.backlog.FULL", 500)
    first, second = (Runtime(None, Settings().detection, devices=DeviceRegistry(10)) for _ in range(2))
    first.open([Settings()])
    first.receive([(0, batch([("sensors/p7/readings", "[1, 2, 3]")] * 20), START)])
    replay(second, entry_of(first, first.settle(START)))
    assert first.backlog.dropped
    assert (second.backlog.kept, second.backlog.dropped) == (first.backlog.kept, 0)
