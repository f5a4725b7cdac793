"""Sparkplug's data is read only through a living birth."""

import numpy as np
import pytest

from gateway.errors import UserError
from gateway.records import SECOND, pack_texts
from gateway.wire.payloads.births import Birth, Births
from gateway.wire.payloads.settings import PayloadSettings
from tests.support.data import START
from tests.support.payloads import DOUBLE, read, sparkplug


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
