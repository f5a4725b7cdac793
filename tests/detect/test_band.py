"""The expected values and normal bands that the methods give for charts."""

import numpy as np
import pytest

from gateway.detect.settings import DetectionSettings
from gateway.detect.unjudged import Unjudged
from gateway.durations import DAY
from gateway.engine.generations import generation_for
from gateway.offline.pump import CHANNELS, SlowFault
from gateway.offline.synthetic import SensorFault
from tests.support.watch import faulty, pump_model, pump_values, spaced

BEARING = CHANNELS.index("inboard_bearing")


def method_of(model, **settings):
    return generation_for(model, DetectionSettings(**settings)).method


def judged_by(method, readings):
    method.take_judged()
    method.judge(readings)
    (judged,) = method.take_judged()
    return judged


@pytest.mark.parametrize("period", [60, 10])
def test_a_warming_bearing_leaves_its_band_and_the_other_channels_stay_in_theirs(period):
    start = round(14 * DAY / period)
    healthy, faulted = (
        pump_values(19, *faults, period=period)[start:] for faults in ((), [SlowFault("bearing", 15 * DAY)])
    )
    judged = judged_by(method_of(pump_model(period)), spaced(faulted, period))
    values, expected = judged.readings.values, judged.band.expected
    healthy = judged_by(method_of(pump_model(period)), spaced(healthy, period)).readings.values
    outside = np.abs(values - expected) / judged.band.half_width
    warm = values[:, BEARING] - healthy[:, BEARING] > 2
    assert warm.sum() > 20
    assert np.median(outside[warm, BEARING]) > 3
    assert np.median(np.abs(expected - healthy)[warm, BEARING]) < 0.2
    assert (np.delete(outside, BEARING, axis=1) < 1).mean(axis=0).min() > 0.97


@pytest.mark.parametrize("name", ["adaptive", "textbook"])
class TestEachMethod:
    def test_expects_the_true_value_of_a_biased_channel(self, name, model, array):
        true = array.sample(300)
        readings = spaced(faulty(true.copy(), SensorFault("bias", 4, 8, start=200)), 1)
        band = judged_by(method_of(model, method=name), readings).band
        true = judged_by(method_of(model, method=name), spaced(true, 1)).readings.values
        assert abs(band.expected[-1, 4] - true[-1, 4]) < band.half_width[-1, 4] < 4

    def test_keeps_what_it_has_judged_only_once_asked_and_however_it_was_batched(self, name, model, array):
        true = array.sample(1200)
        readings = spaced(faulty(true.copy(), SensorFault("bias", 4, 8, start=600)), 1, devices=2)
        results = []
        for step in (1000, 70):
            method = method_of(model, method=name)
            method.judge(readings.take(slice(200)))
            assert method.take_judged() == []
            for start in range(200, 1200, step):
                method.judge(readings.take(slice(start, start + step)))
            (judged,) = method.take_judged()
            assert method.take_judged() == []
            results.append(judged.take(judged.readings.device == 1))
        own, other = results
        np.testing.assert_allclose(own.band.expected, other.band.expected)
        assert (np.diff(own.readings.time) > 0).all()
        outside = (np.abs(own.readings.values - own.band.expected) > own.band.half_width)[:, 4]
        assert outside.tolist() == (own.readings.time >= readings.time[600]).tolist()


def test_a_method_owns_only_the_slots_whose_end_it_could_see(model):
    slots = ["bias:3", "bias:3:worse", "process:0", "stuck:1", "missing:2", "missing", "residual", "silent", "rule:0"]
    owned = [
        list(filter(each.owns, slots)) for each in (method_of(model), method_of(model, method="textbook"), Unjudged(16))
    ]
    assert owned == [slots[:5], ["missing", "residual"], slots[:5]]
