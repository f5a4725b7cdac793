"""Crashes and restarts on the gateway's own side of the uplink."""

import json
import os
import sqlite3
import threading
from contextlib import closing

import pytest

from gateway.live.serve import Gateway
from gateway.settings import Settings
from gateway.store.registry import Registry
from gateway.web.server import WebServer
from tests.support.command import run_command
from tests.support.crashes import kill_while_publishing
from tests.support.data import fitted, readings_of
from tests.support.mqtt import free_port
from tests.support.outcome import Heard, assert_undisturbed, eventful
from tests.support.proxy import Proxy
from tests.support.service import messages_of


@pytest.fixture
def biased(array):
    """One device, whose ch03 goes wrong and stays so."""
    readings = readings_of(array.sample(300))
    readings.values[100:, 2] += 4
    return readings


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_kill_9_at_random_moments_changes_nothing(broker, start_service, model, array, version):
    client, readings = broker.client("pca/#"), eventful(array, 6000)
    service = start_service("--broker", broker.url, "--flush", 0.7, "--mqtt-version", version)
    kill_while_publishing(service, client, messages_of(readings), kills=5, seed=version)
    assert_undisturbed(service, client, model, readings)


def test_a_restart_of_the_local_broker_changes_nothing(broker, start_service, model, array):
    client, readings = broker.client("pca/#"), eventful(array, 3000)
    service = start_service("--broker", broker.url, "--flush", 0.2)
    messages = messages_of(readings)
    for start in (0, 1000):
        client.publish_all(messages[start : start + 1000])
        broker.stop()
        broker.start()
        client.publish("elsewhere", b"back")  # while paho reconnects, a new message can overtake those that it holds
    client.publish_all(messages[2000:])
    assert_undisturbed(service, client, model, readings)
    assert service.metric("losses_total") == 0


@pytest.mark.parametrize("timed", [True, False])
def test_readings_whose_acknowledgements_were_lost_are_not_scored_twice(broker, start_service, timed):
    client = broker.client()
    # Without times these are all alike, and each is news all the same.
    messages = [
        ("sensors/p7/readings", json.dumps({"ts": n if timed else None, "values": [1] * 16})) for n in range(30)
    ]
    with Proxy(broker.port) as proxy:
        service = start_service("--broker", proxy.url)
        proxy.mode = "deaf"
        client.publish_all(messages[:20])
        service.reaches("readings_scored_total", 20)
        service.kill()
        proxy.cut()
        service.start()
        client.publish_all(messages[20:])
        service.reaches("readings_repeated_total", 20)
        service.reaches("readings_scored_total", 10)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_an_active_alarm_survives_with_no_second_raise(broker, start_service, biased, array, how):
    client, messages = broker.client("pca/#"), messages_of(biased)
    service = start_service("--broker", broker.url)
    client.publish_all(messages[:200])
    raised = service.until(lambda: client.latest("pca/gateway/alarms/sim01"))
    getattr(service, how)()
    client.publish_all(messages[200:])
    service.start()
    service.reaches("devices", 1, condition="alarm")
    client.publish_all(messages_of(readings_of(array.sample(600)).take(slice(300, None))))
    service.until(lambda: client.latest("pca/gateway/alarms/sim01")["state"] == "cleared")
    assert {event["id"] for event in client.documents("pca/gateway/alarms/#")} == {raised["id"]}


def test_scores_left_by_a_crash_keep_their_model_when_the_next_run_has_another(
    start_broker, start_service, tmp_path, model, array, biased
):
    local, upstream = start_broker(), start_broker()
    listener = upstream.client("pca/#")
    service = start_service("--broker", local.url, "--upstream", f"mqtt://127.0.0.1:{free_port()}")
    local.client().publish_all(messages_of(biased))
    service.reaches("readings_scored_total", 300)
    service.kill()
    Registry(tmp_path / "models").add(fitted(array.sample(500)[:, :8], name="fan"))
    service.start("--model", "fan", "--upstream", upstream.url)
    heard = Heard(listener, model)
    service.until(lambda: len(heard.update().readings) == 300)
    assert [(e["state"], e.get("reason")) for e in heard.events.values()] == [
        ("raised", None),
        ("cleared", "rebaselined"),
    ]
    assert {m["name"] for m in listener.documents("pca/gateway/models/#")} == {"pump", "fan"}


def test_a_forgotten_session_is_reported_and_retained_topics_return(start_broker, start_service, biased):
    broker = start_broker("persistence false")
    service = start_service("--broker", broker.url)
    broker.client().publish_all(messages_of(biased)[:200])
    service.reaches("readings_scored_total", 200)
    broker.stop()
    broker.start("persistence false")
    service.reaches("losses_total", 1, cause="session_lost")
    client = broker.client("pca/#")
    service.until(lambda: client.latest("pca/gateway/state/sim01").get("condition") == "alarm")
    service.until(lambda: client.latest("pca/gateway/models/pump/v1"))
    client.publish_all(messages_of(biased)[200:])
    service.reaches("readings_scored_total", 300)


