"""Models changing under a running gateway, routes, and maintenance."""

import json
import stat

import pytest

from gateway.store.registry import Registry
from tests.support.command import run_command
from tests.support.data import fitted, readings_of
from tests.support.service import messages_of


def model_status(client):
    return client.latest("pca/gateway/status").get("models", [{}])[0]


def test_a_damaged_or_mismatched_version_leaves_the_old_one_running(broker, start_service, tmp_path, array):
    client, service = broker.client("pca/#"), start_service("--broker", broker.url, "--running", "ch16 > -99")
    registry = Registry(tmp_path / "models")
    registry.add(fitted(array.sample(300)[:, :8], version=2))
    registry.promote("pump", 2)
    service.until(lambda: "needs 'ch16' among the channels" in (model_status(client).get("problem") or ""))
    registry.add(fitted(array.sample(300), version=3)).write_text("{")
    (tmp_path / "models/pump/active.json").write_text('{"promoted": [1, 3]}')
    service.until(lambda: "not a valid model" in model_status(client)["problem"])
    service.kill()
    service.start()  # as after a power cut: it must come up all the same
    service.logs("pump@v1 goes on running")
    client.publish_all(messages_of(readings_of(array.sample(5))))
    service.reaches("readings_scored_total", 5)
    assert service.metric("model_version") == service.metric("model_problem") == 1


def test_a_promotion_and_a_rollback_keep_an_active_alarm(broker, start_service, tmp_path, array):
    client, service = (
        broker.client("pca/#"),
        start_service("--broker", broker.url, "--encoding", "json", "--flush", 0.1),
    )
    registry, readings = Registry(tmp_path / "models"), readings_of(array.sample(1200))
    readings.values[100:900, 2] += 3
    registry.add(fitted(array.sample(1000), version=2))
    for start, change, version in (
        (0, None, 1),
        (400, lambda: registry.promote("pump", 2), 2),
        (800, lambda: registry.rollback("pump"), 1),
    ):
        if change:
            change()
        service.until(lambda wanted=version: model_status(client).get("model") == f"pump@v{wanted}")
        client.publish_all(messages_of(readings)[start : start + 400])
        service.reaches("readings_sent_total", start + 400)
    service.until(lambda: client.latest("pca/gateway/alarms/sim01").get("reason"))
    assert [event.get("reason") for event in client.documents("pca/gateway/alarms/#")] == [None, "recovered"]
    versions = [frame["model"][-1] for frame in client.documents("pca/gateway/scores") for _ in frame["readings"]]
    assert "".join(versions) == "1" * 400 + "2" * 400 + "1" * 400


def test_while_learning_a_silent_device_is_reported_and_stays_so_once_scoring_starts(
    broker, start_service, tmp_path, array
):
    (tmp_path / "models").mkdir()
    client, service = broker.client("pca/#"), start_service("--broker", broker.url, "--learn", 300)
    client.publish_all(
        [("sensors/quiet/readings", json.dumps({"ts": 1.7e9 + n / 2, "values": [n] * 16})) for n in range(5)]
    )
    service.until(lambda: client.latest("pca/gateway/alarms/quiet").get("kind") == "silent")
    client.publish_all(messages_of(readings_of(array.sample(300))))
    service.reaches("readings_scored_total", 305)
    service.until(lambda: client.latest("pca/gateway/state/quiet")["model"] == "learned@v1")
    assert client.latest("pca/gateway/state/quiet")["condition"] == "silent"
    assert len(client.documents("pca/gateway/alarms/quiet")) == 1


def test_a_topic_for_each_sensor_can_be_learned(broker, start_service, tmp_path, array):
    (tmp_path / "models").mkdir()
    client, service = (
        broker.client(),
        start_service("--broker", broker.url, "--learn", 100, "--topic", "p/{device}/{channel}"),
    )
    rows = enumerate(array.sample(120)[:, :4].tolist())
    client.publish_all(
        [
            (f"p/7/{c}", json.dumps({"ts": 60 * n + at, "value": row[at]}))
            for n, row in rows
            for at, c in enumerate("abcd")
        ]
    )
    service.reaches("readings_scored_total", 120)
    assert Registry(tmp_path / "models").load(None).channels == list("abcd")


