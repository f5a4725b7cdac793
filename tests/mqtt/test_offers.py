"""What a broker says in its CONNACK and its reason strings is followed, and passed on."""

import socket
from contextlib import contextmanager

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link
from gateway.settings import Settings
from tests.support.mqtt import until
from tests.support.proxy import Proxy


def link_to(url, version="5", filters=()):
    endpoint = Endpoint.of(Settings(broker=url, mqtt_version=version))
    return Link(endpoint, Session("test", will=("status", b"lost")), filters, strict=False)


def step_until(link, condition):
    return until(lambda: not link.step() and condition(), explain=lambda: link.problem)


@contextmanager
def answered_by(connack, **options):
    """A link whose CONNECT gets `connack`, and the broker's end of its socket."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        link = link_to(f"mqtt://127.0.0.1:{server.getsockname()[1]}", **options)
        link.step()
        with server.accept()[0] as peer:
            peer.recv(1000)
            peer.sendall(connack)
            yield link, peer


def packet(kind, start, **values):
    properties = Properties(kind)
    for name, value in values.items():
        setattr(properties, name, value)
    body = start + properties.pack()
    return bytes([kind << 4, len(body)]) + body


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (["retain_available false"], ["retains no messages"]),
        (["max_qos 0"], ["offers only QoS 0"]),
        (["retain_available false", "max_qos 0"], ["offers only QoS 0", "retains no messages"]),
    ],
)
def test_a_broker_without_retain_or_qos_1_gets_messages_and_the_will(start_broker, caplog, lines, said):
    broker = start_broker(*lines)
    listener, link = broker.client("#"), link_to(broker.url)
    connection = step_until(link, lambda: link.connection)
    sent = connection.publish("status", b"online", 1, retain=True)
    ((packet_id, reason),) = step_until(link, lambda: connection.receipts)
    assert (packet_id, reason.is_failure) == (sent.mid, False)
    connection.abandon("a crash")
    until(lambda: listener.payloads("#") == [b"online", b"lost"])
    assert all(words in warning for words, warning in zip(said, caplog.messages, strict=True))


def test_at_qos_0_a_message_that_the_broker_never_read_has_no_receipt(start_broker):
    with Proxy(start_broker("max_qos 0").port) as proxy:
        link = link_to(proxy.url)
        connection = step_until(link, lambda: link.connection)
        proxy.mode = "deaf"
        connection.publish("scores", b"frame", 1)
        step_until(link, lambda: not connection.want_write())
        proxy.cut("down")
        step_until(link, lambda: not link.connection)
    assert not connection.receipts


def test_in_mqtt_3_a_broker_cannot_say_what_it_lacks_so_the_advice_does(start_broker):
    link = link_to(start_broker("retain_available false").url, "3.1.1")
    assert "retained messages and QoS 1, which only MQTT 5" in step_until(link, lambda: link.problem)


def test_the_brokers_limits_and_keepalive_are_followed(caplog):
    limits = {"ServerKeepAlive": 1, "ReceiveMaximum": 3, "MaximumPacketSize": 999, "SessionExpiryInterval": 3600}
    with answered_by(packet(PacketTypes.CONNACK, b"\0\0", **limits), filters=["a"]) as (link, _):
        connection = step_until(link, lambda: link.connection)
        until(lambda: not link.step() and connection.pings_sent, 30)  # its own keepalive is 60 s
    assert (connection.max_in_flight, connection.max_packet) == (3, 999)
    assert "keeps a session for only 3600 s" in caplog.text


def test_a_refused_client_id_in_mqtt_3_may_mean_the_keepalive():
    with answered_by(b"\x20\x02\0\x02", version="3.1.1") as (link, _):
        assert "keepalive of 60 s; try a lower --keepalive" in step_until(link, lambda: link.problem)


def test_a_refusal_is_given_in_the_brokers_words_on_one_line():
    with answered_by(packet(PacketTypes.CONNACK, b"\0\x87", ReasonString="Expired\ntoken")) as (link, _):
        assert r"Not authorized ('Expired\ntoken'). Check the user name" in step_until(link, lambda: link.problem)


def test_receipts_and_hang_ups_keep_the_brokers_words():
    with answered_by(packet(PacketTypes.CONNACK, b"\0\0")) as (link, peer):
        connection = step_until(link, lambda: link.connection)
        packet_id = connection.publish("scores", b"frame", 1).mid.to_bytes(2)
        peer.sendall(packet(PacketTypes.PUBACK, packet_id + b"\x97", ReasonString="Free tier"))
        peer.sendall(packet(PacketTypes.DISCONNECT, b"\x98", ReasonString="Unpaid"))
        assert "Administrative action (Unpaid)" in step_until(link, lambda: link.problem)
    assert str(connection.receipts[0][1]) == "Quota exceeded (Free tier)"
