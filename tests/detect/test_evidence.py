"""What is too small to raise, what `fit` promises to catch, and what an event says of its reasons."""

import re

import numpy as np
import pytest

from gateway.detect.adaptive.calibration import smallest_faults
from gateway.engine.generations import baseline_of
from gateway.offline.pump import CHANNELS
from gateway.offline.synthetic import SensorFault
from tests.support.watch import faulty, model_of, pump_model, pump_values, raises, spaced, story, watch


@pytest.mark.parametrize(("bias", "told"), [(0.015, []), (0.3, ["bias"])])
def test_precise_twins_raise_nothing_until_they_differ_by_enough_to_matter(bias, told):
    random = np.random.default_rng(0)
    values = np.repeat(random.normal(size=(5000, 2)), 2, axis=1) + random.normal(0, 0.002, (5000, 4))
    values[2500:, 0] += bias
    _, changes = watch(model_of(spaced(values[:2000], 60)), values[2000:], period=60)
    assert [change.event.kind for change in changes] == told


@pytest.mark.parametrize(
    ("fault", "size"), [("bias", 0.3), ("bias", 30), ("drift", 0.002), ("noise", 1), ("stuck", None), ("dropout", None)]
)
def test_a_raise_gives_a_statistic_that_is_over_its_limit(model, array, fault, size):
    events = [
        change.event for change in raises(watch(model, faulty(array.sample(1500), SensorFault(fault, 4, size)))[1])
    ]
    assert events
    assert all(event.statistic.value >= event.statistic.limit > 0 for event in events)


def test_a_sentence_shows_a_difference_that_is_tiny_beside_the_values(array):
    values = 1.4236 + 1e-6 * faulty(array.sample(2400), SensorFault("bias", 4, 0.5, start=2100))
    _, (raised,) = watch(model_of(spaced(values[:2000], 1)), values[2000:])
    observed, expected = map(float, re.findall(r"\d\.\d+", raised.event.message))
    assert observed - expected == pytest.approx(0.5e-6, rel=0.6)


def test_the_smallest_fault_is_caught_on_every_channel_and_a_fifth_of_it_is_not(model, array):
    sizes, healthy = smallest_faults(baseline_of(model)), array.sample(12_000)
    for share, caught in ((1, 16), (0.2, 0)):
        values = np.repeat(healthy, 16, axis=0)
        values[16 * 300 :] += share * np.tile(np.diag(sizes * (-1) ** np.arange(16)), (11_700, 1))
        changes = raises(watch(model, values, devices=16)[1])
        assert len({each.device for each in changes if story([each]) == [f"bias ch{each.device + 1:02}"]}) == caught


@pytest.mark.parametrize("channel", CHANNELS)
def test_the_smallest_fault_is_caught_on_a_pump(channel):
    model, values, at = pump_model(), pump_values(19)[14 * 1440 :], CHANNELS.index(channel)
    values[1440:, at] += smallest_faults(baseline_of(model))[at]
    changes = raises(watch(model, values, period=60)[1])
    assert channel in {each.name for change in changes for each in change.event.channels}
