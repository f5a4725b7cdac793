"""Damaged disks, changed settings and careless senders: each reading is delivered, or its loss is counted."""

import errno
import json
import shutil
import stat
import time
from collections import Counter

import pytest

from gateway.store import state as state_module
from gateway.store.history import read_history
from gateway.store.outbox import Lane, Outbox
from gateway.store.registry import Registry
from gateway.store.state import StateFolder
from tests.support.command import run_command
from tests.support.data import readings_of
from tests.support.mqtt import free_port
from tests.support.outcome import Heard
from tests.support.proxy import Proxy
from tests.support.service import messages_of


@pytest.fixture
def messages(array):
    """Of one device, whose ch03 goes wrong at the 300th and stays so."""
    readings = readings_of(array.sample(600))
    readings.values[300:, 2] += 4
    return messages_of(readings)


def nowhere():
    return f"mqtt://127.0.0.1:{free_port()}"


def one_offs(names):
    return [(f"sensors/{name}/readings", json.dumps([0] * 16)) for name in names]


@pytest.mark.parametrize(
    ("victim", "damage"), [*(("gateway.db-wal", how) for how in ("flip", "cut", "delete")), ("journal/*", "flip")]
)
def test_a_damaged_write_ahead_log_or_journal_is_noticed_and_its_readings_counted(
    start_broker, start_service, tmp_path, model, messages, victim, damage
):
    local, upstream = start_broker(), start_broker()
    client, heard = local.client(), Heard(upstream.client("pca/#"), model)
    service = start_service("--broker", local.url, "--upstream", nowhere())
    client.publish_all(messages[:200])
    service.reaches("readings_scored_total", 200)
    run_command("status", cwd=tmp_path)
    (path,) = (tmp_path / "state").glob(victim)
    sound = path.stat().st_size
    client.publish_all(messages[200:500])
    service.reaches("readings_scored_total", 500)
    run_command("status", cwd=tmp_path)  # answered after a later commit, so all is acknowledged
    service.kill()
    content = path.read_bytes()
    path.write_bytes(content[: sound + 99] + (b"" if damage == "cut" else b"?" + content[sound + 100 :]))
    if damage == "delete":
        path.unlink()
    service.start("--upstream", upstream.url, "--flush", 0.1)
    client.publish_all(messages[500:])
    service.reaches("losses_total", 1, cause="state_damaged")
    lost = service.metric("losses_total", cause="not_on_disk")
    service.until(lambda: len(heard.update().readings) + lost == 600)
    if victim == "gateway.db-wal":  # otherwise it depends on how many were in frames, which are salvaged
        assert lost == (500 if damage == "delete" else 300)


def test_an_alarm_outlives_a_damaged_snapshot_and_clears_under_its_id(broker, start_service, tmp_path, messages, array):
    client, service = broker.client("pca/gateway/alarms/#"), start_service("--broker", broker.url)
    client.publish_all(messages[:350])
    service.reaches("devices", 1, condition="alarm")
    service.stop()
    (tmp_path / "state" / "snapshot.npz").write_bytes(b"gone")
    service.start()
    service.reaches("losses_total", 1, cause="state_damaged")
    service.reaches("devices", 1, condition="alarm")
    client.publish_all(messages_of(readings_of(array.sample(1000)).take(slice(600, None))))
    service.until(lambda: client.latest("#").get("reason") == "recovered")
    assert len({event["id"] for event in client.documents("#")}) == 1


@pytest.mark.parametrize("what", ["*.*", "folder", "snapshot.npz", "journal/*"])
def test_state_deleted_while_running_stops_the_gateway_and_loses_nothing(
    start_broker, start_service, tmp_path, model, messages, what
):
    local, upstream, state = start_broker(), start_broker(), tmp_path / "state"
    client, heard = local.client(), Heard(upstream.client("pca/#"), model)
    service = start_service("--broker", local.url, "--upstream", nowhere())
    client.publish_all(messages[:400])
    service.reaches("readings_scored_total", 400)
    if what == "folder":
        state.rename(tmp_path / "gone")
        shutil.rmtree(tmp_path / "gone")
    else:
        for path in list(state.glob(what)):
            path.unlink()
    client.publish_all(messages[400:])
    assert service.process.wait(60) == 2
    assert "were deleted while the gateway ran" in service.log
    service.start("--upstream", upstream.url, "--flush", 0.1)
    service.until(lambda: len(heard.update().readings) == 600)
    assert [event["state"] for event in heard.events.values()] == ["raised"]
    assert service.metric("losses_total") == 0


