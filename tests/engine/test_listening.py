"""Before there is a model, rules give the events that they give with one."""

import copy
import json

import numpy as np
import pytest

from gateway.detect.settings import DetectionSettings, Rule
from gateway.engine.replay import dump_of, entry_of, replay, restore, resume
from gateway.engine.runtime import Runtime
from gateway.live.notices import notices_of
from gateway.records import MAX_CHANNELS, SECOND, numbered_channels
from gateway.wire.messages import REDELIVERED
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings
from tests.support.data import START, fitted, readings_of
from tests.support.payloads import batch

CHANNELS = ["Inlet [°C]", "Outlet [°C]", "flow"]
RULES = [Rule(when="outlet - inlet > 5"), Rule(**{"when": "flow < 5 and on", "for": "20s"})]
APART = PayloadSettings(topic="plant/{device}/{channel}")
# Both temperatures leap at step 5, so a test between their messages would see a difference that never was.
VALUES = np.array([[20 + 30 * (n >= 5), 22 + 30 * (n >= 5) + 9 * (10 <= n < 14), 40 * (n < 16)] for n in range(24)])


@pytest.fixture(scope="module")
def small_model():
    return fitted(np.random.default_rng(0).normal([20, 22, 40], 1, (500, 3)), channels=CHANNELS)


def messages(route):
    for step, row in enumerate(VALUES.tolist()):
        ts, values = START // SECOND + 10 * step, {"on": True} | dict(zip(CHANNELS, row, strict=True))
        if route is APART:
            yield from ((f"plant/p7/{name}", json.dumps({"ts": ts, "value": x})) for name, x in values.items())
        else:
            yield "sensors/p7/readings", json.dumps({"ts": ts} | values)


def blank(rules=RULES):
    return Runtime(None, DetectionSettings(), rules=rules, devices=DeviceRegistry(9), learn=50)


def listening(route, channels=(), rules=RULES):
    runtime = blank(rules)
    runtime.open([route], channels)
    return runtime


def feed(runtime, sent, flags=0):
    runtime.receive([(0, batch(sent, flags), START)])
    return copy.deepcopy(entry_of(runtime, runtime.settle(START)))


def rule_events(log):
    events = (alarm.cleared or alarm.raised for alarm in log.news)
    return [(each.state, each.time, each.message, each.channels) for each in events if each.kind == "rule"]


@pytest.fixture(scope="module")
def as_scored(small_model):
    readings = readings_of(VALUES.astype(float))
    time, on = START + 10 * SECOND * np.arange(len(VALUES)), {"on": np.ones(len(VALUES))}
    runtime = Runtime(small_model, DetectionSettings(), rules=RULES)
    runtime.process(type(readings)(["p7"], readings.device, time, readings.values, fields=on))
    events = rule_events(runtime.monitor.log)
    assert [state for state, *_ in events] == ["raised", "cleared", "raised"]
    return events


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize("route", [PayloadSettings(), APART], ids=["whole", "apart"])
@pytest.mark.parametrize("model_after", [0, 0.5, 1])
def test_rules_give_the_same_events_whenever_the_model_comes(small_model, as_scored, route, size, model_after):
    runtime, sent = listening(route), list(messages(route))
    cut = int(model_after * len(sent))
    for start in range(0, cut, size):
        feed(runtime, sent[start : min(start + size, cut)])
    runtime.switch(small_model, runtime.settings, START)
    assert runtime.catch_up() == []
    runtime.settle(START)
    feed(runtime, sent[cut:])
    assert rule_events(runtime.monitor.log) == as_scored
    assert runtime.framer.scored == len(VALUES)


@pytest.mark.parametrize(("dumped", "killed"), [(0, 2), (0, 43), (42, 43), (43, 58), (66, 71)])
def test_a_kill_while_listening_changes_no_event(as_scored, dumped, killed):
    first, second, sent = listening(APART), blank(), list(messages(APART))
    feed(first, sent[:dumped])
    restore(second, first.lineage, copy.deepcopy(dump_of(first)))
    for message in sent[dumped:killed]:
        replay(second, feed(first, [message]))
    resume(second, first.monitor.log, START)
    second.open([APART])
    feed(second, sent[killed:])
    assert rule_events(second.monitor.log) == as_scored


def test_a_reading_that_is_delivered_again_does_not_count_towards_a_clear():
    runtime, sent = listening(PayloadSettings(), rules=[Rule(when="ch01 > 5")]), "sensors/p7/readings"
    feed(runtime, [(sent, "[9, 0]")])
    for flags in (0, REDELIVERED, REDELIVERED):
        feed(runtime, [(sent, "[1, 0]")], flags)
    assert [state for state, *_ in rule_events(runtime.monitor.log)] == ["raised"]


def test_a_flag_trips_a_rule_before_any_number_has_come():
    runtime = listening(APART, rules=[Rule(when="tripped")])
    feed(runtime, [("plant/p7/tripped", "true")])
    assert [state for state, *_ in rule_events(runtime.monitor.log)] == ["raised"]


def test_the_most_channels_leave_room_for_the_fields_of_rules():
    runtime = listening(PayloadSettings(), rules=[Rule(when="a and b and c")])
    values = dict.fromkeys(numbered_channels(MAX_CHANNELS), 1) | dict.fromkeys("abc", True)
    feed(runtime, [("sensors/p7/readings", json.dumps(values))])
    assert [state for state, *_ in rule_events(runtime.monitor.log)] == ["raised"]


@pytest.mark.parametrize(("channels", "left_out"), [((), ["on"]), (CHANNELS, []), ([*CHANNELS, "on"], [])])
def test_a_flag_is_named_as_left_out_unless_the_user_has_chosen_the_channels(channels, left_out):
    runtime = listening(APART, channels)
    feed(runtime, list(messages(APART)))
    assert runtime.flags_left_out == left_out
    assert ["do not go upstream: on." in notice for notice in notices_of([runtime])] == [True] * len(left_out)
