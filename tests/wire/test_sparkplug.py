"""Sparkplug's data is read only through a living birth."""

import zlib

import numpy as np
import pytest

from gateway.errors import UserError
from gateway.records import SECOND, pack_texts
from gateway.wire.messages import MAX_PAYLOAD, REDELIVERED
from gateway.wire.payloads.births import Birth, Births
from gateway.wire.payloads.decoder import Decoder
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.rebirths import Rebirths
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.proto.sparkplug_pb2 import Payload, UnparsedPayload
from tests.support.data import START
from tests.support.payloads import DOUBLE, batch, read, sparkplug


def birth(*names, node="edge", datatype=DOUBLE, **value):
    value = value or {"double_value": 0}
    metrics = [{"name": name, "alias": alias, "datatype": datatype, **value} for alias, name in enumerate(names)]
    return f"spBv1.0/g/DBIRTH/{node}/p7", sparkplug(START, *metrics)


def data(*others, **metric):
    return "spBv1.0/g/DDATA/edge/p7", sparkplug(START + 5 * SECOND, *others, metric)


def node(kind, session):
    return f"spBv1.0/g/{kind}/edge", sparkplug(START, {"name": "bdSeq", "datatype": 8, "long_value": session})


CHANGE = data(alias=0, double_value=7)
STALE = {"keys": [b"Quality"], "values": [{"int_value": 500}]}