def test_a_shelved_alarm_that_is_still_active_is_published_when_the_time_is_up(broker, start_service, tmp_path, array):
    client, service = broker.client("pca/#"), start_service("--broker", broker.url)
    readings = readings_of(array.sample(500))
    readings.values[100:200, 2] += 3
    readings.values[400:, 7] += 3
    client.publish_all(messages_of(readings)[:50])
    service.reaches("readings_scored_total", 50)
    run_command("shelve", "sim*", "--for", "1h", cwd=tmp_path)
    client.publish_all(messages_of(readings)[50:])
    service.reaches("readings_scored_total", 500)
    service.until(lambda: client.latest("pca/gateway/state/sim01")["alarms"])
    assert client.latest("pca/gateway/state/sim01")["shelved_until"]
    assert not client.documents("pca/gateway/alarms/#")
    run_command("shelve", "sim01", "--for", "1s", cwd=tmp_path)
    (event,) = service.until(lambda: client.documents("pca/gateway/alarms/#"))
    assert (event["state"], event["channels"][0]["name"]) == ("raised", "ch08")
    assert "Maintenance by" in service.log
    assert stat.S_IMODE((tmp_path / "state/control").stat().st_mode) == 0o700
    assert "not heard of a device" in run_command("rebaseline", "sim02", cwd=tmp_path, status=2).stderr
    service.stop()
    assert "No gateway is running" in run_command("status", cwd=tmp_path, status=2).stderr


def test_a_forgotten_device_is_cleared_and_stays_away_until_it_reports(broker, start_service, tmp_path, array):
    client, service = broker.client("pca/#"), start_service("--broker", broker.url)
    readings = readings_of(array.sample(404), devices=2)
    readings.values[201::2, 2] += 3
    client.publish_all(messages_of(readings)[:400])
    service.reaches("readings_scored_total", 400)
    run_command("forget", "sim02", cwd=tmp_path)
    service.kill()
    service.start()
    service.until(lambda: client.payloads("pca/gateway/state/sim02")[-1] == b"")
    service.until(lambda: client.latest("pca/gateway/alarms/sim02")["state"] == "cleared")
    assert service.metric("devices") == 1
    client.publish_all(messages_of(readings)[400:])
    service.reaches("devices", 1, condition="learning")


def test_devices_of_two_models_may_share_a_name(broker, start_service, tmp_path, model, array):
    for each in (model, fitted(array.sample(300)[:, :4], "fan")):
        Registry(tmp_path / "models").add(each)
    routes = [("north/pump/{device}", "pump"), ("south/pump/{device}", "pump"), ("+/fan/{device}", "fan")]
    (tmp_path / "gateway.toml").write_text("".join(f'[[route]]\ntopic = "{t}"\nmodel = "{m}"\n' for t, m in routes))
    client, service = broker.client(), start_service("--broker", broker.url, "--config", "gateway.toml")
    for _ in range(2):
        sent = (("north/pump/1", 16), ("south/pump/2", 16), ("north/fan/1", 4))
        client.publish_all([(topic, json.dumps(array.sample(1)[0, :width].tolist())) for topic, width in sent])
        service.reaches("readings_scored_total", 3)
        devices = json.loads(run_command("status", "--json", cwd=tmp_path).stdout)["devices"]
        assert {each["device"]: each["model"] for each in devices} == {
            "1": "pump@v1",
            "2": "pump@v1",
            "1 (fan)": "fan@v1",
        }
        service.kill()
        service.start()


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ('{topic = "a/#"}, {topic = "a/{device}"}', "can match the same topic"),
        ('{topic = "a"}, {topic = "b", sensitivity = "low"}', "differ in sensitivity"),
        ('{topic = "a", brokers = "b"}', "Unknown setting brokers in route 1"),
    ],
)
def test_routes_that_cannot_work_are_refused(tmp_path, model, routes, message):
    Registry(tmp_path / "models").add(model)
    (tmp_path / "gateway.toml").write_text(f"route = [{routes}]")
    assert message in run_command("run", "--config", "gateway.toml", cwd=tmp_path, status=2).stderr


def test_an_empty_or_garbled_name_changes_no_baseline(broker, start_service, tmp_path, array):
    service = start_service("--broker", broker.url)
    broker.client().publish_all(messages_of(readings_of(array.sample(1))))
    service.reaches("readings_scored_total", 1)
    assert "has no channel" in run_command("rebaseline", "sim01", "--channel", "", cwd=tmp_path, status=2).stderr
    assert "UTF-8" in run_command("rebaseline", "sim\udcff", cwd=tmp_path, status=2).stderr
