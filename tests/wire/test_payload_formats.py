"""Each format gives the readings that its publisher meant, and nothing crashes a decoder."""

import json
import re
import struct
import tomllib
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as budget
from hypothesis import strategies as st

from gateway.records import SECOND
from gateway.wire.payloads.binding import Binding
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.decoder import Decoder
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.payloads.shortcut import Shortcut
from tests.support.data import START
from tests.support.payloads import (
    FOLDER,
    JUNK,
    SAMPLES,
    SETTINGS,
    assert_sample_rows,
    batch,
    decoder_for,
    read,
    sample_messages,
    sample_rows,
)

MANUAL = FOLDER.parents[2] / "docs" / "payloads.md"
TOPIC = "sensors/p7/readings"
NAN = np.nan


def channels_of(name):
    return list(sample_rows(name)[0][2])


@pytest.mark.parametrize("name", SETTINGS)
def test_each_sample_gives_its_rows(name):
    readings, rejections = read(sample_messages(name), channels_of(name), apart=12, **SETTINGS[name])
    assert_sample_rows(name, readings, channels_of(name))
    assert [each.topic for each in rejections if not each.topic.endswith(b"/status")] == []


@pytest.mark.parametrize(
    ("settings", "payload", "values"),
    [
        ({}, '{"b": 2, "x": 9, "a": 1}', [[1, 2]]),
        ({}, '{"values": {"b": 2, "a": 1}}', [[1, 2]]),
        ({}, '[{"values": [1, 2]}, {"a": 3, "b": "4"}]', [[1, 2], [3, 4]]),
        ({}, "[[1, 2], [3, null]]", [[1, 2], [3, NAN]]),
        ({}, '\ufeff{"a": 1, "b": "Bad"}\0', [[1, NAN]]),
        ({"missing": [-127]}, "[1, -127]", [[1, NAN]]),
        ({"mapping": {"channels": {"a": "x.0", "b": "y.z"}}}, '{"x": [1], "y": {"z": 2}, "a": 9}', [[1, 2]]),
        ({"mapping": {"values": "x.y"}}, '{"x.y": [1, 2]}', [[1, 2]]),
        ({"mapping": {"quality": "q"}}, '{"a": 0, "b": 0, "q": 0}', [[NAN, NAN]]),
        ({"mapping": {"tag": "n", "value": "v"}}, '[{"n": "b", "v": 2}, {"n": "a", "v": 1}]', [[1, 2]]),
        ({"format": "numbers"}, "1.5, 2\n3 4\n5,5;\n", [[1.5, 2], [3, 4], [5.5, NAN]]),
        ({"format": "int16", "byte_order": "big"}, struct.pack(">2h", -2, 300), [[-2, 300]]),
        ({"format": "float32", "missing": [9999.99]}, struct.pack("<2f", 1.5, 9999.99), [[1.5, NAN]]),
        ({"format": "influx"}, '# note\nm a=1u,s="x\ny" 1773129600\r\n\nn b=t 1773129600', [[1, 1]]),
        ({"format": "senml"}, '[{"bn": "urn:dev:1:a", "v": 1}, {"bn": "urn:dev:1:b", "v": 2}]', [[1, 2]]),
    ],
)
def test_a_payload_gives_its_values_the_first_time_and_the_next(settings, payload, values):
    readings, rejections = read([(TOPIC, payload)] * 2, ["a", "b"], **settings)
    assert (rejections, readings.names) == ([], ["p7"])
    np.testing.assert_array_equal(readings.values, values * 2)


OPC_UA = {"values": "Payload", "value": "Value"}