def test_a_backup_of_a_running_gateway_restores_its_alarm_and_begins_a_new_stream(
    broker, start_service, tmp_path, model, messages, array
):
    client, service = broker.client("pca/#"), start_service("--broker", broker.url, "--flush", 0.1)
    heard, config = Heard(client, model), tmp_path / "gateway.toml"
    config.write_text('id = "gateway"')
    client.publish_all(messages[:400])
    service.reaches("readings_scored_total", 400)
    run_command("backup", "copy.zip", "--config", config, cwd=tmp_path)
    client.publish_all(messages[400:])
    service.reaches("readings_sent_total", 600)
    service.kill()
    for name in ("gateway.db", "snapshot.npz", None):  # even the journal alone is not replaced
        assert "has a gateway's state already" in run_command("restore", "copy.zip", cwd=tmp_path, status=2).stderr
        if name:
            (tmp_path / "state" / name).unlink()
    for folder in ("state", "models"):
        shutil.rmtree(tmp_path / folder)
    config.unlink()
    run_command("restore", "copy.zip", cwd=tmp_path)
    service.start()
    client.publish_all(messages_of(readings_of(array.sample(1000)).take(slice(600, None))))
    service.until(lambda: len(heard.update().readings) == 1000 and len(heard.events) == 2)
    assert len({key for key, _ in heard.events}) == 1
    assert config.read_text() == 'id = "gateway"'
    private = [tmp_path / "copy.zip", config, tmp_path / "state", *(tmp_path / "state").glob("*.*")]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in private} == {0}


def test_after_a_restore_beside_an_old_log_a_stuck_clock_s_raise_has_an_id_of_its_own(
    broker, start_service, tmp_path, messages
):
    client, service = broker.client("pca/gateway/alarms/#"), start_service("--broker", broker.url)
    stuck = [(topic, json.dumps(json.loads(payload) | {"ts": 1_773_129_600})) for topic, payload in messages]
    client.publish_all(stuck[:300])
    service.reaches("readings_scored_total", 300)
    run_command("backup", "copy.zip", cwd=tmp_path)
    client.publish_all(stuck[300:350])
    service.reaches("readings_scored_total", 350)
    service.until(lambda: client.documents("#"))
    service.kill()
    for name in ("gateway.db", "snapshot.npz"):
        (tmp_path / "state" / name).unlink()
    shutil.rmtree(tmp_path / "state/journal")
    run_command("restore", "copy.zip", cwd=tmp_path)
    service.start()
    client.publish_all(stuck[350:400])
    service.until(lambda: len({event["id"] for event in client.documents("#")}) == 2)
    assert service.metric("losses_total") == 0


def test_a_database_that_went_back_takes_no_losses_with_it_and_its_sent_frames_make_up_for_none(tmp_path):
    state = StateFolder(tmp_path, 10**6)
    state.outbox.add(Lane.FRAMES, "scores", b"sent since", 100)
    state.notes.framed = {1: 100}
    state.commit()
    state.close()
    older, state = (tmp_path / "gateway.db").read_bytes(), StateFolder(tmp_path, 10**6)
    state.notes.losses.outbox_full, state.receipt.readings, state.receipt.unsent = 7, 150, 30
    state.commit()
    state.close()
    (tmp_path / "gateway.db").write_bytes(older)
    state_module.start_afresh(tmp_path, 10**6)
    state = StateFolder(tmp_path, 10**6)
    assert state.notes.losses == state_module.Losses(outbox_full=7, state_damaged=1, not_on_disk=30)
    state.close()


def test_frames_that_there_is_no_room_to_salvage_are_counted(tmp_path, monkeypatch):
    state = StateFolder(tmp_path, 10**6)
    state.outbox.add(Lane.FRAMES, "scores", b"frame", 100)
    state.notes.framed, state.receipt.readings, state.receipt.unsent = {1: 100}, 100, 100
    state.commit()
    state.close()

    def no_room(outbox):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(Outbox, "write", no_room)
        state_module.start_afresh(tmp_path, 10**6)
    state = StateFolder(tmp_path, 10**6)
    assert (state.outbox.readings, state.notes.losses.not_on_disk) == (0, 100)
    state.close()


