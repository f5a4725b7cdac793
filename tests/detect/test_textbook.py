"""The textbook method."""

import numpy as np
import pytest

from gateway.detect.textbook import theoretical_limits
from gateway.offline.synthetic import SensorFault
from tests.support.watch import faulty, story, watch


@pytest.mark.parametrize("limits", ["empirical", "jackson-mudholkar"])
def test_q_over_its_limit_names_the_channel(model, array, limits):
    values = faulty(array.sample(400), SensorFault("bias", 4, length=100))
    _, changes = watch(model, values, method="textbook", limits=limits)
    assert story(changes) == ["residual ch05", "recovered ch05"]
    assert [change.row for change in changes] == [103, 209]


def test_t2_sees_what_lies_within_the_models_plane(model, array):
    values = array.sample(200)
    values[100:] += 20 * array.mixing[:, 0]
    assert [change.event.kind for change in watch(model, values, method="textbook")[1]] == ["distance"]


def test_theoretical_limits_pass_99_percent_of_gaussian_readings(model, array):
    projection = model.pca.project(array.sample(50_000))
    q_limit, t2_limit = theoretical_limits(model.pca)
    assert np.mean(projection.q > q_limit) == pytest.approx(0.01, abs=0.004)
    assert np.mean(projection.t2 > t2_limit) == pytest.approx(0.01, abs=0.004)
    assert t2_limit == pytest.approx(11.345, rel=0.005)  # chi-squared with 3 degrees of freedom
