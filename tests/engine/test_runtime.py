"""The live stream without a broker: repeats, odd clocks, and replay."""

import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.detect.adaptive.method import Adaptive
from gateway.detect.settings import DetectionSettings
from gateway.engine.deduplicator import PACKET_IDS, REMEMBERED, Deduplicator
from gateway.engine.pending import FORGET
from gateway.engine.replay import dump_of, entry_of, replay, restore, resume
from gateway.engine.runtime import Runtime
from gateway.offline.synthetic import SensorArray
from gateway.records import Readings
from gateway.wire.frames.codec import FrameEncoder
from gateway.wire.messages import REDELIVERED
from gateway.wire.payloads.decoder import Decoder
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
        self.runtime.end_rounds()
        entry, log = entry_of(self.runtime, self.runtime.settle(START)), self.runtime.monitor.log
        self.events, log.news = [alarm.cleared or alarm.raised for alarm in log.news], []
        return entry

    def frames(self):
        return [frame for frame, _ in self.runtime.framer.take(FrameEncoder(self.runtime.model, "json"), 4, True)]


def reading(ts, value=1.0, device="p7"):
    return f"sensors/{device}/readings", json.dumps({"ts": ts, "values": [value] * 16}).encode()


def test_a_reading_that_goes_back_with_the_same_time_and_values_is_a_repeat(model):
    stream = Stream(model)
    stream.feed([reading(NOW + n, n) for n in range(5)] + [reading(NOW + 1, 1, device="p8")])
    stream.feed([reading(NOW + n, n) for n in range(1, 7)] + [reading(NOW + 2, 2.5)])
    assert (stream.runtime.framer.scored, stream.runtime.ingest.repeated) == (9, 4)


@pytest.mark.parametrize(
    "clock",
    [lambda n: NOW + n // 10, lambda n: NOW, lambda n: NOW + n % 500, lambda n: NOW + n // 10 + (n == 7) * 10**8],
    ids=["whole seconds", "stuck", "set back", "once far ahead"],
)
def test_steady_values_are_all_kept_whatever_the_clock_does(model, clock):
    stream, values = Stream(model), np.random.default_rng(0).integers(0, 9, 3000).tolist()
    for start in range(0, 3000, 7):
        stream.feed([reading(clock(n), values[n]) for n in range(start, min(start + 7, 3000))])
    assert (stream.runtime.framer.scored, stream.runtime.ingest.repeated) == (3000, 0)


def test_one_model_takes_whole_readings_and_a_topic_for_each_sensor_together(model):
    stream = Stream(model)
    stream.runtime.open([PayloadSettings(), PayloadSettings(topic="apart/{device}/{channel}")])
    apart = [(f"apart/p8/{channel}", json.dumps({"ts": 1, "value": 1}).encode()) for channel in model.channels]
    for number in (1, 2):
        stream.runtime.receive([(0, batch([reading(number)]), START), (1, batch([apart[number - 1]]), START)])
    stream.feed(apart[2:], route=1)
    stream.feed([reading(2)], REDELIVERED)
    stream.feed(apart[2:], REDELIVERED, route=1)
    assert (stream.runtime.framer.scored, stream.runtime.ingest.repeated) == (3, 15)


def test_a_reading_without_a_time_is_a_repeat_only_if_the_broker_says_so(model):
    stream = Stream(model)
    for flags, count in ((0, 2), (0, 2), (REDELIVERED, 3)):
        stream.feed([reading(None)] * count, flags)
    assert (stream.runtime.framer.scored, stream.runtime.ingest.repeated) == (5, 2)


def admitted(deduplicator, times, values, ids, resent=False):
    readings = Readings("a", np.zeros(len(times), int), np.array(times), np.array(values, float)[:, None])
    return deduplicator.admit(readings, readings.time, np.array(ids), np.full(len(times), resent)).tolist()


def test_the_memory_of_repeats_is_bounded():
    deduplicator, times = Deduplicator(), np.arange(2 * REMEMBERED + 640)
    for part in np.split(times, 64):
        assert all(admitted(deduplicator, part, part, part * 0))
    restored = Deduplicator()
    restored.load(deduplicator.dump())
    for each in (restored, deduplicator):
        new = admitted(each, times, times, times * 0)
        assert all(new[: REMEMBERED + 640])
        assert sum(new[REMEMBERED + 640 :]) < 100  # two that share a hash are in doubt


def test_a_message_is_not_taken_for_the_one_that_had_its_packet_id_a_round_before():
    deduplicator, ids = Deduplicator(), np.arange(PACKET_IDS + 10) % PACKET_IDS + 1
    for part in np.array_split(ids, 50):
        admitted(deduplicator, part * 0, part * 0, part)
    assert admitted(deduplicator, [0] * 4, [0] * 4, [9, 10, 11, 12], resent=True) == [False, False, True, True]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9), st.booleans()), max_size=12), st.randoms())
