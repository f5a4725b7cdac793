"""Readings in, scores and alarms out, through the real command and a real broker."""

import csv
import json
import time

import numpy as np
import pytest

from gateway.model import Model
from gateway.records import rfc3339
from gateway.wire.frames.codec import decode
from tests.support.command import run_command
from tests.support.data import readings_of
from tests.support.mqtt import until
from tests.support.service import messages_of


@pytest.fixture
def faulty(array):
    """Three devices; ch05 of sim02 is too high for a while."""
    readings = readings_of(array.sample(1500), devices=3)
    readings.values[301:751:3, 4] += 3
    return readings


@pytest.mark.parametrize(("version", "burst"), [("5", 1500), ("5", 37), ("3.1.1", 200)])
def test_live_scores_and_alarms_equal_those_of_score(broker, start_service, tmp_path, model, faulty, version, burst):
    listener = broker.client("pca/#")
    service = start_service("--broker", broker.url, "--encoding", "json", "--mqtt-version", version)
    messages = messages_of(faulty)
    for start in range(0, len(messages), burst):
        listener.publish_all(messages[start : start + burst])
        time.sleep(0.01)
    service.reaches("readings_scored_total", len(faulty))
    service.stop()  # the default flush has not come round, so it is SIGTERM that sends the scores
    until(lambda: listener.latest("pca/gateway/status")["state"] == "offline")

    with (tmp_path / "in.csv").open("w") as file:
        rows = zip(faulty.time.tolist(), faulty.device, faulty.values.tolist(), strict=True)
        csv.writer(file).writerows(
            [["time", "device", *model.channels], *([rfc3339(t), faulty.names[d], *x] for t, d, x in rows)]
        )
    run_command("score", "in.csv", "--model", "pump", "--out", "out.csv", cwd=tmp_path)
    table = list(csv.DictReader((tmp_path / "out.csv").open()))

    live = [reading for frame in listener.documents("pca/gateway/scores") for reading in frame["readings"]]
    assert [(r["device"], r["ts"] * 1e6) for r in live] == [
        (row["device"], t) for row, t in zip(table, faulty.time, strict=True)
    ]
    np.testing.assert_allclose(
        [r["scores"] for r in live], [[float(row[f"score_{n}"]) for n in (1, 2, 3)] for row in table], 1e-6, 1e-6
    )
    raised, cleared = listener.documents("pca/gateway/alarms/#")
    in_alarm = [row for row in table if row["alarm"] == "1"]
    assert {(row["device"], row["kind"], row["channel"]) for row in in_alarm} == {("sim02", raised["kind"], "ch05")}
    assert (raised["time"], raised["q"]) == (in_alarm[0]["time"], pytest.approx(float(in_alarm[0]["q"])))
    assert cleared["time"] == table[table.index(in_alarm[-1]) + 3]["time"]
    assert (cleared["id"], cleared["state"], cleared["reason"]) == (raised["id"], "cleared", "recovered")