@pytest.mark.parametrize("mapping", [OPC_UA, OPC_UA | {"quality": "StatusCode.Code", "good": [0]}])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ({"Value": 0, "Status": 0x80310000}, NAN),
        ({"Value": 0, "Status": {"Code": 0x40000000, "Symbol": "Uncertain"}}, NAN),
        ({"Value": 0, "StatusCode": 0x808C0000}, NAN),
        ({"Value": 0, "StatusCode": {"Symbol": "BadSensorFailure"}}, NAN),
        ({"Value": {"Type": 11, "Body": 0}, "Status": "BadNoCommunication"}, NAN),
        ({"Value": {"Type": 11, "Body": 7.5}}, 7.5),
        ({"Value": 7.5, "Status": 0x00300000}, 7.5),
        ({"Type": 8, "Body": "75"}, 75),
        ({"UaType": 11, "Value": 7.5}, 7.5),
        (7.5, 7.5),
    ],
)
def test_an_opc_ua_value_is_read_in_each_encoding_unless_its_status_is_bad(mapping, field, value):
    readings, _ = read([(TOPIC, json.dumps({"Payload": {"a": field, "b": 2}}))], ["a", "b"], mapping=mapping)
    np.testing.assert_array_equal(readings.values, [[value, 2]])


def test_a_bad_opc_ua_data_set_has_no_good_value():
    message = {"Status": 0x80000000, "Payload": {"a": {"Value": 0}, "b": {"Value": 0}}}
    assert np.isnan(read([(TOPIC, json.dumps(message))], ["a", "b"], mapping=OPC_UA)[0].values).tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("pack", "device", "values"),
    [
        (
            [{"bn": "urn:dev:ow:10e2", "bu": "%RH", "v": 20}, {"u": "lon", "v": 24.3}, {"u": "lat", "v": 60.1}],
            "urn:dev:ow:10e2",
            {"%RH": 20, "lon": 24.3, "lat": 60.1},
        ),
        ([{"bn": "probe7", "u": "Cel", "v": 1}, {"u": "%RH", "v": 2}], "probe7", {"Cel": 1, "%RH": 2}),
        ([{"n": "urn:dev:ow:10e2:a", "v": 1}, {"n": "urn:dev:ow:10e2:b", "v": 2}], "urn:dev:ow:10e2", {"a": 1, "b": 2}),
        (
            [{"bn": "m:", "bs": 10, "n": "w", "v": 1, "s": 2}, {"n": "x", "s": 3}],
            "m",
            {"w": 1, "w.sum": 12, "x.sum": 13},
        ),
        ([{"bn": "m:", "n": "a", "v": 1, "vendor": 5}, {"n": "a", "u": "lat", "v": 2}], "m", {"a": 1, "a.lat": 2}),
    ],
)
def test_senml_records_resolve_to_a_device_and_its_channels(pack, device, values):
    readings, _ = read([("senml", json.dumps(pack))], list(values), format="senml", topic="senml")
    assert (readings.names, readings.values.tolist()) == ([device], [list(values.values())])


def test_series_of_line_protocol_are_never_merged_and_a_tag_may_change():
    lines = ["a value=1 1773129600", "b value=2 1773129600", "a,fw=2 value=3 1773129601", "a,fw=3 value=4 1773129601"]
    readings, rejections = read([(TOPIC, line) for line in lines], ["a", "b"], format="influx")
    np.testing.assert_array_equal(readings.values, [[1, 2], [3, NAN]])
    assert [each.reason for each in rejections] == ["device_name"]


def test_a_relative_senml_time_counts_back_from_the_arrival():
    pack = [{"n": name, "v": 1, "t": time} for time in (0, -5) for name in "ab"]
    readings, _ = read([(TOPIC, json.dumps(pack))], ["a", "b"], format="senml")
    assert np.diff(readings.time).tolist() == [5 * SECOND]


@pytest.mark.parametrize("stamp", ["1773129600", "1773129600000", "2026-03-10 09:00:00"])
def test_a_time_may_be_a_number_in_quotes_or_local(stamp):
    readings, _ = read([(TOPIC, json.dumps({"ts": stamp, "a": 1}))], ["a", "b"], timezone="+01:00")
    assert readings.time.tolist() == [START]


