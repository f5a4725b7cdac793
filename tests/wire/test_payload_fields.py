"""Flags and texts come along with the channels, and numbers that nothing takes are noticed."""

import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.detect.settings import DetectionSettings, Rule
from gateway.engine.census import ChannelCensus
from gateway.engine.join import Join
from gateway.engine.runtime import Runtime
from gateway.errors import BadMessageError
from gateway.fields import coded
from gateway.records import SECOND, JoinRule
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.decoder import Decoder
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings
from tests.support.data import START
from tests.support.payloads import DOUBLE, batch, sample_messages, sparkplug

TOPIC = "sensors/p7/readings"
NAN, AUTO = np.nan, coded("auto")


def decoder(**settings):
    return Decoder(PayloadSettings(**settings), ["a", "b"], DeviceRegistry(9), Births(), ["on", "s.mode"])


@pytest.mark.parametrize(
    ("settings", "payload", "row"),
    [
        ({}, '{"a": 1, "b": 2, "on": true, "s": {"mode": "auto"}}', [1, 2, 1, AUTO]),
        ({}, '{"a": 1, "b": 2}', [1, 2, NAN, NAN]),
        ({}, "[1, 2]", [1, 2, NAN, NAN]),
        ({"mapping": {"quality": "q"}}, '{"a": 1, "b": 2, "on": true, "q": 0}', [NAN] * 4),
        ({"mapping": {"channels": {"on": "run"}}}, '{"a": 1, "run": "OFF"}', [1, NAN, 0, NAN]),
        ({"format": "int16"}, struct.pack("<2h", 1, 2), [1, 2, NAN, NAN]),
    ],
)
def test_fields_follow_the_channels_of_a_whole_reading(settings, payload, row):
    readings = decoder(**settings).decode(batch([(TOPIC, payload)] * 3), START).readings
    np.testing.assert_array_equal(readings.values, [row] * 3)
    assert readings.held is None


def test_a_message_with_only_a_field_gives_a_row_whose_channels_are_all_held():
    readings = decoder().decode(batch([(TOPIC, '{"a": null}'), (TOPIC, '{"on": false}')]), START).readings
    np.testing.assert_array_equal(readings.values, [[NAN] * 4, [NAN, NAN, 0, NAN]])
    assert readings.held[:, :2].tolist() == [[False, False], [True, True]]


def test_a_field_that_changes_between_rounds_makes_a_row_at_once():
    sent = [("a", "1"), ("on", "true"), ("b", "2"), ("on", "true"), ("s.mode", "auto")]
    contents = decoder(topic="{device}/{channel}").decode(batch([(f"p7/{x}", text) for x, text in sent]), START)
    join = Join(4, JoinRule(60), fields=2)
    join.add(contents.updates)
    readings = join.take(["p7"])
    np.testing.assert_array_equal(readings.values, [[1, 2, 1, NAN], [1, 2, 1, AUTO]])
    assert readings.held[:, :2].tolist() == [[False, False], [True, True]]


@given(st.lists(st.tuples(st.integers(0, 3 * SECOND), st.sets(st.integers(0, 3), min_size=1).map(sorted))))
def test_fields_do_not_change_the_joined_readings(steps):
    plain, carrying, time = Join(2, JoinRule(5)), Join(4, JoinRule(5), fields=2), START
    for value, (step, columns) in enumerate(steps):
        time += step
        carrying.add([(0, time, columns, [value] * len(columns))])
        if channels := [each for each in columns if each < 2]:
            plain.add([(0, time, channels, [value] * len(channels))])
    expected, got = plain.take(["p7"]), carrying.take(["p7"])
    got = got.take(~got.held[:, :2].all(axis=1))
    np.testing.assert_array_equal(got.values[:, :2], expected.values)
    assert got.time.tolist() == expected.time.tolist()


def test_numbers_that_nothing_takes_are_named_from_a_sample():
    payload = json.dumps({"ts": 1773129600, "a": 1, "b": 2, "on": 1, "new": {"x": 3}, "ok": True, "note": "hi"})
    whole, messages = decoder(), batch([(TOPIC, payload)] * 5)
    assert [whole.decode(messages, START + n * SECOND // 50).unknown for n in range(3)] == [["new.x"], [], ["new.x"]]
    apart = decoder(topic="{device}/{channel}").decode(batch([("p7/a", "1"), ("p7/c", "2"), ("p7/c", "3")]), START)
    assert apart.unknown == ["c", "c"]


def test_a_census_takes_a_wanted_flag_for_a_sign_of_its_device_and_not_for_a_channel():
    census = ChannelCensus([PayloadSettings(topic="{device}/{channel}", missing=[-1])])
    sent = [(b"p7/on", b"true"), (b"p7/a", b"4"), (b"p7/a", b"-1")]
    assert [census.read(0, topic, payload, 0, START, ["on"]) for topic, payload in sent] == [["p7"], ["p7"], []]
    assert (census.channels(1), list(census.flags)) == (["a"], ["on"])


@pytest.mark.parametrize("payload", [b"{}", b'{"a": "1,5", "b": "2,5"}', b'{"on": true}'])
def test_while_learning_a_message_with_no_number_is_rejected(payload):
    with pytest.raises(BadMessageError, match="expected numbers"):
        ChannelCensus([PayloadSettings()]).read(0, TOPIC.encode(), payload, 0, START)


def sparkplug_flag(channels, tripped):
    metrics = [{"name": name, "datatype": DOUBLE, "double_value": 1} for name in channels]
    flag = {"name": "tripped", "datatype": 11, "boolean_value": tripped}
    topic, metrics = ("DDATA", [flag]) if tripped else ("DBIRTH", [*metrics, flag])
    return [(f"spBv1.0/g/{topic}/n/p7", sparkplug(START + tripped * SECOND, *metrics))]


def sensor_flag(channels, tripped):
    return [("p7/tripped", "true")] if tripped else [("p7/tripped", "false"), *((f"p7/{x}", "1") for x in channels)]


@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize(
    ("messages", "settings"),
    [(sparkplug_flag, {"format": "sparkplug"}), (sensor_flag, {"topic": "{device}/{channel}"})],
)
def test_a_lone_flag_trips_a_rule(model, learning, messages, settings):
    rules, devices = [Rule(when="tripped == true")], DeviceRegistry(9)
    runtime = Runtime(None if learning else model, DetectionSettings(), rules=rules, devices=devices, learn=50)
    runtime.open([PayloadSettings(**settings)])
    for tripped in (False, True):
        assert runtime.receive([(0, batch(messages(model.channels, tripped)), START + tripped * SECOND)]) == []
        runtime.settle(START)
        assert [alarm.raised.kind for alarm in runtime.monitor.log.news] == ["rule"] * tripped


def test_a_probe_that_names_itself_is_a_channel_even_if_it_is_often_absent():
    census = ChannelCensus([PayloadSettings(topic="#", mapping={"time": "", "name_by": ["Id"]})])
    census.skim([(0, batch(sample_messages("probes_by_id")), START)])
    assert census.channels(1) == [f"0000AB{number}.Temperature" for number in range(5)]
