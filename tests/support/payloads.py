"""Sample payloads, messages in each format, and the way from messages to readings without a broker."""

import csv
import json
import re
import tomllib
from datetime import datetime
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from gateway.engine.join import Join
from gateway.records import SECOND, Readings
from gateway.wire.messages import Messages
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.decoder import Decoder
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.parts import IGNORED
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.proto.sparkplug_pb2 import Payload
from tests.support.data import START

FOLDER = Path(__file__).parents[1] / "samples" / "payloads"
SAMPLES = sorted(each.name for each in FOLDER.iterdir() if each.is_dir())
SETTINGS = {each.parent.name: tomllib.loads(each.read_text()) for each in sorted(FOLDER.glob("*/settings.toml"))}
ARRIVAL = START + 3600 * SECOND
DOUBLE = 10  # Sparkplug's number for the type
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["v", "t", "n", "flow", "values"]), inner)
    ),
    max_leaves=6,
)


def sample_messages(name):
    lines = [
        line.split("\t", 1) for line in re.split(r"\n(?!\t)", (FOLDER / name / "messages.txt").read_text("utf-8"))[:-1]
    ]
    return [
        (topic, bytes.fromhex(text) if topic.startswith("spBv1.0") else text.replace("\n\t", "\n").encode())
        for topic, text in lines
    ]


def sample_rows(name):
    """Each reading's time in ms or None, its device, and its values by channel."""
    rows = list(csv.DictReader((FOLDER / name / "expected.csv").read_text("utf-8").splitlines()))
    return [
        (
            round(datetime.fromisoformat(time).timestamp() * 1000) if (time := row.pop("time")) else None,
            row.pop("device"),
            {channel: float(text or "nan") for channel, text in row.items()},
        )
        for row in rows
    ]


def assert_sample_rows(name, readings, channels):
    times, devices, values = zip(*sample_rows(name), strict=True)
    assert [readings.names[each] for each in readings.device] == list(devices)
    assert set(channels) == values[0].keys()
    np.testing.assert_array_equal(readings.values, [[row[each] for each in channels] for row in values])
    for time, expected in zip(readings.time.tolist(), times, strict=True):
        assert time // 1000 == expected if expected else time >= ARRIVAL


def sparkplug(time, *metrics, seq=None):
    """`time` is in µs, and each metric a dict of its fields."""
    metrics = [each | {"name": each["name"].encode()} if "name" in each else each for each in metrics]
    return Payload(timestamp=time // 1000, metrics=metrics, seq=seq).SerializeToString()


def batch(messages, flags=0):
    result = Messages()
    for packet_id, (topic, payload) in enumerate(messages, 1):
        result.append(topic.encode(), payload.encode() if isinstance(payload, str) else payload, flags, packet_id)
    return result


def decoder_for(channels, **settings):
    return Decoder(PayloadSettings(**settings), channels, DeviceRegistry(100), Births())


def read(messages, channels, apart=0.0, ignored=IGNORED, **settings):
    """The readings and the rejections of messages that arrive `apart` seconds from each other."""
    decoder, rule = decoder_for(channels, **settings), PayloadSettings(**settings).join
    decoded = [decoder.decode(batch([each]), ARRIVAL + round(n * apart * SECOND)) for n, each in enumerate(messages)]
    rejections = [rejection for each in decoded for rejection in each.rejections if rejection.reason not in ignored]
    if rule is None:
        return Readings.concatenate([each.readings for each in decoded]), rejections
    join = Join(len(channels), rule)
    join.add(update for each in decoded for update in each.updates)
    join.finish()
    return join.take(decoded[-1].readings.names), rejections


def as_sparkplug(readings, channels):
    """A birth for each device, then its readings by alias alone."""
    born = set()
    for device, time, values in rows_of(readings):
        metrics = [{"alias": alias, "double_value": value} for alias, value in enumerate(values)]
        if device not in born:
            metrics = [each | {"name": name, "datatype": DOUBLE} for each, name in zip(metrics, channels, strict=True)]
        yield f"spBv1.0/plant/{'DDATA' if device in born else 'DBIRTH'}/edge/{device}", sparkplug(time, *metrics)
        born.add(device)


def as_sensor_topics(readings, channels):
    for device, time, values in rows_of(readings):
        for at, (name, value) in enumerate(zip(channels, values, strict=True)):
            yield f"plant/{device}/{name}", json.dumps({"value": value, "timestamp_ms": time // 1000 + 10 * at})


def as_nested_json(readings, channels):
    for device, time, values in rows_of(readings):
        sensors = {name: {"reading": value, "unit": "bar"} for name, value in zip(channels, values, strict=True)}
        yield "plant/uplink", json.dumps({"meta": {"deviceId": device, "time": time // 1000}, "skid": sensors})


def rows_of(readings):
    return zip(
        [readings.names[at] for at in readings.device], readings.time.tolist(), readings.values.tolist(), strict=True
    )
