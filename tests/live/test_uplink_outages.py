"""An upstream broker that is down, half-open, refusing or limiting size."""

from contextlib import closing

import pytest

from gateway.store.outbox import Lane
from gateway.store.state import StateFolder
from tests.support.mqtt import free_port
from tests.support.outcome import Heard, assert_same_events, assert_undisturbed, eventful, undisturbed_events
from tests.support.proxy import Proxy
from tests.support.service import messages_of


@pytest.fixture
def readings(array):
    return eventful(array, 3000)


def test_it_starts_and_alarms_locally_with_the_uplink_down_and_alarms_go_first(
    start_broker, start_service, model, readings
):
    local, upstream = start_broker(), start_broker()
    near, far = local.client("pca/#"), upstream.client("pca/#")
    with Proxy(upstream.port) as proxy:
        proxy.mode = "down"
        service = start_service("--broker", local.url, "--upstream", proxy.url, "--flush", 0.1)
        near.publish_all(messages_of(readings))
        heard, events = Heard(near, model), undisturbed_events(model, readings)
        service.until(lambda: len(heard.update().events) == len(events))
        service.reaches("readings_scored_total", len(readings))
        service.kill()
        service.start()
        proxy.mode = "open"
        assert_undisturbed(service, far, model, readings)
    assert_same_events(heard, events)
    assert {message.topic.split("/")[2] for message in near.heard} == {"alarms", "state", "status"}
    order = [message.topic.split("/")[2] for message in far.heard]
    assert order[: len(events)] == ["alarms"] * len(events)
    assert order.index("models") < order.index("scores")
    assert {"state", "status"} < set(order)


@pytest.mark.parametrize("fault", ["dead", "mute", "cut", "restart"])
def test_a_failing_uplink_loses_nothing(start_broker, start_service, model, readings, fault):
    local, upstream = start_broker(), start_broker()
    near, far, messages = local.client(), upstream.client("pca/#"), messages_of(readings)
    with Proxy(upstream.port) as proxy:
        service = start_service("--broker", local.url, "--upstream", proxy.url, "--flush", 0.1, "--keepalive", 2)
        near.publish_all(messages[:1000])
        service.reaches("readings_sent_total", 1000)
        if fault == "restart":
            upstream.stop()
        elif fault != "cut":
            proxy.mode = fault
        near.publish_all(messages[1000:2000])
        if fault == "cut":
            proxy.cut()
        service.logs("Lost the connection")
        if fault == "restart":
            proxy.mode = "down"
            upstream.start()
            far.publish("elsewhere", b"back")  # Mosquitto does not save a session that began with a clean start
        proxy.mode = "open"
        near.publish_all(messages[2000:])
        assert_undisturbed(service, far, model, readings)


def test_what_the_access_list_refuses_is_kept_and_does_not_block_the_rest(
    start_broker, start_service, tmp_path, model, readings
):
    acl = tmp_path / "acl"
    acl.write_text("topic read #\ntopic write pca/gateway/alarms/sim02\n")
    local, upstream = start_broker(), start_broker(f"acl_file {acl}")
    far = upstream.client("pca/#")
    service = start_service("--broker", local.url, "--upstream", upstream.url, "--flush", 0.1)
    local.client().publish_all(messages_of(readings))
    service.until(lambda: far.latest("pca/gateway/alarms/sim02").get("state") == "cleared")
    service.logs("Not authorized")
    service.until(lambda: service.metric("outbox_frames"))
    assert service.metric("readings_sent_total") == 0
    acl.write_text("topic readwrite #\n")
    upstream.process.send_signal(1)  # reload
    assert_undisturbed(service, far, model, readings)
    service.until(lambda: far.latest("pca/gateway/models/pump/v1"))


@pytest.mark.parametrize(
    ("limit", "version"),
    [("max_packet_size 1000", "5"), ("message_size_limit 1000", "5"), ("max_packet_size 1000", "3.1.1")],
)
def test_frames_are_cut_to_the_size_that_upstream_takes(start_broker, start_service, model, readings, limit, version):
    local, upstream = start_broker(), start_broker(limit)
    far = upstream.client("pca/#")
    service = start_service(
        "--broker", local.url, "--upstream", upstream.url, "--flush", 2, "--upstream-mqtt-version", version
    )
    local.client().publish_all(messages_of(readings))
    assert_undisturbed(service, far, model, readings)
    assert "refuses pca/gateway/models/pump/v1" in service.log  # it cannot be cut, and must not block the frames


def test_at_the_quota_the_oldest_scores_go_and_alarms_never_do(start_broker, start_service, model, readings):
    local, upstream = start_broker(), start_broker()
    near, far, messages = local.client("pca/gateway/status"), upstream.client("pca/#"), messages_of(readings)
    down = f"mqtt://127.0.0.1:{free_port()}"
    service = start_service("--broker", local.url, "--upstream", down, "--flush", 0, "--outbox-mb", 0.004)
    for start in range(0, len(messages), 250):
        near.publish_all(messages[start : start + 250])
        service.reaches("readings_scored_total", start + 250)
    service.logs("The outbox is full")
    assert service.metric("outbox_bytes") <= 4000
    lost = service.metric("losses_total", cause="outbox_full")
    service.stop()
    service.start("--upstream", upstream.url)
    heard = Heard(far, model)
    service.until(lambda: len(heard.update().readings) == len(readings) - lost)
    assert sorted(index for _, index in heard.readings) == list(range(int(lost), len(readings)))
    assert_same_events(heard, undisturbed_events(model, readings))
    assert far.latest("pca/gateway/status")["losses"]["outbox_full"] == lost > 0


def test_a_backlog_of_more_frames_than_packet_ids_arrives_in_order(start_broker, start_service, tmp_path):
    count = 66_000
    (tmp_path / "state").mkdir()
    with closing(StateFolder(tmp_path / "state", 1 << 30)) as state:
        for number in range(count):
            state.outbox.add(Lane.FRAMES, "scores", b"%d" % number, 1)
        state.commit()
    local, upstream = start_broker(), start_broker()
    far = upstream.client("pca/gateway/scores")
    service = start_service("--broker", local.url, "--upstream", upstream.url, "--backlog-rate", 1e6)
    service.until(lambda: len(far.heard) >= count, 150)
    assert [int(message.payload) for message in far.heard] == list(range(count))
    service.until(lambda: service.metric("outbox_frames") == 0)
