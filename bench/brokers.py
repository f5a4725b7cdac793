"""Trials too slow for the test suite: RabbitMQ, and the delay of alarms at a throttling upstream.

Run them with `pytest -s bench/brokers.py`. They need Debian's rabbitmq-server, and use a node of their own.
"""

import time

import numpy as np
import polars as pl
import pytest

from tests.live import test_end_to_end as end_to_end
from tests.support.cloud import Cloud
from tests.support.data import readings_of
from tests.support.outcome import Heard, assert_undisturbed, eventful
from tests.support.rabbitmq import RabbitMQ
from tests.support.receiver import Reconstruct
from tests.support.service import messages_of

pytest_plugins = ["tests.conftest"]
faulty = end_to_end.faulty


@pytest.fixture
def rabbitmq(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as node:
        yield node


def test_end_to_end_with_rabbitmq_as_the_only_broker(rabbitmq, start_service, tmp_path, model, faulty):
    end_to_end.test_live_scores_and_alarms_equal_those_of_score(
        rabbitmq, start_service, tmp_path, model, faulty, "3.1.1", 200
    )


def test_rabbitmq_upstream_with_a_receiver_that_starts_later(rabbitmq, broker, start_service, tmp_path, model, array):
    far, readings = rabbitmq.client("pca/#"), eventful(array, 3000)
    flags = ("--upstream", rabbitmq.url, "--upstream-mqtt-version", "3.1.1", "--flush", 0.2)
    service = start_service("--broker", broker.url, *flags)
    service.until(lambda: far.payloads("pca/gateway/models/#"))
    (folder := tmp_path / "headquarters").mkdir()
    with Reconstruct(folder, "--broker", rabbitmq.url, "--mqtt-version", "3.1.1", "--out", "out.csv") as receiver:
        receiver.start()
        broker.client().publish_all(messages_of(readings))
        assert_undisturbed(service, far, model, readings)
        out = folder / "out.csv"
        receiver.until(lambda: out.exists() and out.read_bytes().count(b"\n") > len(readings))
        receiver.stop()
    values = pl.read_csv(out).sort("time", "device").select(model.channels).to_numpy()
    assert (np.abs(values - readings.values) <= 5 * model.pca.residual_sd).all()


@pytest.mark.parametrize("by_topic", [False, True])
@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_alarms_within_5_seconds_among_400_devices(start_broker, start_service, model, array, version, by_topic):
    """All 400 appear at once and report each second. Meanwhile 40 others fail, four a second from the start."""
    local, upstream = start_broker(), start_broker()
    sensors, far = local.client(), upstream.client("pca/#")
    crowd, failing = messages_of(readings_of(array.sample(4000), 400)), readings_of(array.sample(40 * 240), 40)
    failing.names[:] = [f"failing{number}" for number in range(40)]
    failing.values[40 * 200 :, 4] += 3
    messages, failed_at = messages_of(failing), {}
    with Cloud(upstream.port, by_topic=by_topic) as cloud:
        flags = ("--upstream", cloud.url, "--upstream-mqtt-version", version, "--flush", 0.5)
        service = start_service("--broker", local.url, *flags)
        sensors.publish_all(messages[: 40 * 200])
        service.reaches("readings_sent_total", 40 * 200)
        began = time.monotonic()
        for turn, name in enumerate(failing.names):
            time.sleep(max(began + turn / 4 - time.monotonic(), 0))
            if turn % 4 == 0:
                sensors.publish_all(crowd[turn * 100 :][:400])
            failed_at[f"pca/gateway/alarms/{name}"] = time.monotonic()
            sensors.publish_all(messages[40 * 200 + turn :: 40])
        heard = Heard(far, model)
        service.until(lambda: len(heard.update().readings) == len(crowd) + len(failing))
        service.until(lambda: sum("/state/" in topic for topic in first_arrivals(far)) == 440)
        service.until(lambda: failed_at.keys() <= first_arrivals(far).keys())
    arrived = first_arrivals(far)
    delays = [arrived[topic] - at for topic, at in failed_at.items()]
    states = max(at for topic, at in arrived.items() if "/state/" in topic) - began
    print(
        f"\nMQTT {version}, {by_topic=}: alarms took {np.median(delays):.2f} s at the median and "
        f"{max(delays):.2f} s at most; every state was there after {states:.1f} s; {dict(cloud.counts)}"
    )
    assert cloud.counts["throttled"]
    assert 0 < min(delays) <= max(delays) < 5


def first_arrivals(client):
    return {message.topic: message.timestamp for message in reversed(list(client.heard))}
