"""Real gateways and a real receiver: a model that is fitted again, a folder copied back, and two plants of one id."""

import shutil

import polars as pl

from gateway.records import SECOND
from gateway.store.registry import Registry
from tests.support.data import fitted, readings_of
from tests.support.mqtt import free_port
from tests.support.receiver import Reconstruct
from tests.support.service import Service, messages_of


def written(receiver, count):
    receiver.until(lambda: receiver.stdout.read_text().count("\n") > count)
    receiver.stop()
    return pl.read_csv(receiver.stdout)


def test_a_backlog_decodes_after_its_model_is_fitted_again_and_a_copied_back_state_loses_nothing(
    start_broker, start_service, tmp_path, array
):
    local, far, readings = start_broker(), start_broker(), readings_of(array.sample(300))
    readings.time[150] += 365 * 86_400 * SECOND
    sensors, messages = local.client(), messages_of(readings)
    with Reconstruct(tmp_path, "--broker", far.url, "--models", "none", "--state", "far").start() as receiver:
        service = start_service("--broker", local.url, "--flush", 0, "--upstream", f"mqtt://127.0.0.1:{free_port()}")
        sensors.publish_all(messages[:100])
        service.reaches("readings_scored_total", 100)
        service.stop()
        shutil.rmtree(tmp_path / "models")
        Registry(tmp_path / "models").add(fitted(array.sample(500)))
        shutil.copytree(tmp_path / "state", tmp_path / "copy")
        for turn in (1, 2):
            service.start("--upstream", far.url)
            sensors.publish_all(messages[100 * turn : 100 * turn + 100])
            service.reaches("readings_sent_total", 200)
            service.stop()
            shutil.rmtree(tmp_path / "state")
            shutil.copytree(tmp_path / "copy", tmp_path / "state")
        times = written(receiver, 300)["time"].str.to_datetime(time_zone="UTC").dt.epoch("us")
    assert (len(times), times.n_unique()) == (300, 300)


def test_two_plants_with_the_default_id_are_kept_apart_and_both_ends_say_so(start_broker, tmp_path, model, array):
    far, near = start_broker(), [start_broker(), start_broker()]
    for name in "ab":
        Registry(tmp_path / name / "models").add(model)
    with (
        Reconstruct(tmp_path, "--broker", far.url, "--gateway-column").start() as receiver,
        Service(tmp_path / "a", "--broker", near[0].url, "--upstream", far.url, "--flush", 0, ready=False) as one,
        Service(tmp_path / "b", "--broker", near[1].url, "--upstream", far.url, "--flush", 0, ready=False) as other,
    ):
        receiver.logs("Two gateways have the id 'gateway'")
        for service, broker in zip((one, other), near, strict=True):
            service.logs("also has the id 'gateway'")
            service.until_ready()
            broker.client().publish_all(messages_of(readings_of(array.sample(50))))
        counts = dict(written(receiver, 100)["gateway"].value_counts().rows())
        assert [service.log.count(f"Connected to {far.url}") for service in (one, other)] == [1, 1]
    assert (counts.pop("gateway"), *counts.values()) == (50, 50)
