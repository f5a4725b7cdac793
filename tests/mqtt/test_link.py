"""A link to a broker that restarts, or that takes a connection and hangs up, as NATS does during an election."""

import subprocess

from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link
from gateway.settings import Settings
from tests.support.mqtt import until
from tests.support.proxy import Proxy


def link_to(url, version):
    return Link(Endpoint.of(Settings(broker=url, mqtt_version=version)), Session("test"))


def step_until(link, condition):
    until(lambda: not link.step() and condition(), explain=lambda: link.problem)


def test_a_restarted_mosquitto_queues_for_a_user_that_is_not_back_yet(start_broker, tmp_path):
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "passwords", "plant", "secret"], check=True)
    (tmp_path / "acl").write_text("topic write #\nuser plant\ntopic read #\n")
    broker = start_broker(*(lines := (f"password_file {tmp_path}/passwords", f"acl_file {tmp_path}/acl")))
    link = Link(Endpoint.of(Settings(broker=broker.url, username="plant", password="secret")), Session("test"), ["a"])
    step_until(link, lambda: link.ready)
    broker.stop()
    broker.start(*lines)
    broker.client().publish("a", b"meanwhile")
    assert until(link.step).payloads == [b"meanwhile"]


def test_settings_that_have_worked_are_not_blamed(broker):
    with Proxy(broker.port) as proxy:
        link = link_to(proxy.url, "5")
        step_until(link, lambda: link.ready)
        proxy.cut("down")
        step_until(link, lambda: "did not answer" in (link.problem or ""))
    assert "no leader" in link.problem
    assert "--mqtt-version" not in link.problem


def test_each_node_of_a_cluster_is_named_once_and_mqtt_5_is_not_advised(broker, caplog):
    with Proxy(broker.port) as one, Proxy(broker.port) as two:
        one.mode = two.mode = "down"
        link = link_to(f"{one.url},{two.url.removeprefix('mqtt://')}", "3.1.1")
        for node in (one, two):
            step_until(link, lambda node=node: f"{node.url} did not answer" in (link.problem or ""))
    assert "cluster has a leader" in caplog.text
    assert "--mqtt-version" not in caplog.text