@pytest.mark.parametrize(
    ("settings", "payload", "reason", "detail"),
    [
        ({}, '{"x": 1, "y": {"z": 2}}', "channels", "expected the channels 'a', 'b'; got 'x', 'y.z'"),
        ({}, '{"a": 1, "ts": "2026-03-10T09:00:00"}', "time", "--timezone"),
        ({}, "[1, 2, 3]", "length", "expected 2 values, got 3"),
        ({}, "41.5", "shape", "expected an object"),
        ({}, "m a=1", "json", "--format"),
        ({}, json.dumps([[1, 2]] * 10_001), "size", "10,000 readings"),
        ({"mapping": {"values": "data"}}, '{"a": 1}', "channels", "expected values at data; got a"),
        ({"mapping": {"device": "id"}}, '{"a": 1}', "device_name", "at id"),
        ({"topic": "sensors/{device}/{channel}"}, "1", "channels", "got 'readings'"),
        ({"topic": "sensors/{device}/{channel}"}, "41,5", "value", "such as 41.5"),
        ({"format": "influx"}, "m a=1 b=2", "influx", "line protocol"),
        ({"format": "influx"}, "m,id=1 a=1\nm,id=2 a=2", "device_name", "mapping.device"),
        ({}, "[]", "channels", "got none"),
        ({"format": "influx"}, "", "no_values", "empty"),
        ({"format": "influx"}, "m,probe=1 a=1 1773129600\nm,probe=2 b=1,a=2 1773129600", "device_name", "add probe to"),
        ({"format": "senml"}, '[{"n": "a", "v": 1}, {"n": "b", "v": 1, "x_": 2}]', "senml", "'x_' must be understood"),
        ({"format": "senml"}, '[{"bver": 11, "n": "a", "v": 1}]', "senml", "version 11"),
        ({"mapping": {"name_by": ["id"]}}, '{"x": [{"id": 1, "a": 1}, {"id": 1, "a": 2}]}', "channels", "same id"),
        ({"format": "senml"}, '{"a": 1}', "shape", "SenML"),
        ({"format": "numbers"}, "flow,pressure", "value", "expected numbers"),
        ({"format": "int16"}, "abc", "length", "2 bytes for each int16"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_message_says_what_was_expected_and_makes_no_device(settings, payload, reason, detail):
    readings, [rejection] = read([(TOPIC, payload)], ["a", "b"], **settings)
    assert (len(readings), readings.names, rejection.reason) == (0, [], reason)
    assert detail in rejection.detail


def test_a_sensor_that_the_model_leaves_out_is_no_rejection():
    messages = [("p7/a", "1"), ("p7/uptime", "5"), ("p7/b", '{"value": 2}')]
    readings, rejections = read(messages, ["a", "b"], topic="{device}/{channel}")
    assert (readings.values.tolist(), rejections) == ([[1, 2]], [])
    _, [counted] = read(messages, ["a", "b"], topic="{device}/{channel}", ignored=())
    assert counted.reason == "other_channel"


def with_junk(node, data):
    """The document with one of its values replaced."""
    keys = list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []
    if not keys or data.draw(st.integers(0, 5)) == 5:
        return data.draw(JUNK)
    key = data.draw(st.sampled_from(keys))
    node[key] = with_junk(node[key], data)
    return node


@pytest.mark.parametrize("name", SETTINGS)
@budget(max_examples=80)
@given(data=st.data())
def test_a_damaged_sample_never_crashes_its_decoder(name, data):
    messages = sample_messages(name)
    at = data.draw(st.integers(0, len(messages) - 1))
    topic, payload = messages[at]
    if payload.startswith((b"{", b"[")) and data.draw(st.booleans()):
        payload = json.dumps(with_junk(json.loads(payload), data))
    else:
        start, length = data.draw(st.integers(0, len(payload))), data.draw(st.integers(0, 8))
        payload = payload[:start] + data.draw(st.binary(max_size=8)) + payload[start + length :]
    messages.insert(at + 1, (topic, payload))
    readings, _ = read(messages, channels_of(name), **SETTINGS[name])
    assert not np.isinf(readings.values).any()


@pytest.mark.parametrize("form", ["json", "senml", "influx", "numbers", "float32", "uint16", "sparkplug"])
@given(st.lists(st.binary(max_size=40) | JUNK.map(json.dumps), min_size=1, max_size=3))
def test_arbitrary_bytes_never_crash_a_decoder(form, payloads):
    topics = [f"spBv1.0/g/{kind}/n" for kind in ("NBIRTH", "NDATA", "NDEATH")]
    read(list(zip(topics, payloads, strict=False)), ["a", "b"], format=form, topic="spBv1.0/#")


@pytest.mark.parametrize(
    "text", re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL), ids=lambda text: text[:20]
)
def test_each_example_in_the_manual_reads_a_sample(text):
    settings = tomllib.loads(text)
    renamed = {"zigbee2mqtt": [("zigbee2mqtt/wall", payload) for _, payload in sample_messages("zigbee2mqtt")]}
    results = (read(renamed.get(name) or sample_messages(name), channels_of(name), **settings) for name in SAMPLES)
    assert any(len(readings) for readings, _ in results)


_NUMBERS = st.floats(-1e9, 1e9) | st.integers(-(2**70), 2**70)
_CELLS = _NUMBERS | _NUMBERS | st.sampled_from([None, True, "1.5", [], float("nan")])
_STAMPS = st.floats(-1, 1e15) | st.integers(0, 2 * 10**18) | st.sampled_from([None, True, "2026-03-10T08:00:00Z"])
_PAIRS = st.lists(_CELLS, min_size=2, max_size=2)
_BY_NAME = st.dictionaries(st.sampled_from("ab"), _CELLS)
_DOCUMENTS = _PAIRS | st.fixed_dictionaries(
    {}, optional={"ts": _STAMPS, "time": _STAMPS, "values": _PAIRS | _BY_NAME | _CELLS, "a": _CELLS, "b": _CELLS}
)


@pytest.mark.parametrize(
    ("payload", "values", "reasons"),
    [
        ('{"values": {}, "a": 1, "b": 2}', [], ["channels"]),
        ('{"values": [], "a": 1, "b": 2}', [], ["channels"]),
        ('{"values": {"a": 3, "b": 4}, "a": 1, "b": 2}', [[3, 4]], []),
        ('{"values": "none", "a": 1, "b": 2}', [[1, 2]], []),
        ('{"a": 1, "b": 2, "x": ' + "[" * 300 + "]" * 300 + "}", [], ["json"]),
        ('{"a": 1, "b": 2, "x": ' + "9" * 5000 + "}", [], ["json"]),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.parametrize("known", [False, True])
def test_a_payload_means_the_same_on_a_new_topic_and_on_a_known_one(known, payload, values, reasons):
    readings, rejections = read([(TOPIC, "[0, 0]")] * known + [(TOPIC, payload)], ["a", "b"])
    assert (readings.values[known:].tolist(), [each.reason for each in rejections]) == (values, reasons)


@given(st.lists(_DOCUMENTS, min_size=1, max_size=3))
def test_the_quick_way_reads_what_the_general_way_reads(documents):
    messages = [(f"sensors/d{number}/readings", json.dumps(each)) for number, each in enumerate(documents)]
    general, quick = decoder_for(["a", "b"]), decoder_for(["a", "b"])
    quick.decode(batch([(topic, "[1, 2]") for topic, _ in messages]), 0)  # it serves known topics only
    one, other = (decoder.decode(batch(messages), 0) for decoder in (general, quick))
    assert (one.rejections, one.identity.tolist()) == (other.rejections, other.identity.tolist())
    np.testing.assert_array_equal(one.readings.values, other.readings.values)


_LONE = _CELLS | st.fixed_dictionaries({}, optional={"ts": _STAMPS, "t": _STAMPS, "value": _CELLS, "v": _CELLS})


@given(
    st.lists(st.tuples(st.sampled_from("abc"), _LONE.map(json.dumps) | st.sampled_from(["ON", " 4 ", "4,5", ""]))),
    st.sampled_from([{}, {"value": "v", "time": "t"}, {"time": ""}, {"channels": {"a": "c"}}]),
)
def test_the_quick_way_reads_a_sensors_topic_as_the_general_way_does(sent, mapping):
    general, quick = (decoder_for(["a", "b"], topic="p/{device}/{channel}", mapping=mapping) for _ in range(2))
    general._shortcut._rows = None
    messages = [("p/d/b", "1"), *((f"p/d/{channel}", payload) for channel, payload in sent)]
    one, other = (decoder.decode(batch(messages), 0) for decoder in (general, quick))
    assert (one.rejections, one.identity.tolist()) == (other.rejections, other.identity.tolist())
    np.testing.assert_array_equal(one.readings.values, other.readings.values)
    np.testing.assert_equal(*([(*each[:3], float(each[3][0])) for each in way.updates] for way in (one, other)))


@pytest.mark.parametrize("channels", [["vib.x", "vib.y"], ["vib.x", "flow"]])
def test_a_number_on_a_topic_that_held_an_object_is_none_of_its_channels(channels):
    messages = [("p/d/vib", payload) for payload in ('{"value": {"x": 1.5, "y": 2.5}}', '{"value": 0}', "-1")]
    updates = decoder_for(channels, topic="p/{device}/{channel}").decode(batch(messages), 0).updates
    assert [values[0] for *_, values in updates] == [1.5]


_SHAPES = [
    lambda stamp, a, b: [a, b],
    lambda stamp, a, b: {"ts": stamp, "values": [a, b]},
    lambda stamp, a, b: {"time": stamp, "values": {"a": a, "b": b, "on": "yes"}},
    lambda stamp, a, b: {"ts": None, "timestamp": stamp, "a": a, "b": b, "on": a},
]
_CLOCKS = [
    st.none(),
    st.floats(1.7e9, 1.8e9),
    st.integers(17 * 10**11, 18 * 10**11),
    st.integers(0, 10**17),
    st.integers(17 * 10**17, 18 * 10**17),
    st.sampled_from(["2026-03-10T08:00:00Z", "2026-10-25 01:30:00", "2026-10-25 02:30:00"]),
    _STAMPS,
]


@given(st.data(), st.sampled_from(_SHAPES), st.sampled_from(_CLOCKS), st.lists(_DOCUMENTS, max_size=1))
def test_a_whole_batch_is_read_as_its_messages_are_one_by_one(data, shape, clock, odd):
    cells = data.draw(st.sampled_from([_NUMBERS, _NUMBERS | st.none(), _CELLS]))
    documents = data.draw(st.lists(st.builds(shape, clock, cells, cells), min_size=1, max_size=3))
    documents = documents + odd + documents
    messages = batch([(f"sensors/d{at % 2}/readings", json.dumps(each)) for at, each in enumerate(documents)])
    settings = PayloadSettings(timezone="Europe/Berlin", missing=[0])
    general, quick = (Decoder(settings, ["a", "b"], DeviceRegistry(9), Births(), ["on"]) for _ in range(2))
    quick.decode(batch([(f"sensors/d{at}/readings", "[1, 2]") for at in (0, 1)]), 0)
    general._shortcut._rows = None
    general.decode(batch([(f"sensors/d{at}/readings", "[1, 2]") for at in (0, 1)]), 0)
    one, other = (asdict(decoder.decode(messages, START)) for decoder in (general, quick))
    np.testing.assert_equal(one, other)


def test_a_batch_of_one_shape_with_nulls_takes_the_shortcut():
    payloads = [b'{"ts": 1773129600.5, "a": 1, "b": null}', b'{"ts": 1773129601, "b": 2, "a": true}']
    times, values = Shortcut(PayloadSettings(), Binding(["a", "b"], {}), 2).read(payloads)
    assert times.tolist() == [START + SECOND // 2, START + SECOND]
    np.testing.assert_array_equal(values, [[1, NAN], [1, 2]])
