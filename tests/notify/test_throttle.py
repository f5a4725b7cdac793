"""How many messages a stream of alarms becomes, and how long each alarm waits."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.notify.messages import Notice
from gateway.notify.throttle import Throttle


def notice(number, severity="warning", kind="bias", cleared=None, key=None):
    return Notice(key or str(number), str(number), f"p{number}", kind, severity, "", "", cleared=cleared)


def messages(arrivals):
    """The time and the notices of each message, for notices by their time. The service looks twice a second."""
    throttle, coming, waiting, sent, now = Throttle(), sorted(arrivals, key=lambda each: -each[0]), [], [], 0
    while coming or waiting:
        while coming and coming[-1][0] <= now:
            waiting.append(coming.pop()[1])
            throttle.add(waiting[-1], now)
        if throttle.due(now):
            throttle.sent(waiting, now)
            sent, waiting = [*sent, (now, waiting)], []
        now += 0.5
    return sent


@given(st.floats(0, 600), st.floats(0.2, 5), st.sampled_from(["warning", "critical"]))
def test_a_fault_that_spreads_over_a_thousand_devices_in_ten_minutes_gives_at_most_five(seconds, shape, severity):
    times = [seconds * (number / 1000) ** shape for number in range(1000)]
    sent = messages([(time, notice(number, severity)) for number, time in enumerate(times)])
    # Until the tenth device, a slow start cannot be told from separate faults, which are not held back for long.
    assert len([at for at, _ in sent if at >= times[9] or times[9] < 30]) <= 5
    assert sent[0][0] <= 2
    assert sum(len(notices) for _, notices in sent) == 1000


def test_a_flood_that_escalates_and_clears_within_minutes_gives_at_most_five():
    arrivals = [(number / 100, notice(number)) for number in range(1000)]
    arrivals += [(20 + number / 50, notice(number, "critical", key="worse")) for number in range(1000)]
    arrivals += [(90 + number / 50, notice(number, cleared="now")) for number in range(1000)]
    assert len(messages(arrivals)) <= 5


def test_faults_that_are_no_flood_wait_half_a_minute_at_most():
    times = [0, 5, 10, 15, 200, 205, 900, 4000]
    sent = messages([(time, notice(time)) for time in times])
    assert [at - time for (at, _), time in zip(sent, times, strict=True)] == [1.5, 1.5, 1.5, 26.5, 1.5, 26.5, 1.5, 1.5]


@pytest.mark.parametrize(("kind", "rule"), [("process", ""), ("rule", "rule:dry")])
def test_a_flood_does_not_hold_back_a_critical_fault_of_another_kind_or_rule(kind, rule):
    flood = [(number / 5, replace(notice(number, "critical", "rule"), rule="rule:hot")) for number in range(1000)]
    trip = replace(notice("trip", "critical", kind), rule=rule)
    assert next(time for time, notices in messages([*flood, (100, trip)]) if trip in notices) <= 101.5
