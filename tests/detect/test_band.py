"""The expected values and normal bands that the methods give for charts."""

from dataclasses import replace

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


@pytest.mark.parametrize("period", [60, 10])
def test_a_warming_bearing_leaves_its_band_and_the_other_channels_stay_in_theirs(period):
    start, step = round(14 * DAY / period), 2820 // period + 1
    healthy = pump_values(19, period=period)[start:]
    readings = spaced(pump_values(19, SlowFault("bearing", 15 * DAY), period=period)[start:], period)
    method, ends, bands = method_of(pump_model(period)), np.arange(step, len(readings), step), []
    for end in ends:
        method.judge(readings.take(slice(end - step, end)))
        bands.append(method.band(readings.take(slice(end - 1, end))))
    expected, half_width = (
        np.concatenate([each.expected for each in bands]),
        np.concatenate([each.half_width for each in bands]),
    )
    values = readings.values[ends - 1]
    outside = np.abs(values - expected) / half_width
    warm = values[:, BEARING] - healthy[ends - 1, BEARING] > 2
    assert warm.sum() > 20
    assert np.median(outside[warm, BEARING]) > 3
    assert np.median(np.abs(expected - healthy[ends - 1])[warm, BEARING]) < 0.2
    assert (np.delete(outside, BEARING, axis=1) < 1).mean(axis=0).min() > 0.97


@pytest.mark.parametrize("name", ["adaptive", "textbook"])
class TestEachMethod:
    def test_expects_the_true_value_of_a_biased_or_missing_channel(self, name, model, array):
        true, method = array.sample(300), method_of(model, method=name)
        readings = spaced(faulty(true.copy(), SensorFault("bias", 4, 8, start=200)), 1)
        method.judge(readings)
        last = readings.take(slice(299, None))
        for values in (last.values, np.where(np.arange(16) == 4, np.nan, last.values)):
            band = method.band(replace(last, values=values))
            assert abs(band.expected[0, 4] - true[-1, 4]) < band.half_width[0, 4] < 4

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

    def test_is_left_as_it_was(self, name, model, array):
        method, readings = method_of(model, method=name), spaced(array.sample(300), 1, devices=3)
        method.judge(readings)
        before = {key: value.copy() for key, value in method.dump().items()}
        method.band(spaced(array.sample(500), 1, devices=500))
        np.testing.assert_equal(method.dump(), before)


def test_nothing_is_expected_of_a_device_that_has_not_been_judged(model, array):
    method, readings = method_of(model), spaced(array.sample(200), 1, devices=2)
    method.judge(readings)
    band = method.band(spaced(array.sample(40), 1, devices=40))
    assert np.isfinite([band.expected[:2], band.half_width[:2]]).all()
    assert np.isnan([band.expected[2:], band.half_width[2:]]).all()
    assert np.isnan(Unjudged(16).band(readings).expected).all()


def test_a_method_owns_only_the_slots_whose_end_it_could_see(model):
    slots = ["bias:3", "bias:3:worse", "process:0", "stuck:1", "missing:2", "missing", "residual", "silent", "rule:0"]
    owned = [
        list(filter(each.owns, slots)) for each in (method_of(model), method_of(model, method="textbook"), Unjudged(16))
    ]
    assert owned == [slots[:5], ["missing", "residual"], slots[:5]]