def test_what_the_broker_drops_from_a_full_queue_is_reported(start_broker, start_service, biased):
    broker = start_broker("max_queued_messages 100", "sys_interval 1")
    client = broker.client("pca/gateway/status", "$SYS/broker/publish/messages/dropped")
    service = start_service("--broker", broker.url, ready=False)
    service.until(lambda: client.payloads("$SYS/#"))
    service.until_ready()
    service.stop()
    client.publish_all(messages_of(biased))
    service.start()
    service.until(lambda: service.metric("readings_scored_total") + service.metric("losses_total") >= 300)
    assert 0 < service.metric("losses_total", cause="broker_queue") < 300
    service.until(lambda: client.latest("pca/gateway/status")["losses"]["broker_queue"])
    assert "max_queued_messages" in service.log


def test_a_changed_filter_is_unsubscribed(broker, start_service):
    client, service = broker.client(), start_service("--broker", broker.url)
    service.kill()
    service.start("--topic", "plant/{device}")
    client.publish_all([("sensors/p7/readings", json.dumps([0] * 16)), ("plant/p7", json.dumps([0] * 16))])
    service.reaches("readings_scored_total", 1)
    assert service.metric("messages_received_total") == 1


@pytest.mark.parametrize("victim", ["snapshot.npz", "gateway.db"])
def test_damaged_state_is_set_aside_and_announced(broker, start_service, tmp_path, biased, victim):
    client, messages = broker.client("pca/#"), messages_of(biased)
    service = start_service("--broker", broker.url)
    client.publish_all(messages[:50])
    service.reaches("readings_scored_total", 50)
    service.stop()
    with (tmp_path / "state" / victim).open("r+b") as file:
        file.write(b"\xff" * 5000)
    client.publish_all(messages[50:])
    service.start()
    service.reaches("readings_scored_total", 250)
    service.until(lambda: client.latest("pca/gateway/status").get("losses", {}).get("state_damaged") == 1)
    assert "is damaged" in service.log
    assert (tmp_path / "state" / "damaged" / victim).exists()


def test_unsent_alarms_outlive_damage_to_the_rest(start_broker, start_service, tmp_path, biased):
    local, upstream = start_broker(), start_broker()
    listener = upstream.client("pca/gateway/alarms/#")
    service = start_service("--broker", local.url, "--upstream", f"mqtt://127.0.0.1:{free_port()}")
    local.client().publish_all(messages_of(biased))
    service.reaches("readings_scored_total", 300)
    service.stop()
    with closing(sqlite3.connect(tmp_path / "state" / "gateway.db")) as database, database:
        database.execute("UPDATE outbox SET payload = zeroblob(size) WHERE topic = CAST('scores' AS BLOB)")
    service.start("--upstream", upstream.url)
    service.logs("fails its checksum")
    service.until(lambda: listener.latest("#").get("state") == "raised")
    service.until(lambda: service.metric("losses_total", cause="state_damaged"))


def test_a_second_process_on_one_state_folder_is_refused(broker, start_service, tmp_path):
    start_service("--broker", broker.url)
    second = run_command("run", "--broker", broker.url, "--http", "127.0.0.1:0", cwd=tmp_path, status=2)
    assert "Another pca-gateway is using state" in second.stderr


def test_a_duplicate_id_is_explained(broker, start_service):
    first = start_service("--broker", broker.url)
    start_service("--broker", broker.url, "--state", "other", ready=False)
    first.logs("give each gateway its own --id")


def test_a_dead_link_to_the_broker_makes_no_device_silent(broker, start_service, biased):
    client = broker.client()
    with Proxy(broker.port) as proxy:
        service = start_service("--broker", proxy.url, "--keepalive", 13)
        client.publish_all(messages_of(biased)[:2])
        service.reaches("readings_scored_total", 2)
        proxy.mode = "dead"
        service.logs("Lost the connection")
        assert "(silent)" not in service.log


@pytest.mark.parametrize("damage", ["header", "directory"])
def test_a_snapshot_damaged_in_its_bookkeeping_is_set_aside(broker, start_service, tmp_path, array, damage):
    service, path = start_service("--broker", broker.url), tmp_path / "state" / "snapshot.npz"
    broker.client().publish_all(messages_of(readings_of(array.sample(1000))))
    service.reaches("readings_scored_total", 1000)
    service.stop()
    content = bytearray(path.read_bytes())
    if damage == "header":  # of an array too long for its checksum to be checked first
        content[content.index(b"}", content.index(b"repeats.fingerprints.npy"))] = ord("(")
    else:  # the first entry's comment becomes so long that it hides the others
        content[content.rindex(b"PK\x01\x02", 0, content.rindex(b"position.npy")) + 33] = 0x40
    path.write_bytes(content)
    service.start()
    service.logs("is damaged")


