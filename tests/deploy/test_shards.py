"""Several gateways that share a fleet give, between them, what one undisturbed gateway would."""

import shutil
import signal
import threading
from contextlib import ExitStack, contextmanager

import numpy as np
import polars as pl
import pytest

from gateway.wire.frames.codec import FrameEncoder
from tests.support.deploy import DEPLOY
from tests.support.nats import PASSWORD, Cluster
from tests.support.outcome import Heard, assert_same_events, eventful, undisturbed_events
from tests.support.receiver import Reconstruct
from tests.support.service import messages_of

OUTPUT = ("pca/+/alarms/+", "pca/+/scores")


@pytest.fixture
def stack():
    with ExitStack() as running:
        yield running


def assert_merged_output_is_undisturbed(receiver, listener, model, readings):
    heard, events, table = Heard(listener, model), undisturbed_events(model, readings), receiver.folder / "out.csv"
    assert events
    receiver.until(lambda: table.exists() and table.read_bytes().count(b"\n") > len(readings))
    receiver.until(lambda: len(heard.update().readings) >= len(readings) and len(heard.events) >= len(events))
    receiver.stop()
    assert "Readings missing" not in receiver.log
    rows = pl.read_csv(table, try_parse_dates=True).sort("device", "time")
    sent = readings.take(np.argsort(readings.device, kind="stable"))
    assert rows["device"].to_list() == [sent.names[device] for device in sent.device]
    assert rows["time"].dt.epoch("us").to_list() == sent.time.tolist()
    errors = np.abs(rows.select(model.channels).to_numpy() - sent.values)
    assert (errors <= FrameEncoder(model, "packed").bounds).all()
    as_scored = sorted((heard.readings[key][:2] for key in sorted(heard.readings)), key=lambda each: each[0])
    assert as_scored == sorted(as_scored), "a device's readings were scored out of order"
    assert_same_events(heard, events)


def test_on_nats_a_killed_node_and_then_a_killed_gateway_change_nothing(
    tmp_path, stack, broker, start_service, model, array
):
    # The output goes to an upstream of its own, since NATS 2.9 can lose a message that has two subscribers.
    cluster = stack.enter_context(Cluster(tmp_path))
    cluster.until_ready()
    sensors, listener = cluster.client(1, "sensors"), broker.client(*OUTPUT)
    (tmp_path / "password").write_text(PASSWORD)
    flags = ["--config", DEPLOY / "nats/gateway.toml", "--password-file=password"]
    receiver = stack.enter_context(Reconstruct(tmp_path, "--broker", broker.url, "--out=out.csv").start())
    gateways = [
        start_service(
            *(*flags, "--broker", cluster.url(n), "--upstream", broker.url, "--flush=0.5"),
            *(f"--id=shard.{n}", f"--state=shard{n}", f"--topic=shards/{n}/{{device}}"),
        )
        for n in range(2)
    ]
    readings = eventful(array, 2400, devices=6)
    messages = messages_of(readings)

    victim = gateways[0]

    @contextmanager
    def in_mid_flow(part):
        """The victim is frozen, so it leaves readings unacknowledged, and newer ones are on their way."""
        before = victim.metric("messages_received_total")
        sensors.publish_all(part[:300])
        victim.until(lambda: victim.metric("messages_received_total") > before)
        victim.process.send_signal(signal.SIGSTOP)
        sensors.publish_all(part[300:600])
        feeder = threading.Thread(target=sensors.publish_all, args=[part[600:]])
        feeder.start()
        yield
        feeder.join()

    victim.logs(f"at 127.0.0.1:{cluster.ports[0]}")
    with in_mid_flow(messages[:1200]):
        cluster.processes[0].kill()
        victim.process.send_signal(signal.SIGCONT)
    victim.until(lambda: victim.metric("readings_scored_total") >= 600)  # its half of the devices
    with in_mid_flow(messages[1200:]):
        victim.kill()
        victim.start()

    assert_merged_output_is_undisturbed(receiver, listener, model, readings)
    for each in gateways:  # the cluster has taken its copy of every alarm too
        each.until(lambda each=each: each.metric("outbox_alarms") == 0)
    assert {each.topic.split("/")[1] for each in listener.heard} == {"shard%2E0", "shard%2E1"}


def test_a_topic_shard_moves_with_its_state_and_models(tmp_path, stack, broker, start_service, model, array):
    client, readings = broker.client(*OUTPUT), eventful(array, 2800)
    receiver = stack.enter_context(Reconstruct(tmp_path, "--broker", broker.url, "--out=out.csv").start())
    flags = ["--broker", broker.url, "--flush=0.5"]
    north, _ = (
        start_service(*flags, f"--id={hall}", f"--state={hall}", f"--topic={hall}/{{device}}/readings")
        for hall in ("north", "south")
    )
    messages = [
        (topic.replace("sensors", "south" if device % 2 else "north"), payload)
        for device, (topic, payload) in zip(readings.device, messages_of(readings), strict=True)
    ]
    client.publish_all(messages[:1800])  # the first device is then in alarm
    north.reaches("readings_scored_total", 900)
    north.stop()
    client.publish_all(messages[1800:2400])
    north.folder = tmp_path / "other-machine"
    shutil.copytree(tmp_path / "models", north.folder / "models")
    shutil.move(tmp_path / "north", north.folder)
    north.start()
    client.publish_all(messages[2400:])
    assert_merged_output_is_undisturbed(receiver, client, model, readings)
