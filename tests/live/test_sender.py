"""The sender against a broker whose answers the test chooses, one by one."""

from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from gateway.live.sender import Sender
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder


class Scripted:
    max_packet = max_in_flight = 65_535
    bundling = nullcontext

    def __init__(self):
        self.sent, self.receipts, self.end = [], [], None
        self.pings_sent = self.pings_answered = 0

    def ping(self):
        self.pings_sent += 1

    def publish(self, topic, payload, qos, retain):
        self.sent.append(payload)
        return SimpleNamespace(mid=len(self.sent))

    def answer(self, packet_id, name="Success"):
        self.receipts.append((packet_id, ReasonCode(PacketTypes.PUBACK, name)))

    def leave(self, why):
        self.end = why


@pytest.fixture
def state(tmp_path):
    with closing(StateFolder(tmp_path, 1 << 20)) as state:
        yield state


@pytest.fixture
def sender(state):
    link = SimpleNamespace(connection=Scripted(), endpoint="the broker")
    return Sender(link, state.outbox, list(Lane), "", 100, lambda *_: None)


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


@pytest.mark.parametrize(("stated", "at_once"), [(65_535, 20), (10, 10), (5000, 100)])
def test_a_flood_of_alarms_uses_the_window_that_the_broker_states(sender, state, stated, at_once):
    broker = sender.link.connection
    broker.max_in_flight = stated
    for device in range(150):
        state.outbox.add(Lane.LOCAL_ALARMS, f"alarms/p{device}", b"raised")
    state.commit()
    sender.retain("state/p7", b"alarm")
    sender.step(0)
    assert broker.sent == [b"raised"] * at_once
    assert (sender.flooded(0), sender.flooded(1)) == (True, False)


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


def converse(sender, seconds, hangs_up):
    """A broker that answers each second, and is dialled again after it hangs up. Returns what it accepted, and when."""
    accepted, broker, answered = {}, None, 0
    for now in seconds:
        if broker is None:
            sender.link.connection = broker = Scripted()
            sender.retain("status", b"online")
            answered = 0
        sender.step(now)
        for payload in broker.sent[answered:]:
            if hangs_up(payload):
                sender.link.connection = broker = None
                sender.step(now)
                break
            accepted.setdefault(payload, now)
            broker.answer(answered := answered + 1)
    return accepted


def test_a_broker_that_hangs_up_on_one_devices_topics_still_gets_the_rest(sender, state):
    for payload in (b"bad raised", b"good raised", b"bad cleared"):
        state.outbox.add(Lane.UPSTREAM_ALARMS, f"alarms/{payload.split()[0].decode()}", payload)
    state.outbox.add(Lane.FRAMES, "scores", b"frame", 1)
    state.commit()
    sender.retain("state/bad", b"bad" + bytes(400))
    sender.retain("models/pump/v1", model := bytes(4000))
    accepted = converse(sender, range(20), lambda payload: payload.startswith(b"bad"))
    assert accepted.keys() == {b"online", b"good raised", model, b"frame"}
    mended = converse(sender, range(20, 100), lambda payload: False)
    assert [payload for payload in mended if payload != b"online"] == [
        b"bad raised",
        b"bad cleared",
        b"bad" + bytes(400),
    ]
    assert not state.outbox.rows.total()


def test_a_link_that_keeps_dropping_holds_no_alarm_back(sender, state):
    state.outbox.add(Lane.UPSTREAM_ALARMS, "alarms/p7", b"raised")
    state.commit()
    converse(sender, range(20), lambda payload: True)
    assert converse(sender, range(20, 30), lambda payload: False)[b"raised"] <= 21
    assert not sender.refusals