@pytest.mark.parametrize("content", [b"", b"PK not a zip"])
def test_what_is_no_backup_is_neither_restored_nor_overwritten(tmp_path, content):
    (tmp_path / "models").mkdir()
    StateFolder(tmp_path, 1).close()
    (tmp_path / "snapshot.npz").touch()
    (tmp_path / "thesis.zip").write_bytes(content)
    for command in (["restore"], ["backup", "--state", "."]):
        assert "not a backup" in run_command(*command, "thesis.zip", cwd=tmp_path, status=2).stderr
    assert (tmp_path / "thesis.zip").read_bytes() == content


def test_forgetting_junk_makes_room_and_gives_the_space_back(broker, start_service, tmp_path, messages):
    client, service = broker.client("pca/gateway/state/#"), start_service("--broker", broker.url, "--max-devices", 201)
    client.publish_all([*one_offs(f"tmp-{n}" for n in range(200)), *messages[:400]])
    service.reaches("readings_scored_total", 600)
    service.stop()
    snapshot = tmp_path / "state" / "snapshot.npz"
    crowded = snapshot.stat().st_size
    service.start()
    run_command("forget", "tmp-*", cwd=tmp_path)
    assert snapshot.stat().st_size < crowded / 20
    client.publish_all([*one_offs(["new"]), *messages[400:]])
    service.reaches("readings_scored_total", 201)
    service.kill()
    service.start()
    devices = json.loads(run_command("status", "--json", cwd=tmp_path).stdout)["devices"]
    assert {each["device"]: each["condition"] for each in devices} == {"sim01": "alarm", "new": "normal"}
    service.until(lambda: client.payloads("pca/gateway/state/tmp-199")[-1] == b"")
    readings, _ = read_history(tmp_path / "state", "pump")
    assert Counter(readings.names[device] for device in readings.device) == {"sim01": 600, "new": 1}


def test_names_that_churn_do_not_lock_out_a_real_device(broker, start_service, messages):
    client, service = broker.client(), start_service("--broker", broker.url, "--max-devices", 20)
    client.publish_all(one_offs(f"tmp-{n}" for n in range(30)))
    service.reaches("messages_rejected_total", 10, reason="device_limit")
    coming = iter(messages)
    service.until(
        lambda: client.publish(*next(coming)) or time.sleep(0.2) or service.metric("readings_scored_total") > 20
    )
    assert "came only for a moment" in service.log


def test_a_lost_folder_of_models_does_not_make_it_learn_a_fault(broker, start_service, tmp_path, messages):
    client, service = broker.client("pca/gateway/alarms/#"), start_service("--broker", broker.url, "--learn", 100)
    client.publish_all(messages[:400])
    service.reaches("devices", 1, condition="alarm")
    service.kill()
    shutil.rmtree(tmp_path / "models")
    service.start(ready=False)
    assert service.process.wait(60) == 2
    assert "give --model pump" in service.log
    service.start("--model", "pump")
    client.publish_all(messages[400:])
    service.reaches("readings_scored_total", 200)
    assert {event["state"] for event in client.documents("#")} == {"raised"}
    assert Registry(tmp_path / "models").versions("pump") == [1]


@pytest.mark.parametrize("kept", [False, True])
def test_a_gap_in_qos_0_readings_is_counted_unless_the_broker_kept_them(start_broker, start_service, messages, kept):
    broker = start_broker(f"queue_qos0_messages {str(kept).lower()}")
    client, service = broker.client(), start_service("--broker", broker.url)
    for start in (0, 100):
        client.publish_all(messages[start : start + 100], qos=0)
        service.reaches("readings_scored_total", start + 100)
    service.stop()
    client.publish_all(messages[200:250], qos=0)
    service.start()
    client.publish_all(messages[250:260])
    service.reaches("readings_scored_total", 60 if kept else 10)
    service.reaches("losses_total", 0 if kept else 1)


def test_what_the_broker_drops_for_another_client_is_not_called_ours(start_broker, start_service, messages):
    broker = start_broker("max_queued_messages 100", "sys_interval 1")
    watcher, service = broker.client("$SYS/broker/publish/messages/dropped"), start_service("--broker", broker.url)
    broker.client("other/#").close()
    service.until(lambda: watcher.payloads("$SYS/#"))
    watcher.publish_all([("other/topic", "1")] * 400)
    service.until(lambda: watcher.payloads("$SYS/#")[-1] == b"300")
    watcher.publish_all(messages[:10])
    service.reaches("readings_scored_total", 10)
    assert service.metric("losses_total") == 0
    service.stop()
    watcher.publish_all([*messages[10:160], *[("other/topic", "1")] * 70])
    service.start()
    service.reaches("losses_total", 50, cause="broker_queue")


