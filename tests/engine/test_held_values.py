"""A held value is not a stuck sensor."""

from dataclasses import replace

import numpy as np
import pytest

from gateway.detect.settings import DetectionSettings
from gateway.engine.engine import Engine
from tests.support.data import fitted, readings_of


@pytest.mark.parametrize(("held", "kinds"), [(True, []), (False, ["stuck"])])
def test_a_value_that_repeats_is_stuck_only_if_it_was_sent_again(array, held, kinds):
    values = array.sample(2600)
    values[:, 15] = np.random.default_rng(0).normal(20, 0.1, len(values))  # no other channel follows it
    model = fitted(values[:2000])
    values[2300:, 15] = 20
    mask = np.zeros(values.shape, bool)
    mask[2301:, 15] = held
    readings = replace(readings_of(values), held=mask).take(slice(2000, None))
    changes = Engine(model, DetectionSettings()).process(readings).changes
    assert [change.event.kind for change in changes] == kinds
