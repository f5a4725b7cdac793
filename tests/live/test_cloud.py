"""The real command against an upstream with AWS IoT Core's limits, and against one that offers little."""

from tests.support.cloud import Cloud
from tests.support.data import readings_of
from tests.support.outcome import Heard, assert_undisturbed, eventful
from tests.support.service import messages_of


def test_400_devices_get_every_frame_state_and_alarm_through(start_broker, start_service, model, array):
    """bench/brokers.py times the alarms."""
    local, upstream = start_broker(), start_broker()
    crowd, faulty = readings_of(array.sample(2000), devices=400), readings_of(array.sample(300))
    faulty.names[0], faulty.values[200:, 4] = "faulty", faulty.values[200:, 4] + 3
    far = upstream.client("pca/#")
    with Cloud(upstream.port) as cloud:
        flags = ("--upstream", cloud.url, "--upstream-mqtt-version", "3.1.1", "--flush", 0.2)
        service = start_service("--broker", local.url, *flags)
        local.client().publish_all(messages_of(crowd) + messages_of(faulty))
        heard = Heard(far, model)
        service.until(lambda: len(heard.update().readings) == len(crowd) + len(faulty))
        service.until(lambda: len({each.topic for each in far.heard if "/state/" in each.topic}) == 401)
    assert cloud.counts["throttled"]
    topics = [message.topic for message in far.heard]
    last_state = max(at for at, topic in enumerate(topics) if "/state/" in topic)
    assert max(topics.index("pca/gateway/alarms/faulty"), topics.index("pca/gateway/scores")) < last_state


def test_an_upstream_with_no_retain_and_only_qos_0_gets_everything(start_broker, start_service, model, array):
    local, upstream = start_broker(), start_broker("retain_available false", "max_qos 0")
    far, readings = upstream.client("pca/#"), eventful(array, 3000)
    service = start_service("--broker", local.url, "--upstream", upstream.url, "--flush", 0.1)
    local.client().publish_all(messages_of(readings))
    assert_undisturbed(service, far, model, readings)
    assert "offers only QoS 0" in service.log
    assert far.payloads("pca/gateway/models/pump/v1")