def test_drops_are_counted_though_the_broker_has_restarted_and_lost_its_count(start_broker, start_service, messages):
    lines = "max_queued_messages 100", "sys_interval 1"
    broker = start_broker(*lines)
    client, service = broker.client(), start_service("--broker", broker.url)
    service.stop()
    client.publish_all(messages[:160])
    broker.stop()
    broker.start(*lines)
    service.start()
    service.reaches("readings_scored_total", 100)
    client.publish_all(messages[160:170])
    service.reaches("losses_total", 60, cause="broker_queue")


@pytest.mark.parametrize("change", [["--id", "north"], ["--topic", "plant/{device}"]], ids=["id", "topic"])
def test_readings_queued_before_a_change_of_id_or_topic_are_taken(broker, start_service, model, messages, change):
    client, service = broker.client("pca/#"), start_service("--broker", broker.url, "--flush", 0.1)
    heard = Heard(client, model)
    client.publish_all(messages[:100])
    service.reaches("readings_scored_total", 100)
    service.stop()
    client.publish_all(messages[100:400])
    service.start(*change)
    topic = "plant/sim01" if "--topic" in change else "sensors/sim01/readings"
    client.publish_all([(topic, payload) for _, payload in messages[400:]])
    service.until(lambda: len(heard.update().readings) == 600)
    times = [time for _, time, _ in (heard.readings[key] for key in sorted(heard.readings))]
    assert times == sorted(set(times))
    assert service.metric("losses_total") == 0
    if "--id" in change:
        service.until(lambda: client.payloads("pca/gateway/state/sim01")[-1] == b"")
        service.until(lambda: client.payloads("pca/gateway/status")[-1] == b"")


def test_a_change_of_id_outlasts_a_stalled_broker_and_a_second_change(start_broker, start_service, model, messages):
    broker = start_broker("max_inflight_messages 2")  # so that the takeover takes a while
    client = broker.client("pca/#")
    with Proxy(broker.port) as link:
        service = start_service("--broker", link.url, "--mqtt-version", "3.1.1", "--flush", 0.1)
        service.stop()
        client.publish_all(messages[:200])
        service.start("--id", "typo")
        link.mode = "mute"
        client.publish_all(messages[200:250])
        time.sleep(1.2)  # long enough to be taken for an empty queue
        scored = service.metric("readings_scored_total")
        link.cut()
        service.until(lambda: service.metric("readings_scored_total") > min(scored, 199))
        service.kill()
        service.start("--id", "north", "--topic", "plant/{device}")
        heard = Heard(client, model)
        service.until(lambda: len(heard.update().readings) == 250)
        assert service.metric("losses_total") == 0


def test_readings_without_a_time_that_waited_at_the_broker_are_counted_as_late(broker, start_service):
    client, service = broker.client(), start_service("--broker", broker.url)
    service.stop()
    client.publish_all(one_offs(["p7"] * 200))
    service.start()
    service.reaches("readings_scored_total", 200)
    client.publish_all(one_offs(["p7"] * 50))
    service.reaches("readings_scored_total", 250)
    service.reaches("readings_odd_time_total", 200, kind="late")


def test_alarms_that_no_broker_takes_are_bounded_and_the_newest_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(state_module, "ALARM_QUOTA", 1000)
    state = StateFolder(tmp_path, 10**6)
    for number in range(50):
        state.outbox.add(Lane.UPSTREAM_ALARMS, "alarms/p7", b"%100d" % number)
        state.commit()
    assert (state.outbox.rows[Lane.UPSTREAM_ALARMS], state.notes.losses.alarms_dropped) == (10, 40)
    assert int(state.outbox.next_after(Lane.UPSTREAM_ALARMS, 0).payload) == 40
    state.close()


def test_with_flush_unset_a_frame_waits_until_an_alarm_takes_it_along(broker, start_service, tmp_path, messages):
    client, service = broker.client(), start_service("--broker", broker.url)
    client.publish_all(messages[:300])
    service.reaches("readings_scored_total", 300)
    run_command("status", cwd=tmp_path)
    assert service.metric("frames_sent_total") + service.metric("outbox_frames") == 0
    client.publish_all(messages[300:400])
    service.until(lambda: service.metric("readings_sent_total") > 300)