def test_each_reading_of_a_dull_device_passes_once_across_redeliveries_and_restarts(steps, chance):
    deduplicator, dump, journal, sent, passed = Deduplicator(), {}, [], [], 0
    for again, fresh, snapshot in steps:
        old = sent[max(len(sent) - again, 0) :]
        sent += (new := [((len(sent) + n) // 4, chance.randrange(2), len(sent) + n + 1) for n in range(fresh)])
        passed += sum(admitted(deduplicator, *zip(*old, *new, strict=True), resent=True))
        journal.append(deduplicator.dump(everything=False))
        if snapshot:
            dump, journal = copy.deepcopy(deduplicator.dump()), []
        deduplicator = Deduplicator()
        for arrays in (dump, *journal):
            deduplicator.load(arrays)
    assert passed == len(sent)


@pytest.mark.parametrize(
    ("stamp", "kind"), [(NOW - 5, "late"), (NOW - 3600, "clock_back"), (NOW + 3600, "clock_ahead"), (41, "reboot")]
)
def test_a_reading_with_an_odd_time_is_scored_and_counted_once(model, stamp, kind):
    stream = Stream(model)
    stream.feed([reading(NOW - 1), reading(NOW - 99, device="p8"), reading(NOW)])
    stream.feed([reading(stamp), reading(NOW - 98, device="p8"), reading(stamp + 1)])
    assert stream.runtime.clocks.counts + stream.runtime.ingest.odd_times == {kind: 2 if kind == "reboot" else 1}
    assert stream.runtime.framer.scored == 6


def test_devices_past_the_limits_are_refused_and_known_ones_go_on(model):
    stream = Stream(model, limit=2)
    stream.feed([reading(1, device=name) for name in ("a", "x" * 129, "", "b", "c")] + [reading(2, device="a")])
    assert stream.reasons == ["device_name", "device_name", "device_limit"]
    assert stream.runtime.framer.scored == 3


def test_a_reading_that_breaks_the_detector_is_set_aside_and_the_rest_are_judged(model, array, monkeypatch):
    judge = Adaptive.judge
    monkeypatch.setattr(Adaptive, "judge", lambda self, r: 1 / 0 if (r.values == 77).any() else judge(self, r))
    stream, messages = Stream(model), messages_of(eventful(array, 2000))
    stream.feed([*messages[:50], reading(NOW + 12, 77.0, "sim01"), *messages[50:100]])
    assert [type(error) for error in stream.runtime.errors] == [ZeroDivisionError]
    stream.feed(messages[100:])
    assert stream.runtime.framer.scored == 2001
    assert {event.device for event in stream.events if event.kind == "bias"} == {f"sim0{n}" for n in range(1, 5)}


def test_a_message_that_breaks_the_decoder_is_rejected_alone(model, monkeypatch):
    decode = Decoder.decode
    monkeypatch.setattr(Decoder, "decode", lambda self, m, now: 1 / 0 if b"!" in m.payloads else decode(self, m, now))
    stream = Stream(model)
    stream.feed([reading(NOW), ("sensors/p7/readings", b"!"), reading(NOW + 1)])
    assert (stream.reasons, stream.runtime.framer.scored) == (["internal"], 2)


def test_forgetting_devices_changes_nothing_for_the_others(model, array):
    messages = messages_of(eventful(array, 2400))
    plain, crowded = Stream(model), Stream(model)
    crowded.feed([reading(NOW, device="a"), messages[0], reading(NOW, device="b"), *messages[1:1700]])
    plain.feed(messages[:1700])
    crowded.runtime.pending.orders += [(0, FORGET), (2, FORGET)]
    crowded.feed([])
    crowded.frames()
    assert crowded.runtime.drop_forgotten() == ["a", "b"]
    restored, dump = Stream(None), copy.deepcopy(dump_of(crowded.runtime))
    restore(restored.runtime, crowded.runtime.lineage, dump)
    replay(restored.runtime, crowded.feed([reading(NOW, device="c"), *messages[1700:1750]]))
    resume(restored.runtime, copy.deepcopy(crowded.runtime.monitor.log), START)
    plain.feed(messages[1700:1750])
    for stream in (plain, crowded, restored):
        stream.feed(messages[1750:])
    gist = [[(event.id, event.state, event.message) for event in each.events] for each in (plain, crowded, restored)]
    assert gist[0] == gist[1] == gist[2] != []
    assert restored.runtime.devices.names == ["sim01", "sim02", "sim03", "sim04", "c"]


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
            dump, journal = copy.deepcopy(dump_of(live.runtime)), []

    restored = Stream(None)
    restore(restored.runtime, live.runtime.lineage, dump)
    restored.runtime.framer.framed = live.runtime.framer.framed
    for entry in filter(None, journal):
        replay(restored.runtime, entry)
    rest = messages[cuts[0] :]  # beginning with repeats
    resume(restored.runtime, copy.deepcopy(live.runtime.monitor.log), START)
    for stream in (live, restored):
        stream.feed(rest)
    assert live.events == restored.events != []
    assert restored.frames() == live.frames()
