"""`inspect` drafts settings that read what it has heard."""

import json
import struct
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.records import SECOND
from gateway.survey.census import Census
from gateway.survey.draft import draft
from gateway.survey.examples import Heard
from gateway.survey.outputs import as_toml
from gateway.wire.payloads.settings import PayloadSettings
from tests.support.data import START
from tests.support.payloads import JUNK, sample_messages

PUMP = ["flow", "pressure", "temp", "vib"]


def survey(messages, topic="#"):
    heard = [
        Heard(START + at * SECOND, False, topic.encode(), payload.encode() if isinstance(payload, str) else payload)
        for at, (topic, payload) in enumerate(messages)
    ]
    drafted = {"topic": topic} | draft(heard, PayloadSettings(topic=topic))
    return Census(heard, PayloadSettings(**tomllib.loads(as_toml(drafted))))


@pytest.mark.parametrize(
    ("name", "devices", "channels"),
    [
        ("flat", ["pump07"], PUMP),
        ("esphome", ["pump07"], PUMP),
        ("things_stack", ["pump07"], PUMP),
        ("kepware", ["Pump07"], PUMP),
        ("sparkplug_b", ["pump07"], [*PUMP, "suction"]),
        ("senml", ["pump07"], PUMP),
        ("opcua_pubsub", ["pump07"], PUMP),
        ("influx_line", ["pump07", "pump08"], [*PUMP, "rpm"]),
        ("telegraf_batch", ["pump07"], PUMP),
        ("topic_per_sensor", ["pump07"], PUMP),
    ],
)
def test_the_draft_finds_a_samples_devices_and_channels(name, devices, channels):
    census = survey(sample_messages(name))
    assert (list(census.devices), set(census.channels)) == (devices, set(channels))
    assert census.rejections.keys() <= {"topic"}


def each(topic, payload):
    return [
        (topic.format(d=device, c=channel), payload(device, channel))
        for _ in range(3)
        for device in ("north", "south")
        for channel in "ab"
    ]


@pytest.mark.parametrize(
    ("messages", "channels"),
    [
        (each("site/{d}/{c}", lambda d, c: "1.5"), ["a", "b"]),
        (each("site/{d}/{c}/state", lambda d, c: '{"v": 1.5, "unit": "C"}'), ["a", "b"]),
        (each("site/{d}/{c}", lambda d, c: json.dumps({c + "x": 1})), ["a.ax", "b.bx"]),
        (each("site/all", lambda d, c: json.dumps({"deviceId": d, "data": {"a": 1, "b": 2}})), ["a", "b"]),
        (each("site/{d}", lambda d, c: '[{"ts": 1773129600, "values": [1, 2]}]'), ["ch01", "ch02"]),
        (each("site/{d}", lambda d, c: '[{"name": "a", "value": 1}, {"name": "b", "value": 2}]'), ["a", "b"]),
        (each("site/{d}", lambda d, c: "1.5,2.5"), ["ch01", "ch02"]),
        (each("site/{d}", lambda d, c: '{"a": 1, "b": 2}') + each("lights/{d}", lambda d, c: '{"on": 1}'), ["a", "b"]),
    ],
)
def test_the_draft_tells_devices_from_channels(messages, channels):
    census = survey(messages)
    assert (list(census.devices), list(census.channels)) == (["north", "south"], channels)


@pytest.mark.parametrize("order", "<>")
def test_the_draft_finds_the_byte_order(order):
    census = survey([("site/p7", struct.pack(f"{order}2f", 41.3 + n, 3.82 - n)) for n in range(9)])
    assert census.channels["ch01"].low == pytest.approx(41.3)


def test_local_times_get_the_offset_that_brings_them_to_their_arrival():
    assert survey(sample_messages("tasmota")).settings.timezone == "+01:00"


def test_counters_and_constants_are_flagged():
    census = survey([("p7", json.dumps({"flow": n % 3, "total": n, "id": 4})) for n in range(9)])
    assert {name: channel.flag for name, channel in census.channels.items()} == {
        "flow": "",
        "total": "counter",
        "id": "constant",
    }


@given(st.lists(st.tuples(st.sampled_from(["a", "a/b1", "a/c", "spBv1.0/g", "spBv1.0/g/NBIRTH/n"]), JUNK), max_size=6))
def test_no_traffic_crashes_the_draft(messages):
    survey([(topic, each if isinstance(each, str) else json.dumps(each)) for topic, each in messages])
