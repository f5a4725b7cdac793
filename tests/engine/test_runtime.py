"""The live stream without a broker: repeats, odd clocks, and replay."""

import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.detect.settings import DetectionSettings
from gateway.engine.deduplicator import REMEMBERED, Deduplicator
from gateway.engine.runtime import Runtime
from gateway.offline.synthetic import SensorArray
from gateway.records import Readings
from gateway.wire.frames.codec import FrameEncoder
from gateway.wire.messages import REDELIVERED
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings
from tests.support.data import START
from tests.support.outcome import eventful
from tests.support.payloads import batch
from tests.support.service import messages_of

NOW = START // 10**6


class Stream:
    def __init__(self, model, limit=100):
        self.runtime = Runtime(model, DetectionSettings(), stream=1, devices=DeviceRegistry(limit))
        self.runtime.open([PayloadSettings()])

    def feed(self, messages, flags=0, route=0):
        """Returns the journal's entry. The events that came of the messages are left in `events`."""
        self.reasons = [each.reason for each in self.runtime.receive([(route, batch(messages, flags), START)])]
        entry, log = self.runtime.settle(START)[0], self.runtime.monitor.log
        self.events, log.news = [alarm.cleared or alarm.raised for alarm in log.news], []
        return entry

    def frames(self):
        return [frame for frame, _ in self.runtime.framer.take(FrameEncoder(self.runtime.model, "json"), 4, True)]


def reading(ts, value=1.0, device="p7"):
    return f"sensors/{device}/readings", json.dumps({"ts": ts, "values": [value] * 16}).encode()


def test_only_a_reading_equal_in_device_time_and_values_is_a_repeat(model):
    stream = Stream(model)
    stream.feed([reading(0, 0), reading(1), reading(1, 2.0), reading(2), reading(1, device="p8"), reading(1)])
    stream.feed([reading(2), reading(3), reading(4, None), reading(4, None)])
    assert (stream.runtime.framer.scored, stream.runtime.ingest.repeated) == (7, 3)


def test_one_model_takes_whole_readings_and_a_topic_for_each_sensor_together(model):
    stream = Stream(model)
    stream.runtime.open([PayloadSettings(), PayloadSettings(topic="apart/{device}/{channel}")])
    apart = [(f"apart/p8/{channel}", json.dumps({"ts": 1, "value": 1}).encode()) for channel in model.channels]
    for number in (1, 2):
        stream.runtime.receive([(0, batch([reading(number)]), START), (1, batch([apart[number - 1]]), START)])
    stream.feed(apart[2:], route=1)
    stream.feed([reading(2)])
    stream.feed(apart, route=1)
    assert (stream.runtime.framer.scored, stream.runtime.ingest.repeated) == (3, 17)


def test_a_reading_without_a_time_is_a_repeat_only_if_the_broker_says_so(model):
    stream = Stream(model)
    for flags, count in ((0, 2), (0, 2), (REDELIVERED, 3)):
        stream.feed([reading(None)] * count, flags)
    assert (stream.runtime.framer.scored, stream.runtime.ingest.repeated) == (5, 2)


def admitted(deduplicator, devices, times):
    readings = Readings("abc", np.array(devices), np.array(times), np.zeros((len(times), 2)))
    return deduplicator.admit(readings, readings.time, np.ones(len(times), bool)).tolist()


def test_the_memory_of_repeats_is_bounded():
    deduplicator, times = Deduplicator(), np.arange(2 * REMEMBERED + 640)
    for part in np.split(times, 64):
        assert all(admitted(deduplicator, part * 0, part))
    restored = Deduplicator()
    restored.load(deduplicator.dump())
    for each in (restored, deduplicator):
        assert admitted(each, times * 0, times) == [True] * (REMEMBERED + 640) + [False] * REMEMBERED


@given(st.lists(st.tuples(st.booleans(), st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=1))))
def test_repeats_are_found_as_a_set_would_find_them_across_restarts(batches):
    deduplicator, seen = Deduplicator(), set()
    for restart, rows in batches:
        if restart:
            dump, deduplicator = deduplicator.dump(), Deduplicator()
            deduplicator.load(dump)
        expected = [row not in seen and not seen.add(row) for row in rows]
        assert admitted(deduplicator, *zip(*rows, strict=True)) == expected


@pytest.mark.parametrize(
    ("stamp", "kind"), [(NOW - 5, "late"), (NOW - 3600, "clock_back"), (NOW + 3600, "clock_ahead"), (41, "reboot")]
)
def test_a_reading_with_an_odd_time_is_scored_and_counted_once(model, stamp, kind):
    stream = Stream(model)
    stream.feed([reading(NOW - 1), reading(NOW - 99, device="p8"), reading(NOW)])
    stream.feed([reading(stamp), reading(NOW - 98, device="p8"), reading(stamp + 1)])
    assert +stream.runtime.clocks.counts == {kind: 1}
    assert stream.runtime.framer.scored == 6


def test_devices_past_the_limits_are_refused_and_known_ones_go_on(model):
    stream = Stream(model, limit=2)
    stream.feed([reading(1, device=name) for name in ("a", "x" * 129, "", "b", "c")] + [reading(2, device="a")])
    assert stream.reasons == ["device_name", "device_name", "device_limit"]
    assert stream.runtime.framer.scored == 3


def test_absurd_values_poison_neither_state_nor_output(model, array):
    stream = Stream(model)
    healthy = messages_of(eventful(array, 390, devices=1))
    stream.feed(healthy[:50])
    absurd = [reading(NOW + 50, value, "sim01") for value in (1e308, -1e308, 10**400, float("nan"), 9e29)]
    stream.feed(absurd + healthy[50:])
    outputs = stream.frames() + [event.published() for event in stream.events]
    for output in outputs:
        json.loads(output, parse_constant=pytest.fail)
    assert stream.runtime.monitor.condition(0) == "normal"


@settings(max_examples=15)
@given(st.lists(st.integers(0, 1600), min_size=3, max_size=8).map(sorted), st.integers(0, 2))
def test_a_dump_and_the_journal_restore_the_runtime(model, cuts, dump_after):
    sensors = SensorArray(0)
    messages = messages_of(eventful(sensors, 2200))
    parts = [messages[a:b] for a, b in zip([0, *cuts], cuts, strict=False)]
    live, journal = Stream(model), []
    for number, part in enumerate(parts):
        live.runtime.clock += 0.5
        journal.append(live.feed(part))
        if number <= dump_after + 1 < len(parts) - 1 or number <= dump_after:
            live.frames()
        if number == dump_after:
            dump, journal = copy.deepcopy(live.runtime.dump()), []

    restored = Stream(None)
    restored.runtime.recover(live.runtime.lineage, dump)
    restored.runtime.framer.framed = live.runtime.framer.framed
    for entry in filter(None, journal):
        restored.runtime.replay(entry)
    rest = messages[cuts[0] :]  # beginning with repeats
    restored.runtime.resume(copy.deepcopy(live.runtime.monitor.log), START)
    for stream in (live, restored):
        stream.feed(rest)
    assert live.events == restored.events != []
    assert restored.frames() == live.frames()
