"""The join: an absent value is held, a bad one is missing at once, a stale one expires."""

from array import array

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.engine.join import Join
from gateway.records import SECOND, JoinRule, Readings
from tests.support.data import START

NAN = np.nan
NAMES = ["p0", "p1"]


def update(seconds, column, value, device=0):
    return device, START + round(seconds * SECOND), [column], [value]


def joined(updates, width=2, rule=None):
    join = Join(width, rule or JoinRule(60))
    join.add(updates)
    join.finish()
    return join.take(NAMES)


WHOLE = [update(0, 0, 1), update(0.1, 1, 2)]


@pytest.mark.parametrize(
    ("later", "values", "held"),
    [
        ([update(10, 0, 3)], [3, 2], [False, True]),
        ([update(10, 1, NAN), update(20, 0, 3)], [3, NAN], [False, False]),
        ([update(70, 0, 3)], [3, NAN], [False, False]),
        ([(0, START, [], []), update(10, 0, 3)], [3, NAN], [False, False]),
    ],
    ids=["absent", "bad", "stale", "dead"],
)
def test_a_channel_that_was_not_updated(later, values, held):
    readings = joined(WHOLE + later)
    np.testing.assert_array_equal(readings.values[[0, -1]], [[1, 2], values])
    assert readings.held[-1].tolist() == held


@pytest.mark.parametrize(("period", "spacing"), [(60, 0.5), (1, 0.01), (0.01, 0)])
@pytest.mark.parametrize("lost", [[0, 1], [12]], ids=["started mid-burst", "first of a burst lost"])
def test_rounds_fall_back_in_step_with_a_device_that_sends_in_bursts(period, spacing, lost):
    updates = [update(cycle * period + column * spacing, column, cycle) for cycle in range(8) for column in range(4)]
    readings = joined([each for at, each in enumerate(updates) if at not in lost], width=4)
    assert readings.values[-3:].tolist() == [[cycle] * 4 for cycle in (5, 6, 7)]


@pytest.mark.parametrize(("lost", "stall"), [(None, 0.5), (40, 0)], ids=["a stall", "first of a burst lost"])
def test_a_backlog_with_no_pauses_stays_in_step(lost, stall):
    updates = [update(step * 1e-5 + stall * (step > 41), step % 4, step // 4) for step in range(60) if step != lost]
    readings = joined(updates, width=4)
    assert (len(readings), readings.values[-4:].tolist()) == (15, [[cycle] * 4 for cycle in range(11, 15)])


def test_rounds_that_a_backlog_set_wrong_fall_in_step_once_the_bursts_show():
    times = [step * 1e-5 + max(step // 4 - 10, 0) for step in range(100)]
    readings = joined([update(times[step], step % 4, step // 4) for step in range(2, 100)], width=4)
    assert readings.values[-5:].tolist() == [[cycle] * 4 for cycle in range(20, 25)]


def test_an_evenly_staggered_stream_is_cut_the_same_way_wherever_it_is_entered():
    updates = [update(step / 4, step % 4, step) for step in range(60)]
    first, second = (joined(updates[start:], width=4).values[-5:].tolist() for start in (0, 2))
    assert first == second


def test_a_round_that_nothing_follows_ends_by_the_clock():
    join = Join(2, JoinRule(60))
    join.add([*WHOLE, update(2, 0, 3)])
    join.tick(0.0)
    assert len(join.take(NAMES)) == 1
    join.tick(5.0)
    assert join.take(NAMES).values.tolist() == [[3, 2]]


def test_a_retained_value_fills_in_but_never_replaces_a_live_one():
    join = Join(2, JoinRule(60))
    join.add([update(0, 0, 1)])
    join.seed([update(1, 0, 8), update(1, 1, 9), update(1, 0, 8, device=1)])
    join.finish()
    assert join.take(NAMES).values.tolist() == [[1, 9]]


STEPS = st.tuples(st.sampled_from([0, 0.01, 0.3, 5, -1]), st.integers(0, 2), st.integers(0, 1), st.booleans())


@given(st.lists(STEPS, max_size=40), st.sampled_from([None, 1.0]))
def test_no_value_is_lost_or_changed_by_batches_and_restarts(steps, interval):
    times = np.cumsum([step[0] for step in steps]).tolist()
    updates = [update(times[at], column, at, device) for at, (_, column, device, _) in enumerate(steps)]
    rule, dumps, parts = JoinRule(10, interval), [], []
    join = Join(3, rule)
    for each, (*_, restart) in zip(updates, steps, strict=True):
        join.add([each])
        if restart:
            parts.append(join.take(NAMES))
            dumps.append(join.dump(everything=False))
            join = Join(3, rule)
            for dump in dumps:
                join.load(dump)
    join.finish()
    restarted, undisturbed = Readings.concatenate([*parts, join.take(NAMES)]), joined(updates, 3, rule)

    for field in ("device", "time", "values"):
        np.testing.assert_array_equal(getattr(restarted, field), getattr(undisturbed, field))
    assert interval or set(range(len(steps))) <= set(undisturbed.values.flat)


@pytest.mark.parametrize("interval", [None, 2])
def test_a_whole_row_joins_as_its_channels_would_and_is_left_unchanged(interval):
    random = np.random.default_rng(0)
    times = (START + random.integers(0, 2 * SECOND, 200).cumsum()).tolist()
    columns = [[range(3), range(3), [1], [2, 0]][at] for at in random.integers(0, 4, 200)]
    rows = [(0, time, each, array("d", random.random(len(each)))) for time, each in zip(times, columns, strict=True)]
    listed = [(device, time, list(each), list(values)) for device, time, each, values in rows]
    one, other = (joined(updates, 3, JoinRule(60, interval)) for updates in (rows, listed))
    np.testing.assert_equal(one.arrays(), other.arrays())
    assert [list(values) for *_, values in rows] == [values for *_, values in listed]


def test_the_devices_that_are_kept_go_on_under_their_new_numbers():
    join = Join(2, JoinRule(60))
    join.add([update(0, 0, 1, device=0), update(0, 0, 5, device=1)])
    join.keep([1])
    join.add([update(0.1, 1, 6, device=0)])
    join.finish()
    assert join.take(["p1"]).values.tolist() == [[5, 6]]
