"""The sender against a broker whose answers the test chooses, one by one."""

from contextlib import closing
from types import SimpleNamespace

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from gateway.live.sender import Sender
from gateway.store.outbox import Lane
from gateway.store.state import State


class Scripted:
    max_packet = max_in_flight = 65_535

    def __init__(self):
        self.sent, self.receipts, self.end = [], [], None

    def publish(self, topic, payload, qos, retain):
        self.sent.append(payload)
        return SimpleNamespace(mid=len(self.sent))

    def answer(self, packet_id, name="Success"):
        self.receipts.append((packet_id, ReasonCode(PacketTypes.PUBACK, name)))

    def abandon(self, why):
        self.end = why


@pytest.fixture
def sender(tmp_path):
    with closing(State(tmp_path, 1 << 20)) as state:
        link = SimpleNamespace(connection=Scripted(), endpoint="the broker")
        yield Sender(link, state.outbox, list(Lane), "", 100, lambda *_: None)


def test_a_refused_state_is_never_retried_over_a_newer_one(sender):
    broker = sender.link.connection
    for payload in (b"normal", b"alarm"):
        sender.retain("state/p7", payload)
        sender.step(0)
    broker.answer(1, "Quota exceeded")
    broker.answer(2)
    sender.step(1)
    sender.step(60)
    assert broker.sent[-1] == b"alarm"


def test_a_broker_that_stays_connected_and_confirms_nothing_is_dialled_again(sender):
    broker = sender.link.connection
    sender.retain("status", b"online")
    sender.step(0)
    sender.step(60)
    assert not broker.end
    sender.step(3600)
    assert broker.end
    sender.link.connection = again = Scripted()
    sender.step(3601)
    assert again.sent == [b"online"]


def test_a_link_that_keeps_dropping_does_not_make_the_status_too_large(sender):
    for now in range(3):
        sender.link.connection = broker = Scripted()
        sender.retain("status", bytes(400))
        sender.step(now)
    assert broker.sent
