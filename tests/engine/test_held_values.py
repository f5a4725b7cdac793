"""A held value is not a stuck sensor."""

from dataclasses import replace

import numpy as np
import pytest

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.fitting import Training, fit_model
from gateway.records import numbered_channels
from tests.support.data import START, fitted, readings_of


@pytest.mark.parametrize(("held", "kinds"), [(True, []), (False, ["stuck"])])
def test_a_value_that_repeats_is_stuck_only_if_it_was_sent_again(array, held, kinds):
    values = array.sample(2600)
    values[:, 15] = np.random.default_rng(0).normal(20, 0.1, len(values))  # no other channel follows it
    model = fitted(values[:2000])
    values[2300:, 15] = 20
    mask = np.zeros(values.shape, bool)
    mask[2301:, 15] = held
    readings = replace(readings_of(values), held=mask).take(slice(2000, None))
    changes = Runtime(model, DetectionSettings()).process(readings).changes
    assert [change.event.kind for change in changes] == kinds


@pytest.mark.parametrize(("wait", "kinds"), [(29, []), (100, ["missing"])])
def test_a_slow_channel_is_not_missing_until_its_first_value_is_overdue(array, wait, kinds):
    values, rows = array.sample(2100), np.arange(2100)
    values[:, 15] = values[rows // 30 * 30, 15]
    values[2000 : 2000 + wait, 15] = np.nan
    held = np.zeros(values.shape, bool)
    held[:, 15] = (rows % 30 > 0) & ~np.isnan(values[:, 15])
    readings = replace(readings_of(values), held=held)
    model = fit_model(
        Training(readings.take(slice(2000)), numbered_channels(16), "test", timed=True), "a", 1, START
    ).model
    changes = Runtime(model, DetectionSettings()).process(readings.take(slice(2000, None))).changes
    assert [change.event.kind for change in changes] == kinds