@pytest.mark.parametrize(
    ("messages", "last", "reasons"),
    [
        ([CHANGE, birth("a", "b")], [0, 0], ["no_birth"]),
        ([birth("a", "b"), CHANGE], [7, 0], []),
        ([birth("a", "b"), data(alias=1, float_value=7, timestamp=START // 1000 + 9000)], [0, 7], []),
        ([birth("a", "b"), data(alias=0, double_value=7, is_historical=True)], [0, 0], []),
        ([birth("a", "b"), data({"alias": 1, "is_null": True}, alias=0, double_value=7)], [7, np.nan], []),
        ([birth("a", "b"), data({"alias": 1, "float_value": 8}, alias=0, double_value=7)], [7, 8], []),
        ([birth("a", "b"), data(name="b", double_value=7)], [0, 7], []),
        ([birth("a", "b"), birth("b", "a"), CHANGE], [0, 7], []),
        ([birth("a", "b"), birth("a")], [0, np.nan], []),
        ([birth("a", "b"), data(alias=5, double_value=7)], [0, 0], ["no_birth"]),
        ([birth("a", "b"), data(alias=0, double_value=7, properties=STALE)], [np.nan, 0], []),
        ([birth("a", "b", node="other"), CHANGE], [0, 0], ["no_birth"]),
        ([node("NBIRTH", 4), birth("a", "b"), node("NDEATH", 4), CHANGE], [0, 0], ["no_birth"]),
        ([node("NBIRTH", 4), birth("a", "b"), node("NDEATH", 3), CHANGE], [7, 0], []),
        ([birth("a", "b"), node("NBIRTH", 5), CHANGE], [0, 0], ["no_birth"]),
        ([birth("a", "b"), ("spBv1.0/g/DCMD/edge/p7", CHANGE[1])], [0, 0], []),
        ([birth("a", "b", datatype=2, int_value=0xFFF4)], [-12, -12], []),
        ([birth("a", "b", datatype=4, long_value=2**64 - 12)], [-12, -12], []),
        ([birth("a", "b", datatype=6, int_value=0xFFF4)], [0xFFF4, 0xFFF4], []),
    ],
)
@pytest.mark.parametrize("topic", ["spBv1.0/#", "spBv1.0/g/+/+/{device}"])
def test_a_sequence_of_messages_leaves_the_right_values(topic, messages, last, reasons):
    readings, rejections = read(messages, ["a", "b"], format="sparkplug", topic=topic)
    np.testing.assert_array_equal(readings.values[-1], last)
    assert [each.reason for each in rejections] == reasons


def test_devices_with_one_id_on_two_nodes_stay_apart():
    readings, _ = read([birth("a", "b"), birth("a", "b", node="other")], ["a", "b"], format="sparkplug")
    assert readings.names == ["g/edge/p7", "g/other/p7"]


def test_the_subscription_always_takes_in_births_and_deaths():
    assert PayloadSettings(format="sparkplug", topic="spBv1.0/g/+/n/{device}").pattern.filter == "spBv1.0/g/+/n/#"
    with pytest.raises(UserError, match="births or deaths"):
        _ = PayloadSettings(format="sparkplug", topic="spBv1.0/g/DDATA/#").pattern


def test_births_and_deaths_are_restored_from_their_stored_form():
    stored = '["g/n/d", {"device": "d", "aliases": {"7": "flow"}, "types": {"flow": 10}, "session": null}]'
    first, second = Births(), Births()
    first.load({"json": pack_texts([stored])})
    second.load(first.dump(everything=True))
    assert second.living == {"g/n/d": Birth("d", {7: "flow"}, {"flow": 10}, None)}
    first.record("g/n/d", None)
    second.load(first.dump(everything=False))
    assert second.living == {}


def numbered(seq, message):
    payload = Payload.FromString(message[1])
    payload.seq = seq
    return message[0], payload.SerializeToString()


class Host:
    """A decoder that has heard the births of a node and of its device p7, with the sequence numbers 0 and 1."""

    def __init__(self, **settings):
        self.births, self._settings = Births(), PayloadSettings(format="sparkplug", topic=BY_DEVICE, **settings)
        self.hear(numbered(0, node("NBIRTH", 4)), numbered(1, birth("a", "b")))

    def hear(self, *messages, flags=0):
        """The reasons of those that give no reading."""
        decoder = Decoder(self._settings, ["a", "b"], DeviceRegistry(9), self.births)
        return [each.reason for each in decoder.decode(batch(messages, flags), START).rejections]

    def asked(self, clock=0):
        return [topic for topic, _ in self.births.rebirths.due(clock, START)]


BY_DEVICE = "spBv1.0/g/+/+/{device}"
REQUEST = "spBv1.0/g/NCMD/edge"


def test_messages_in_sequence_need_no_rebirth_even_as_the_count_wraps_or_one_comes_twice():
    host = Host()
    assert host.hear(*(numbered(seq % 256, CHANGE) for seq in [*range(2, 300), 299])) == []
    assert host.hear(numbered(40, CHANGE), flags=REDELIVERED) == host.hear(numbered(44, CHANGE)) == []
    assert (host.asked(), host.births.alive()) == ([], ["p7"])


@pytest.mark.parametrize("seq", [2, 3, 9])
def test_after_a_gap_aliases_mean_nothing_until_the_rebirth_that_is_asked_for(seq):
    host = Host()
    host.hear(numbered(2, CHANGE), numbered(3, CHANGE))
    later = data(alias=0, double_value=58)
    assert host.hear(numbered(seq, later), numbered(seq + 1, later)) == ["no_birth"] * 2
    assert (host.asked(), host.births.alive()) == ([REQUEST], [])
    assert host.hear(numbered(0, node("NBIRTH", 4)), numbered(1, birth("b", "a")), numbered(2, later)) == ["control"]
    assert (host.asked(1000), host.births.alive()) == ([], ["p7"])


def test_after_a_gap_metrics_with_names_are_still_read():
    host = Host()
    assert host.hear(numbered(5, data(name="a", double_value=7))) == []
    assert (host.asked(), host.births.alive()) == ([REQUEST], ["p7"])


def test_a_gateway_that_may_not_ask_gives_up_aliases_only_if_the_count_starts_again():
    host = Host(rebirth=False)
    assert host.hear(numbered(9, CHANGE), numbered(2, CHANGE)) == ["no_birth"]
    assert host.asked() == []


def test_the_count_survives_a_restart():
    host, restored = Host(), Births()
    restored.load(host.births.dump(everything=True))
    host.hear(numbered(2, CHANGE))
    restored.load(host.births.dump(everything=False))
    host.births = restored
    assert host.hear(numbered(3, CHANGE), numbered(5, CHANGE)) == ["no_birth"]


def test_a_request_is_as_the_specification_has_it():
    host = Host()
    host.hear(("spBv1.0/g/DDATA/unheard/p8", CHANGE[1]))
    [(topic, payload)] = host.births.rebirths.due(0, START)
    request = Payload.FromString(payload)
    assert (topic, request.timestamp, request.HasField("seq")) == ("spBv1.0/g/NCMD/unheard", START // 1000, False)
    [metric] = request.metrics
    assert (metric.name, metric.datatype, metric.boolean_value) == (b"Node Control/Rebirth", 11, True)
    assert not metric.HasField("alias")


def test_a_node_that_does_not_answer_is_asked_ever_more_seldom():
    rebirths, asked = Rebirths(), []
    for clock in range(1000):
        rebirths.want("g/n")
        asked += [clock] * len(rebirths.due(clock, START))
    assert np.diff(asked).tolist() == [5, 10, 20, 40, 80, 160, 300, 300]


def test_a_fleet_is_asked_a_few_at_a_time():
    rebirths = Rebirths()
    for number in range(120):
        rebirths.want(f"g/n{number}")
    assert [len(rebirths.due(clock, START)) for clock in (0, 0.5, 60, 61)] == [50, 25, 45, 0]


@pytest.mark.parametrize(
    ("message", "alive"),
    [(node("NDEATH", 4), []), (node("NDEATH", 3), ["p7"]), (numbered(2, ("spBv1.0/g/DDEATH/edge/p7", b"")), [])],
)
def test_a_device_is_alive_from_its_birth_to_a_death_of_this_session(message, alive):
    host = Host()
    assert host.hear(message) == ["control"]
    assert (host.births.alive(), host.asked()) == (alive, [])


@pytest.mark.parametrize(("speaks", "asked", "alive"), [(True, [], ["p7"]), (False, [REQUEST], [])])
def test_after_a_break_in_listening_a_node_must_show_that_it_lives(speaks, asked, alive):
    host = Host()
    host.births.doubt()
    assert host.asked(0) == []
    host.hear(*[numbered(2, CHANGE)] * speaks)
    assert (host.asked(5), host.births.alive()) == (asked, alive)


def test_devices_with_one_id_stay_apart_even_if_the_topic_names_them_by_it():
    readings, _ = read(
        [birth("a", "b"), birth("a", "b", node="other")], ["a", "b"], format="sparkplug", topic=BY_DEVICE
    )
    assert readings.names == ["p7", "g/other/p7"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (zlib.compress(bytes(MAX_PAYLOAD + 1)), "size"),
        (zlib.compress(CHANGE[1])[:-6], "sparkplug"),
        (b"x", "sparkplug"),
    ],
    ids=["too large", "cut short", "not compressed"],
)
def test_a_bad_compressed_payload_is_refused(body, reason):
    payload = UnparsedPayload(uuid=b"SPBV1.0_COMPRESSED", body=body).SerializeToString()
    assert Host().hear((CHANGE[0], payload)) == [reason]


def test_every_message_that_gives_no_reading_has_a_reason():
    messages = [
        data(alias=0, double_value=7, is_historical=True),
        ("spBv1.0/STATE/scada", b'{"online": true}'),
        (REQUEST, b""),
        birth("x", "y", node="other"),
    ]
    assert Host().hear(*messages) == ["historical", "control", "control", "channels"]
