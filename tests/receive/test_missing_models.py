"""Frames find their model by its hash, on brokers that give no retained message to a wildcard too."""

from types import SimpleNamespace

import pytest

from gateway.live.replaced import add_published
from gateway.receive.optional import OptionalFilters
from tests.support.data import fitted, readings_of
from tests.support.receiver import Reconstruct, frame_message


@pytest.fixture
def exact_only(monkeypatch, tmp_path):
    """Makes the receiver's first subscriptions bring no retained message, as on AWS IoT and RabbitMQ."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "from paho.mqtt.client import Client, SubscribeOptions\n"
        "subscribe = Client.subscribe\n"
        "def without_retained(self, topic, *rest):\n"
        "    if isinstance(topic, list):\n"
        "        topic = [(each, SubscribeOptions(1, retainHandling=2 * ('+' in each))) for each, _ in topic]\n"
        "    return subscribe(self, topic, *rest)\n"
        "Client.subscribe = without_retained\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")


def test_a_model_and_the_one_that_it_replaced_are_asked_for_by_their_exact_topics(
    exact_only, broker, tmp_path, model, array
):
    namesake, published, readings = fitted(array.sample(500)), {}, readings_of(array.sample(20))
    for each in (model, model, namesake):
        add_published(published, each)
    assert published.keys() == {"models/pump/v1", f"models/pump/v1-{model.hash[:16]}"}
    client = broker.client()
    client.publish_all(((f"pca/gateway/{topic}", payload) for topic, payload in published.items()), retain=True)
    with Reconstruct(tmp_path, "--broker", broker.url).start() as receiver:
        client.publish_all([frame_message(model, readings, 0, 10), frame_message(namesake, readings, 10, 20)])
        receiver.until(lambda: receiver.stdout.read_text().count("\n") == 21)


def test_a_filter_that_the_broker_hangs_up_on_is_given_up_and_the_others_stay(caplog):
    def connection():
        def subscribe(wanted, qos):
            asked.append(wanted)
            if wanted != "forbidden":
                grants[len(asked)] = []
            return 0, len(asked)

        grants = {}
        return SimpleNamespace(subscribe=subscribe, grants=grants, endpoint="the broker")

    filters, asked, settled = OptionalFilters(["forbidden", "allowed"]), [], []
    for each in (connection(), connection(), connection()):
        for step in (each, each, each, each):
            filters.step(step)
        settled.append(filters.settled)
        filters.step(None)
    assert (asked, settled) == (["forbidden", "forbidden", "allowed"], [False, False, True])
    assert "the broker hangs up when asked for forbidden" in caplog.text