def test_a_failed_snapshot_after_a_model_is_dropped_is_not_taken_for_damage(broker, start_service, tmp_path, array):
    service = start_service("--broker", broker.url, "--topic", "p/{device}/{channel}", "--interval", 3600)
    broker.client().publish_all([(f"p/7/ch{n:02}", "1.5") for n in range(1, 15)])
    service.reaches("messages_received_total", 14)
    service.stop()
    Registry(tmp_path / "models").add(fitted(array.sample(500)[:, :8], name="fan"))
    (obstacle := tmp_path / "state" / ".snapshot.npz.draft").mkdir()
    service.start("--model", "fan", ready=False)
    assert service.process.wait(60) == 2
    obstacle.rmdir()
    service.start("--model", "fan")
    assert service.metric("losses_total") == 0


def test_alarms_left_for_a_dropped_upstream_come_before_newer_ones(broker, start_service, tmp_path, array, biased):
    client = broker.client("pca/gateway/alarms/#")
    service = start_service("--broker", broker.url, "--upstream", f"mqtt://127.0.0.1:{free_port()}")
    client.publish_all(messages_of(biased))
    service.until(lambda: client.latest("#"))
    service.stop()
    Registry(tmp_path / "models").add(fitted(array.sample(500)[:, :8], name="fan"))
    service.start("--model", "fan", "--upstream", broker.url)
    service.until(lambda: len(client.documents("#")) >= 3)
    assert client.latest("#")["state"] == "cleared"


def test_status_says_that_the_upstream_is_down_and_what_waits(broker, start_service, tmp_path, biased):
    service = start_service("--broker", broker.url, "--upstream", f"mqtt://127.0.0.1:{free_port()}")
    broker.client().publish_all(messages_of(biased))
    service.until(lambda: service.metric("outbox_alarms"))
    text = run_command("status", cwd=tmp_path).stdout
    assert "Cannot reach" in text
    assert "Waiting to be sent" in text


def test_retained_readings_at_a_start_are_no_sign_that_everything_is_rejected(broker, start_service, tmp_path, biased):
    broker.client().publish(*messages_of(biased)[0], retain=True)
    service = start_service("--broker", broker.url)
    service.reaches("messages_rejected_total", 1, reason="retained")
    run_command("status", cwd=tmp_path)  # answered after a commit, which sets the condition
    assert service.metric("condition", condition="waiting")


def test_a_dropped_models_states_are_removed_upstream_after_a_further_restart(
    start_broker, start_service, tmp_path, array, biased
):
    local, upstream = start_broker(), start_broker()
    listener = upstream.client("pca/gateway/#")
    service = start_service("--broker", local.url, "--upstream", upstream.url)
    local.client().publish_all(messages_of(biased))
    service.until(lambda: listener.latest("pca/gateway/state/sim01").get("condition") == "alarm")
    service.stop()
    Registry(tmp_path / "models").add(fitted(array.sample(500)[:, :8], name="fan"))
    service.start("--model", "fan", "--upstream", f"mqtt://127.0.0.1:{free_port()}")
    service.stop()
    service.start("--model", "fan")
    service.until(lambda: listener.payloads("pca/gateway/state/sim01")[-1] == b"")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dead_thread_ends_the_service_with_an_error(broker, tmp_path, model, monkeypatch):
    Registry(tmp_path / "models").add(model)
    monkeypatch.setattr(WebServer, "service_actions", lambda _: 1 / 0)
    settings = Settings(broker=broker.url, models=tmp_path / "models", state=tmp_path / "state", http="127.0.0.1:0")
    with pytest.raises(RuntimeError, match="HTTP thread has died"):
        Gateway(settings).serve(threading.Event())


@pytest.mark.parametrize("change", [["--method", "textbook"], ["--sensitivity", "low"], ["--unit", "ch03=bar"]])
def test_an_alarm_is_cleared_once_under_its_id_when_the_settings_change_after_a_kill(
    broker, start_service, tmp_path, biased, array, change
):
    client, service = broker.client("pca/#"), start_service("--broker", broker.url)
    client.publish_all(messages_of(biased))
    service.reaches("readings_scored_total", 300)
    raised = service.until(lambda: client.latest("pca/gateway/alarms/sim01"))
    service.kill()
    service.start(*change)
    assert service.metric("devices", condition="alarm") == 1
    client.publish_all(messages_of(readings_of(array.sample(900)).take(slice(300, None))))
    service.until(lambda: client.latest("pca/gateway/alarms/sim01")["state"] == "cleared")
    assert {event["id"] for event in client.documents("pca/gateway/alarms/#")} == {raised["id"]}


def test_a_cleared_alarm_and_who_accepted_it_are_still_known_after_a_kill(broker, start_service, tmp_path, biased):
    service = start_service("--broker", broker.url)
    broker.client().publish_all(messages_of(biased))
    service.reaches("readings_scored_total", 300)
    run_command("rebaseline", "sim01", cwd=tmp_path, env=os.environ | {"SUDO_USER": "ann"})
    service.kill()
    service.start()
    (alarm,) = json.loads(run_command("status", "--json", cwd=tmp_path).stdout)["log"]
    assert [(action["what"], action["user"]) for action in alarm["actions"]] == [("rebaseline", "ann")]
    (shown,) = json.loads(service.get("/past.json")[1])["rows"]
    assert (shown["id"], shown["reason"]) == (alarm["raised"]["id"], "rebaselined")
