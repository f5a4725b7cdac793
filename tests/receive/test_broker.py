"""`reconstruct --broker`, through the real command and a real broker."""

import random
import time
from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest

from gateway.offline.synthetic import SensorArray
from gateway.store.registry import Registry
from gateway.wire.frames.codec import split
from tests.support.command import run_command
from tests.support.data import fitted, readings_of
from tests.support.mqtt import until
from tests.support.receiver import Reconstruct, frame_message, model_message, settle
from tests.support.service import messages_of

READERS = {".csv": pl.read_csv, ".jsonl": pl.read_ndjson, ".parquet": pl.read_parquet}


@pytest.fixture
def start(tmp_path, broker):
    with ExitStack() as running:
        yield lambda *flags: running.enter_context(Reconstruct(tmp_path, "--broker", broker.url, *flags)).start()


@pytest.fixture
def client(broker, model):
    """The model is already retained."""
    client = broker.client("pca/+/readings/#")
    client.publish(*model_message(model), retain=True)
    return client


@pytest.fixture
def readings(array):
    return readings_of(array.sample(600), devices=3)


def lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def assert_holds(path, model, readings, bounds=None):
    """The file has each reading once, within its bound."""
    table = READERS[path.suffix](path).sort("time", "device")
    assert table.columns == ["time", "device", "model", *model.channels]
    assert table["device"].to_list() == [readings.names[index] for index in readings.device]
    times = table["time"] if path.suffix == ".parquet" else table["time"].str.to_datetime(time_zone="UTC")
    assert times.dt.epoch("us").to_list() == readings.time.tolist()
    values = table.select(model.channels).to_numpy()
    assert np.array_equal(np.isnan(values), np.isnan(readings.values))
    assert not (np.abs(values - readings.values) > (5 * model.pca.residual_sd if bounds is None else bounds)).any()


def test_a_fault_and_a_missing_value_reach_the_file_and_the_gateway_counts_the_bytes(
    start, start_service, broker, tmp_path, model, readings
):
    readings.values[301::3, 4] += 3
    readings.values[7, 2] = np.nan
    client = broker.client("pca/+/scores")
    service = start_service("--broker", broker.url, "--flush", 0.2, "--bound", "ch01=0.01")
    receiver = start("--out", "out.csv", "--models", "nowhere")
    messages = messages_of(readings)
    client.publish_all(messages)
    receiver.until(lambda: lines(tmp_path / "out.csv") == 601)
    receiver.stop()
    assert_holds(tmp_path / "out.csv", model, readings, [0.01, *5 * model.pca.residual_sd[1:]])
    assert "ch01 ±0.01" in service.log
    service.reaches("readings_sent_total", 600)
    assert service.metric("payload_received_bytes_total") == sum(len(payload) for _, payload in messages)
    until(lambda: service.metric("frame_sent_bytes_total") == sum(map(len, client.payloads("#"))))


def test_repeats_are_dropped_however_they_are_cut_and_gaps_are_reported(start, client, tmp_path, model, readings):
    receiver = start("--out", "out.csv")
    topic, frame = first = frame_message(model, readings, 0, 100)
    cuts = [(50, 200), (400, 600), (200, 300)]
    client.publish_all([first, first, (topic, split(frame)[1]), *(frame_message(model, readings, *c) for c in cuts)])
    settle(receiver, client)
    receiver.stop()
    assert_holds(tmp_path / "out.csv", model, readings.take(np.r_[:300, 400:600]))
    assert "Gap: 200 readings from 'gateway' are missing, before 2026-03-10T08:02:13Z" in receiver.log
    assert "Repeats dropped: 200." in receiver.log
    assert "Readings missing from 'gateway': 100." in receiver.log


def test_a_stream_that_lacks_its_start_is_noted_once_and_without_a_warning(start, client, model, readings):
    receiver = start()
    client.publish_all(frame_message(model, readings, at, at + 51, "late") for at in (51, 102))
    client.publish(*frame_message(model, readings, gateway="whole"))
    settle(receiver, client)
    receiver.stop()
    (note,) = (line for line in receiver.log.splitlines() if "without the first" in line)
    assert "INFO The readings of pump from 'late' start at 2026-03-10T08:00:17Z, without the first 51." in note
    assert "Gap" not in receiver.log


def test_a_frame_waits_for_its_own_model_even_across_a_restart(start, client, tmp_path, array, readings):
    namesake = fitted(array.sample(500))  # also pump@v1
    receiver = start("--out", "out.csv")
    client.publish(*frame_message(namesake, readings))
    settle(receiver, client)
    receiver.stop()
    assert f"Holding 600 readings until the model pump@v1 (hash {namesake.hash[:16]}) comes" in receiver.log
    assert not (tmp_path / "out.csv").exists()
    receiver.start()
    client.publish(*model_message(namesake), retain=True)
    receiver.until(lambda: lines(tmp_path / "out.csv") == 601)
    assert_holds(tmp_path / "out.csv", namesake, readings)


