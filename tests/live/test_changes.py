"""Rules in the service, and changes of settings and sensors while it runs."""

import json
import signal
import time

import numpy as np
import polars as pl
import pytest

from gateway.records import SECOND
from gateway.store.history import read_history
from gateway.store.incidents import without_incidents
from gateway.store.registry import Registry
from tests.support.command import run_command
from tests.support.data import readings_of

RULES = """
[[rule]]
when = "ch01 > 100"

[[rule]]
when = "running == true and mode != 'purge' and oil < 5"
for = "20s"
severity = "critical"
message = "Running with no oil"
devices = "sim*"
"""


def rows_of(readings, channels, **more):
    """Each reading with named values. Each of `more` is a function of the row's number."""
    return [
        {"device": readings.names[device], "ts": stamp / SECOND, **dict(zip(channels, values, strict=True))}
        | {name: value(at) for name, value in more.items()}
        for at, (device, stamp, values) in enumerate(
            zip(readings.device, readings.time.tolist(), readings.values.tolist(), strict=True)
        )
    ]


def messages(rows):
    return [
        (f"sensors/{row['device']}/readings", json.dumps({k: v for k, v in row.items() if k != "device"}))
        for row in rows
    ]


def events(client):
    found = client.documents("pca/gateway/alarms/#")
    return [each for each in {(e["id"], e["state"]): e for e in found}.values() if each["severity"] != "advisory"]


def status(folder):
    return json.loads(run_command("status", "--json", cwd=folder).stdout)


@pytest.fixture
def dry(array, model):
    """The oil is gone from the 50th reading to the 150th, but it only matters from the 100th."""
    return rows_of(
        readings_of(array.sample(200)),
        model.channels,
        running=lambda at: at >= 70,
        mode=lambda at: "purge" if at < 100 else "auto",
        oil=lambda at: 0 if 50 <= at < 150 else 9,
    )


def test_rules_give_the_same_events_in_run_and_score_and_through_a_kill(broker, start_service, tmp_path, dry):
    (tmp_path / "gateway.toml").write_text(RULES)
    client, service = broker.client("pca/#"), start_service("--broker", broker.url, "--config", "gateway.toml")
    client.publish_all(messages(dry[:110]))
    service.reaches("readings_scored_total", 110)
    service.kill()
    service.start()
    client.publish_all(messages(dry[110:]))
    service.until(lambda: len(events(client)) == 2)
    pl.DataFrame(dry).write_csv(tmp_path / "dry.csv")
    run_command("score", "dry.csv", "--config", "gateway.toml", "--out", "o.csv", "--events", "e.jsonl", cwd=tmp_path)
    scored = [json.loads(line) for line in (tmp_path / "e.jsonl").read_text().splitlines()]
    assert [each | {"q": 0} for each in scored] == [each | {"q": 0} for each in events(client)]
    assert (scored[0]["time"], scored[0]["message"]) == (
        "2026-03-10T08:02:00Z",
        "sim01: Running with no oil (oil reads 0).",
    )


@pytest.mark.parametrize("learn", ["1000", "7d"])
def test_rules_work_before_there_is_a_model(broker, start_service, tmp_path, dry, learn):
    (tmp_path / "gateway.toml").write_text(RULES)
    (tmp_path / "models").mkdir()
    client = broker.client("pca/#")
    service = start_service("--broker", broker.url, "--config", "gateway.toml", "--learn", learn)
    client.publish_all(messages(dry[:130]))
    service.until(lambda: events(client))
    service.kill()
    service.start()
    client.publish_all(messages(dry[130:]))
    service.until(lambda: len(events(client)) == 2)
    assert [(each["kind"], each["time"][14:19]) for each in events(client)] == [("rule", "02:00"), ("rule", "02:32")]


def test_sighup_reloads_rules_and_says_what_it_cannot_do(broker, start_service, tmp_path, dry):
    def reload(text, said):
        config.write_text(text)
        before = service.log.count(said)
        service.process.send_signal(signal.SIGHUP)
        service.until(lambda: service.log.count(said) > before)

    (config := tmp_path / "gateway.toml").write_text("")
    client, service = broker.client("pca/#"), start_service("--broker", broker.url, "--config", "gateway.toml")
    reload(f'sensitivity = "low"\nkeepalive = 5\n{RULES}\n[[rule]]\nwhen = "oyl < 1"', "need a restart: keepalive.")
    reload('[[rule]]\nwhen = "oil <"', "the old ones stay in use")
    client.publish_all(messages(dry[:130]))
    service.until(lambda: events(client))
    service.logs("No reading has had a value for oyl")
    assert len(status(tmp_path)["notices"]) == 2  # the bad file, and the misspelt name
    reload("", "Reloaded")
    service.until(lambda: len(events(client)) == 2)
    assert events(client)[1]["reason"] == "rebaselined"
    # Removing a rule does not say that its alarm was normal running.
    assert without_incidents(*read_history(tmp_path / "state", "pump"), tmp_path / "state")[1] == 1


def test_a_sensor_is_added_and_another_removed_without_a_restart_or_a_lost_alarm(
    broker, start_service, tmp_path, array, model
):
    readings = readings_of(array.sample(3000), devices=2)
    readings.values[(readings.device == 1) & (np.arange(3000) >= 1200) & (np.arange(3000) < 2600), 8] += 4
    rows = rows_of(readings, model.channels, oil=lambda at: 2 * readings.values[at, 0] + at % 7 / 20)
    client, service = broker.client("pca/#"), start_service("--broker", broker.url)
    for start in range(0, 200, 10):
        client.publish_all(messages(rows[start : start + 10]))
        service.reaches("readings_scored_total", start + 10)
        time.sleep(0.25)  # messages are only sampled for new sensors
        if "Readings have oil" in service.log:
            break
    service.logs("Readings have oil")
    client.publish_all(messages(rows[start + 10 : 1400]))
    service.reaches("readings_scored_total", 1400)
    (raised,) = service.until(lambda: events(client))

    history, channels = read_history(tmp_path / "state", "pump")
    sound, alarms = without_incidents(history, channels, tmp_path / "state")
    assert alarms == 1
    assert 1250 < len(sound) < 1310
    chosen = ",".join([*model.channels[1:], "oil"])
    run_command("fit", "state", "--name", "pump", "--channels", chosen, cwd=tmp_path)
    assert Registry(tmp_path / "models").load("pump@v2").pca.mean[7] == pytest.approx(
        sound.values[:, 8].mean(), abs=0.1
    )
    assert "It lacks ch01." in run_command("models", "promote", "pump", "v2", cwd=tmp_path).stdout
    service.logs("Scoring with pump@v2")
    client.publish_all(messages(rows[1400:2600]))
    service.reaches("readings_scored_total", 2600)
    service.kill()
    service.start()
    assert {each["state"] for each in events(client)} == {"raised"}
    client.publish_all(messages(rows[2600:]))
    cleared = service.until(lambda: [each for each in events(client) if each["state"] == "cleared"])
    assert (cleared[0]["id"], cleared[0]["reason"], cleared[0]["model"]) == (raised["id"], "recovered", "pump@v2")
    assert {each["channels"][0]["name"] for each in events(client)} == {"ch09"}
