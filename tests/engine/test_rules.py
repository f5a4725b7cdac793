"""Rules: the grammar, durations, and no chatter at a limit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.detect.conditions import NO, UNKNOWN, YES, parse_condition
from gateway.detect.monitor import Monitor
from gateway.detect.predicate import Predicate
from gateway.detect.running import Gate
from gateway.detect.settings import Rule
from gateway.errors import UserError
from gateway.fields import coded
from gateway.records import SECOND, Readings
from tests.support.data import START


def readings(devices=("p7",), period=10, **fields):
    columns = {name: np.array([coded(each) for each in values]) for name, values in fields.items()}
    step = np.arange(len(next(iter(columns.values()))))
    time = START + step // len(devices) * period * SECOND
    return Readings(devices, step % len(devices), time, np.zeros((len(step), 0)), fields=columns)


def watching(*rules):
    monitor = Monitor("pump", {"temp": "°C"})
    monitor.set_rules([Rule(**rule) for rule in rules], 0)
    return monitor


def changes(monitor, stream, size=10**9):
    found = []
    for start in range(0, len(stream), size):
        batch = stream.take(slice(start, start + size))
        found += [(start + each.row, each.event) for each in monitor.observe(batch, np.zeros(len(batch), bool))]
    return found


def states(monitor, stream):
    return [(row, event.state) for row, event in changes(monitor, stream)]


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("temp > 70", YES),
        ("70 >= temp", NO),
        ("temp - Inlet temp > 50", YES),
        ("temp > Inlet temp + 60", NO),
        ("running == true and flow < 5", YES),
        ("running AND NOT (flow >= 5 or temp < 0)", YES),
        ("mode == 'Auto' and mode != \"manual\"", YES),
        ("mode > 5", UNKNOWN),
        ("lost > 5", UNKNOWN),
        ("not lost > 5", UNKNOWN),
        ("lost > 5 or temp > 70", YES),
        ("lost > 5 and temp < 70", NO),
        ("temp < 0 and flow < 0 or running", YES),
        ("`and > or` == 1e0", YES),
    ],
)
def test_a_condition_means_what_it_says(text, truth):
    values = {"temp": 75, "Inlet temp": 20, "flow": 2, "running": "ON", "mode": " auto", "lost": None, "and > or": True}
    assert Predicate(text, ()).truth(readings(**{name: [value] for name, value in values.items()})).tolist() == [truth]


@pytest.mark.parametrize("name", ["flow [l/s]", "Speed (rpm)", "In - Out", "oil and gas", "2nd stage", "it's"])
def test_a_limit_on_one_channel_needs_no_backticks(name):
    assert Predicate(f"{name} > 5", ["a", name]).columns == [1]


def test_a_channel_can_be_named_without_its_unit():
    assert Predicate("flow < 5 and a > 1", ["a", "Flow [l/s]"]).columns == [1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "t >",
        "t > 70 °C",
        "t > 4,5",
        "mode == auto",
        "(t > 1",
        "1 < t < 2",
        "t * 2 > 1",
        "1 > 2",
        "mode == 'a",
        "__import__('os').system('true')",
        "(" * 30 + "t" + ")" * 30,
        "t > 1 or " * 100 + "t > 1",
        "t > 1e999",
    ],
)
def test_a_bad_condition_is_refused_with_an_example(text):
    with pytest.raises(UserError, match="Write it like"):
        parse_condition(text)


@given(st.lists(st.sampled_from(["a", "b c", "1", "<", ">=", "==", "(", ")", "and", "or", "not", "-", "'x'", "`"])))
def test_any_text_is_parsed_or_refused(tokens):
    try:
        assert parse_condition(" ".join(tokens)).names
    except UserError as error:
        assert "Write it like" in str(error)  # noqa: PT017


def test_a_rule_waits_for_its_duration_and_says_what_was_read():
    rule = {
        "when": "running == true and flow < 5",
        "for": "2m",
        "severity": "critical",
        "message": "Running with no flow",
    }
    flow = [40] * 3 + [0] * 12 + [40] + [0.5] * 20 + [40] * 5
    (row, raised), (end, cleared) = changes(watching(rule), readings(running=[True] + [None] * 40, flow=flow))
    assert (row, raised.kind, raised.severity, raised.channels[0].name) == (28, "rule", "critical", "flow")
    assert raised.message == "p7: Running with no flow (flow reads 0.5)."
    assert (raised.statistic.value, raised.statistic.limit) == (0.5, 5)
    assert (end, cleared.id, cleared.reason) == (38, raised.id, "recovered")
    assert cleared.message == 'p7: "Running with no flow" is over.'


@pytest.mark.parametrize(("limit", "noise", "step"), [(70, 0.3, 0.1), (4.5, 0.6, 0.01), (0, 1, 0.001), (1000, 1, 1)])
@pytest.mark.parametrize("period", [1, 60])
def test_a_value_that_hovers_at_the_limit_raises_once_and_clears_when_it_is_clearly_back(limit, noise, step, period):
    chance = np.random.default_rng(period)
    level = np.concatenate([np.full(3000, limit), np.full(200, limit - max(10 * noise, 0.05 * limit))])
    temp = np.round(chance.normal(level, noise) / step) * step
    (_, first), (end, second) = states(watching({"when": f"temp > {limit}"}), readings(period=period, temp=temp))
    assert (first, second) == ("raised", "cleared")
    assert 3000 <= end < 3020


@pytest.mark.parametrize("kind", ["coarse", "rare", "repeated", "flag"])
def test_a_value_that_hovers_in_steps_raises_only_a_few_alarms(kind):
    noise = np.random.default_rng(0).normal(size=3600)
    when, temp = {
        "coarse": ("temp > 5.2", np.round(2 * (5.25 + 0.1 * noise)) / 2),
        "rare": ("temp > 7.5", np.round(7 + 0.25 * noise)),
        "repeated": ("temp > 4.5", np.repeat(4.5 + 0.3 * noise[:360], 10)),  # polled faster than it is measured
        "flag": ("temp", np.repeat(noise[:720] > 0, 5)),
    }[kind]
    assert 1 <= len(states(watching({"when": when}), readings(period=1, temp=temp))[::2]) <= 4


def test_an_alarm_that_soon_returns_waits_longer_to_clear_and_a_later_one_does_not():
    tripped = [1] + [0] * 5 + [1] + [0] * 300 + [1] + [0] * 5
    found = states(watching({"when": "tripped"}), readings(tripped=tripped))
    assert [row for row, _ in found] == [0, 3, 6, 27, 307, 310]


@pytest.mark.parametrize("when", ["tripped", "tripped == true", "tripped == 'yes'"])
def test_yes_and_no_are_true_and_false(when):
    assert states(watching({"when": when}), readings(tripped=["No", "no", "Yes"])) == [(2, "raised")]


def test_a_count_that_is_back_at_zero_clears():
    assert states(watching({"when": "faults > 0"}), readings(faults=[2, 0, 0, 0])) == [(0, "raised"), (3, "cleared")]


def test_a_value_that_stays_just_inside_the_limit_clears_in_the_end():
    assert states(watching({"when": "temp > 70"}), readings(temp=[71] + [69.9] * 300)) == [
        (0, "raised"),
        (181, "cleared"),
    ]


def test_a_missing_value_neither_raises_nor_clears():
    temp = [None, "error", 80, None, None, None, None, "error"]
    assert states(watching({"when": "temp > 70"}), readings(temp=temp)) == [(2, "raised")]


def test_a_duration_passes_by_the_gateways_clock_if_the_devices_stands_still():
    monitor, found = watching({"when": "temp > 70", "for": "30s"}), []
    for second in range(40):
        monitor.tick(float(second), START)
        found += [second for _ in changes(monitor, readings(temp=[80]))]
    assert found == [30]


def test_a_rule_is_only_for_its_devices_and_its_alarm_goes_with_it():
    rule = {"when": "temp > 70", "devices": "feed-*"}
    monitor = watching(rule)
    ((_, raised),) = changes(monitor, readings(("cooling-1", "feed-1"), temp=[80, 80]))
    assert raised.message == "feed-1: the rule 'temp > 70' holds (temp reads 80 °C)."
    assert monitor.rebaseline(1, None, START) == []
    assert monitor.set_rules([Rule(when="flow < 1"), Rule(**rule, message="Hot")], START) == []
    (change,) = monitor.set_rules([Rule(when="temp > 90")], START)
    assert (change.event.id, change.event.state) == (raised.id, "cleared")


@given(
    st.lists(st.tuples(st.sampled_from([None, 0, 69, 71]), st.sampled_from([None, "on", "off"])), min_size=1), st.data()
)
def test_events_do_not_depend_on_batches(rows, data):
    temp, pump = zip(*rows * 3, strict=True)
    stream, rules = (
        readings(("a", "b"), temp=temp, pump=pump),
        [{"when": "pump and temp > 70", "for": "10s"}, {"when": "pump"}],
    )
    size = data.draw(st.integers(1, 5))
    assert changes(watching(*rules), stream, size) == changes(watching(*rules), stream)


def test_running_can_be_a_state_that_is_sent_only_when_it_changes():
    stream = readings(mode=["auto", None, "off", None, None, "auto", None, None])
    assert Gate("mode == 'auto'", 15, ["flow"]).running(stream).tolist() == [True, True] + [False] * 5 + [True]