def test_a_model_that_the_broker_lacks_is_taken_from_the_folder(start, broker, tmp_path, model, readings):
    Registry(tmp_path / "models").add(model)
    receiver = start()
    broker.client().publish(*frame_message(model, readings))
    receiver.until(lambda: lines(receiver.stdout) == 601)


@pytest.mark.parametrize("suffix", READERS)
def test_nothing_is_lost_or_doubled_across_stops_and_kills(start, client, tmp_path, model, readings, suffix):
    receiver, chance = start("--out", f"out{suffix}"), random.Random(0)
    frames = [frame_message(model, readings, at, at + 10) for at in range(0, 600, 10)]
    for turn, end in enumerate((receiver.stop, receiver.kill, receiver.kill)):
        client.publish_all(frames[20 * turn : 20 * turn + 10])
        time.sleep(chance.uniform(0, 0.2))
        end()
        client.publish_all(frames[:5] + frames[20 * turn + 10 : 20 * turn + 20])
        client.publish(model_message(model)[0], b"", retain=True)  # from now on it has only its own copy
        receiver.start()
    settle(receiver, client)
    receiver.stop()
    assert_holds(tmp_path / f"out{suffix}", model, readings)


def test_gateways_and_models_are_kept_apart(start, client, tmp_path, model, readings):
    narrow = readings_of(SensorArray(channels=4).sample(50))
    fan = fitted(narrow.values, "fan", channels=["=a", "model", "c", "d"])
    receiver = start("--out", "out.csv", "--gateway-column")
    client.publish_all([frame_message(model, readings, gateway=name) for name in ("east", "west")])
    client.publish_all([model_message(fan, "north"), frame_message(fan, narrow, gateway="north")])
    settle(receiver, client)
    receiver.stop()
    assert pl.read_csv(tmp_path / "out.csv")["gateway"].to_list() == ["east"] * 600 + ["west"] * 600
    other = pl.read_csv(tmp_path / "out-2.csv")
    assert (other.columns, len(other)) == (["time", "device", "model", "'=a", "model_", "c", "d", "gateway"], 50)


def test_one_gateway_or_one_model_can_be_chosen(start, client, tmp_path, model, array, readings):
    fan = fitted(array.sample(100), "fan")
    start().stop()  # leaves a subscription to every gateway in the session, and so a frame in its queue
    client.publish(*frame_message(model, readings, gateway="other"))
    receiver = start("--out", "out.csv", "--gateway", "gateway", "--model", "pump")
    client.publish_all([model_message(fan), frame_message(fan, readings, stream=8), frame_message(model, readings)])
    receiver.until(lambda: lines(tmp_path / "out.csv") > 600)
    receiver.stop()
    assert_holds(tmp_path / "out.csv", model, readings)


def test_republished_readings_outlast_a_restart_of_the_broker(start, broker, client, model, readings):
    readings.names[0] = "hall/#1"
    receiver = start("--republish")
    client.publish(*frame_message(model, readings, 0, 300))
    broker.stop()
    broker.start()
    broker.client().publish(*frame_message(model, readings, 300, 600))
    receiver.until(lambda: len(set(client.payloads("#"))) == 600)
    first = client.documents("pca/gateway/readings/hall%2F%231")[0]
    assert list(first.items())[:3] == [("time", "2026-03-10T08:00:00Z"), ("device", "hall/#1"), ("model", "pump@v1")]
    assert first["ch16"] == pytest.approx(readings.values[0, 15], abs=5 * model.pca.residual_sd[15])


def test_a_refused_republish_ends_with_the_cause_and_loses_nothing(start_broker, tmp_path, model, readings):
    (tmp_path / "acl").write_text("topic readwrite pca/+/scores\ntopic readwrite pca/+/models/#\n")
    broker = start_broker(f"acl_file {tmp_path / 'acl'}")
    with Reconstruct(tmp_path, "--broker", broker.url).start("--republish") as receiver:
        broker.client().publish_all([model_message(model), frame_message(model, readings)])
        assert receiver.process.wait(30) == 2
        assert "Not authorized" in receiver.log
        receiver.start()
        receiver.until(lambda: lines(receiver.stdout) == 601)


def test_a_second_receiver_on_one_state_folder_is_refused(start, broker, tmp_path):
    start()
    assert "its own --state." in run_command("reconstruct", "--broker", broker.url, cwd=tmp_path, status=2).stderr


def test_a_damaged_state_folder_is_explained(broker, tmp_path):
    (tmp_path / "state/reconstruct").mkdir(parents=True)
    (tmp_path / "state/reconstruct/inbox.sqlite").write_bytes(b"rubbish" * 1000)
    assert "is damaged" in run_command("reconstruct", "--broker", broker.url, cwd=tmp_path, status=2).stderr
