"""Plants' own payloads, through the real commands and a real broker."""

import json
import shlex
import signal
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND
from gateway.store.registry import Registry
from gateway.wire.proto.sparkplug_pb2 import Payload
from tests.support.command import COMMAND, run_command
from tests.support.data import START, readings_of
from tests.support.mqtt import until
from tests.support.payloads import as_nested_json, as_sensor_topics, as_sparkplug, rows_of

CHANNELS = ["flow", "pressure", "temp", "vib", "current", "speed"]


def inspect(broker, folder, messages):
    """Records `messages`, and returns what was printed."""
    arguments = ["inspect", "--broker", broker.url, "--topic", "#", "--record", "normal.csv", "--duration", "100"]
    with subprocess.Popen([*COMMAND, *arguments], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("Listening")
        broker.client().publish_all(messages)
        process.send_signal(signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == 0
    return output


@pytest.mark.parametrize(
    ("form", "suspect"), [(as_sparkplug, "temp"), (as_sensor_topics, "temp"), (as_nested_json, "skid.temp.reading")]
)
def test_a_plant_goes_from_inspect_to_a_named_alarm(broker, start_service, tmp_path, model, form, suspect):
    readings = readings_of(SensorArray(seed=3, channels=len(CHANNELS)).sample(1400), devices=2)
    readings.values[1301::2, 2] += 8
    Registry(tmp_path / "models").add(model)  # as a checkout has its example
    shown = inspect(broker, tmp_path, form(readings.take(slice(1000)), CHANNELS))
    assert "sim01" in shown
    fit, run = (shlex.split(line)[1:] for line in shown.splitlines()[-2:])  # the next steps that it gives
    run_command(*fit, cwd=tmp_path)

    listener = broker.client("pca/+/alarms/#")
    service = start_service(*run[1:])
    listener.publish_all(form(readings.take(slice(1000, None)), CHANNELS))
    service.reaches("readings_scored_total", 400)

    [alarm] = until(lambda: listener.documents("#"))
    assert (alarm["device"], alarm["channels"][0]["name"]) == ("sim02", suspect)
    assert service.metric("messages_rejected_total") == 0


@pytest.mark.parametrize(
    ("form", "flags"),
    [
        (as_sparkplug, ["--format", "sparkplug", "--topic", "spBv1.0/plant/+/+/{device}"]),
        (as_sensor_topics, ["--topic", "plant/{device}/{channel}", "--config", "mapping.toml"]),
    ],
)
def test_half_joined_readings_and_aliases_survive_kills(broker, start_service, tmp_path, model, array, form, flags):
    (tmp_path / "mapping.toml").write_text('mapping = { time = "timestamp_ms" }')
    readings = readings_of(array.sample(120), devices=2)
    readings.time[:] = START + (readings.time - START) * 60  # slow enough that no round ends by the clock
    messages = list(form(readings, model.channels))
    listener = broker.client("pca/+/scores")
    service = start_service("--broker", broker.url, "--encoding", "json", "--flush", 0, *flags)

    def scores():
        frames = listener.documents("#")
        return {(each["device"], int(each["ts"])): each["scores"] for frame in frames for each in frame["readings"]}

    third = len(messages) // 3 + 5  # in the middle of a reading
    for turn, stop in enumerate([service.kill, service.stop, service.kill]):
        # Once this device's score is out, all before it is acknowledged, and only the state folder has it.
        last = replace(readings.take(slice(1)), names=[f"last{turn}"])
        listener.publish_all([*messages[turn * third : (turn + 1) * third], *form(last, model.channels)])
        service.until(lambda last=last: (last.names[0], START // SECOND) in scores())
        stop()
        service.start()

    keys = zip(readings.device, (readings.time // SECOND).tolist(), strict=True)
    live = [scores()[readings.names[device], second] for device, second in keys]
    np.testing.assert_allclose(live, model.pca.project(readings.values).scores, 1e-5, 1e-5)
    assert len(scores()) == len(readings) + 3


def test_inspect_says_so_when_it_hears_nothing(broker, tmp_path):
    result = run_command("inspect", "--broker", broker.url, "--duration", 0.1, cwd=tmp_path, status=2)
    assert "Heard nothing on #" in result.stderr
    assert not (tmp_path / "gateway.toml").exists()


def test_a_gateway_that_starts_in_mid_stream_asks_for_a_rebirth(broker, start_service, model, array):
    birth, *data = as_sparkplug(readings_of(array.sample(6), devices=1), model.channels)
    node = broker.client("spBv1.0/plant/NCMD/edge")
    service = start_service("--broker", broker.url, "--format", "sparkplug")
    node.publish_all(data)
    [request] = until(lambda: node.payloads("#"))
    assert Payload.FromString(request).metrics[0].name == b"Node Control/Rebirth"
    node.publish_all([birth, *data])
    service.reaches("readings_scored_total", 6)
    assert (service.metric("messages_rejected_total"), service.metric("messages_ignored_total")) == (5, 1)


def test_no_model_is_learned_from_merged_devices_and_their_messages_wait_for_the_mapping(
    broker, start_service, tmp_path, array
):
    readings = readings_of(array.sample(120), devices=2)
    documents = ({"ts": time // 1000, "node": device, "values": x} for device, time, x in rows_of(readings))
    (tmp_path / "gateway.toml").write_text("")
    service = start_service("--broker", broker.url, "--learn", 100, "--model", "plant", "--config", "gateway.toml")
    broker.client().publish_all([("sensors/all/readings", json.dumps(each)) for each in documents])
    service.until(lambda: 'mapping = { device = "node" }' in service.log)
    service.reaches("messages_received_total", 120)
    service.stop()
    assert "plant" not in Registry(tmp_path / "models").names()
    (tmp_path / "gateway.toml").write_text('mapping = { device = "node" }')
    service.start()
    service.reaches("readings_scored_total", 120)
    assert service.metric("devices") == 2
