"""State folders that 0.1.0 left when it was killed, with alarms that its last snapshot does not have.

The archives are never made again. They came from: python -m tests.store.test_migration CHECKOUT_OF_0.1.0
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from gateway.offline.synthetic import SensorArray
from gateway.store.history import read_history
from gateway.store.migration import migrate
from gateway.store.registry import Registry
from gateway.store.state import StateFolder
from tests.support.command import run_command
from tests.support.data import readings_of
from tests.support.mqtt import Mosquitto, free_port
from tests.support.outcome import Heard
from tests.support.service import Service, messages_of

RELEASED = Path(__file__).with_name("released")
ARCHIVES = RELEASED / "killed-v1"
SNAPSHOT_AT, KILLED_AT, STEPS = 60, 250, 900  # in readings of each device


def story():
    """Three devices. The second has a fault across the snapshot; the others have one across the kill."""
    array = SensorArray(0, channels=6)
    array.sample(1000)  # what the model was fitted on
    readings = readings_of(array.sample(3 * STEPS), devices=3)
    values = readings.values.reshape(STEPS, 3, 6)
    values[150:400, 0, 2] += 4
    values[30:90, 1, 4] += 4
    values[150:400, 2, 0] += 4
    return messages_of(readings)


def unpack(name, folder):
    """Returns what the local broker had at the kill: its retained states by topic, and the alarm events."""
    shutil.unpack_archive(ARCHIVES / f"{name}.zip", folder)
    heard = json.loads((folder / "heard.json").read_text())
    return heard["states"], heard["events"]


def raise_of(device, events):
    return next(event for event in events if (event["device"], event["state"]) == (device, "raised"))


@pytest.mark.parametrize("holder", ["local", "upstream"])
def test_an_alarm_that_only_a_broker_remembers_is_cleared_under_its_id(holder, tmp_path, start_broker, start_service):
    states, events = unpack("sent", tmp_path)
    brokers = {"local": start_broker(), "upstream": start_broker()}
    brokers[holder].client().publish_all(states.items(), retain=True)
    client = brokers["local"].client("pca/#")
    service = start_service("--broker", brokers["local"].url, "--upstream", brokers["upstream"].url)
    assert raise_of("sim01", events)["id"] in run_command("status", "--json", cwd=tmp_path).stdout
    client.publish_all(story()[3 * KILLED_AT : 3 * 390])
    service.reaches("readings_scored_total", 3 * (390 - KILLED_AT))
    assert service.metric("device_condition", device="sim01", condition="alarm")
    service.kill()
    service.start()
    client.publish_all(story()[3 * 390 :])
    service.reaches("devices", 3, condition="normal")
    (cleared,) = service.until(lambda: client.documents("pca/gateway/alarms/sim01"))
    assert (cleared["id"], cleared["reason"]) == (raise_of("sim01", events)["id"], "recovered")
    assert not client.documents("pca/gateway/alarms/sim03")  # its raise was withheld, so its clear is too
    assert all(event["state"] == "cleared" for event in client.documents("pca/gateway/alarms/#"))
    assert service.metric("losses_total") == 0


def test_a_backlog_arrives_and_its_alarms_carry_on(tmp_path, start_broker, start_service):
    unpack("unsent", tmp_path)
    local, upstream = start_broker(), start_broker()
    heard = Heard(upstream.client("pca/#"), Registry(tmp_path / "models").load("pump"))
    service = start_service("--broker", local.url, "--upstream", upstream.url, "--flush", 0.1)
    run_command("shelve", "sim03", "--for", "0", cwd=tmp_path)
    local.client().publish_all(story()[3 * KILLED_AT :])
    service.until(lambda: len(heard.update().readings) == 3 * STEPS and len(heard.events) >= 6)
    for device in ("sim01", "sim02", "sim03"):
        raised, cleared = (event for event in heard.events.values() if event["device"] == device)
        assert (raised["state"], cleared["id"], cleared["reason"]) == ("raised", raised["id"], "recovered")
    assert service.metric("losses_total") == 0


def test_messages_kept_for_learning_are_learned_and_scored(tmp_path, broker, start_service):
    unpack("learning", tmp_path)
    service = start_service("--broker", broker.url, "--learn", 900, "--flush", 0.1)
    assert "750 of 900 readings" in run_command("status", cwd=tmp_path).stdout
    broker.client().publish_all(story()[3 * KILLED_AT : 900])
    service.reaches("readings_sent_total", 900)


def test_an_interrupted_migration_is_made_again(tmp_path):
    states, events = unpack("sent", tmp_path)
    with pytest.raises(SystemExit):
        migrate(tmp_path / "state", lambda _: sys.exit())
    with closing(sqlite3.connect(tmp_path / "state/gateway.db")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
    migrate(tmp_path / "state", lambda _: [b"not a state", *map(str.encode, states.values())])
    migrate(tmp_path / "state", pytest.fail)
    with closing(StateFolder(tmp_path / "state", 1 << 20)) as state:
        (alarm,), (shelved,) = state.alarms.of("sim01"), state.alarms.of("sim03")
        assert (alarm.raised.id, alarm.withheld, shelved.withheld) == (raise_of("sim01", events)["id"], False, True)
        assert list(state.alarms.shelves) == ["sim03"]


def test_the_history_is_the_same_before_and_after(tmp_path):
    unpack("sent", tmp_path)
    before, _ = read_history(tmp_path / "state", "pump")
    migrate(tmp_path / "state", lambda _: [])
    after, _ = read_history(tmp_path / "state", "pump")
    assert len(before) == 3 * KILLED_AT
    np.testing.assert_equal(after.arrays(), before.arrays())


def make_archive(name, checkout):
    messages = story()
    with tempfile.TemporaryDirectory() as scratch, Mosquitto(Path(scratch)) as broker:
        shutil.unpack_archive(RELEASED / "state-v1.zip", folder := Path(scratch, "gateway"))
        shutil.rmtree(folder / "state")
        flags = {"unsent": ["--upstream", f"mqtt://127.0.0.1:{free_port()}"], "learning": ["--learn", 900]}
        if name == "learning":
            shutil.rmtree(folder / "models/pump")
        client, env = broker.client("pca/#"), {"PYTHONPATH": checkout}
        with Service(folder, "--broker", broker.url, *flags.get(name, []), env=env) as service:
            client.publish_all(messages[: 3 * SNAPSHOT_AT])
            service.reaches("messages_received_total", 3 * SNAPSHOT_AT)
            service.stop()
            service.start()
            run_command("shelve", "sim03", "--for", "90d", cwd=folder)
            client.publish_all(messages[3 * SNAPSHOT_AT : 3 * KILLED_AT])
            service.reaches("messages_received_total", 3 * (KILLED_AT - SNAPSHOT_AT))
            for _ in range(3):  # each is answered after a commit
                run_command("shelve", "sim03", "--for", "90d", cwd=folder)
        states = {each.topic: each.payload.decode() for each in client.heard if "/state/" in each.topic}
        heard = {"states": states, "events": client.documents("pca/gateway/alarms/#")}
        (folder / "heard.json").write_text(json.dumps(heard))
        for scrap in (*folder.glob("log-*"), *folder.glob("state/*-shm")):
            scrap.unlink()
        shutil.make_archive(ARCHIVES / name, "zip", folder)


if __name__ == "__main__":
    for each in ("sent", "unsent", "learning"):
        make_archive(each, sys.argv[1])