def test_an_alarm_does_not_wait_and_late_subscribers_see_the_state(broker, start_service, model, faulty):
    listener = broker.client("pca/site7/alarms/sim02")
    service = start_service("--broker", broker.url, "--id", "site7", "--flush", 3600)
    listener.publish_all(messages_of(faulty)[:600])
    (alarm,) = service.until(lambda: listener.documents("#"))
    assert alarm.keys() == {
        "id",
        "state",
        "device",
        "kind",
        "severity",
        "time",
        "model",
        "q",
        "q_limit",
        "channels",
        "message",
        "statistic",
        "escalates",
    }
    suspect = alarm["channels"][0]
    assert (suspect["name"], suspect["observed"] - suspect["expected"]) == ("ch05", pytest.approx(3, abs=1.2))
    assert (alarm["model"], alarm["q_limit"]) == ("pump@v1", model.pca.q_limit)
    assert "ch05" in alarm["message"]

    service.reaches("devices", 1, condition="alarm")
    late = broker.client("pca/site7/#")
    service.until(lambda: late.latest("pca/site7/state/sim02").get("alarms") == [alarm])
    service.until(lambda: late.latest("pca/site7/state/sim03").get("condition") == "normal")
    service.until(lambda: late.latest("pca/site7/status").get("condition") == "scoring")
    (published,) = service.until(lambda: late.payloads("pca/site7/models/pump/v1"))
    assert Model.parse(published, "the topic").hash == model.hash
    assert not late.payloads("pca/site7/alarms/#")

    service.kill()
    until(lambda: late.latest("pca/site7/status")["state"] == "offline")


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_readings_that_come_while_a_flood_of_alarms_is_sent_are_all_scored(broker, start_service, array, version):
    devices = 600
    readings = readings_of(array.sample(20 * devices), devices)
    readings.values[devices:, 4] = np.nan
    listener = broker.client("pca/gateway/alarms/#", "pca/gateway/scores")
    service = start_service("--broker", broker.url, "--encoding", "json", "--flush", 0.2, "--mqtt-version", version)
    messages = messages_of(readings)
    publisher = broker.client()
    for start in range(0, len(messages), devices):
        publisher.publish_all(messages[start : start + devices])
    service.reaches("readings_sent_total", len(readings))

    def scored():
        return [each["ts"] for frame in listener.documents("pca/gateway/scores") for each in frame["readings"]]

    service.until(lambda: len(scored()) >= len(readings))
    assert scored() == (readings.time / 1e6).tolist()
    service.until(lambda: len(listener.payloads("pca/gateway/alarms/#")) >= devices)
    alarms = listener.documents("pca/gateway/alarms/#")
    assert sorted((each["device"], each["kind"]) for each in alarms) == [
        (name, "missing") for name in sorted(readings.names)
    ]


def test_float32_in_gives_12_bytes_of_scores_for_64(broker, start_service, model, array):
    listener = broker.client("pca/+/scores")
    service = start_service("--broker", broker.url, "--format", "float32", "--encoding", "float32", "--flush", 0.2)
    values = array.sample(50).astype("<f4")
    listener.publish_all([("sensors/p7/readings", row.tobytes()) for row in values])
    service.reaches("readings_sent_total", 50)
    frames = service.until(
        lambda: len(found := listener.payloads("#")) == service.metric("frames_sent_total") and found
    )
    expected = model.pca.project(values).scores.astype("<f4")
    np.testing.assert_array_equal(np.vstack([decode(frame, model).scores for frame in frames]), expected)
    assert (values[0].nbytes, expected[0].nbytes) == (64, 12)
    assert service.metric("payload_received_bytes_total") == 50 * 64
    assert service.metric("frame_sent_bytes_total") == sum(map(len, frames))


def test_bad_messages_are_counted_and_logged_once_and_the_stream_goes_on(broker, start_service, array):
    client = broker.client("pca/gateway/status")
    client.publish("sensors/old/readings", json.dumps([0] * 16), retain=True)
    service = start_service("--broker", broker.url)
    bad = {"json": b"\xff{", "length": b"[1,2]", "channels": b'{"flow":1}', "size": b" " * (2 << 20)}
    client.publish_all([("sensors/p7/readings", payload) for payload in bad.values() for _ in range(5)])
    for reason in bad:
        service.reaches("messages_rejected_total", 5, reason=reason)
    service.until(lambda: client.latest("pca/gateway/status").get("condition") == "rejecting")
    assert service.metric("messages_rejected_total", reason="retained") == 1
    assert service.metric("scoring") == service.metric("devices") == 0
    assert service.log.count("Rejected a message") == 5
    assert "expected 16 values, got 2" in service.log

    client.publish_all(messages_of(readings_of(array.sample(3))))
    service.reaches("readings_scored_total", 3)
    service.reaches("scoring", 1)


def test_it_is_alive_without_a_broker_and_ready_once_subscribed(broker, start_service):
    broker.stop()
    service = start_service("--broker", broker.url, ready=False)
    service.until(lambda: "Is the broker running?" in service.get("/readyz")[1])
    assert [service.get(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 503, 404]
    broker.start()
    service.until_ready()
