"""Training data that is dirty, short, wide or odd."""

import numpy as np
import pytest

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.errors import UserError
from gateway.fitting import Training, fit_model
from gateway.model import Model
from gateway.offline.synthetic import SensorArray, SensorFault
from gateway.records import numbered_channels
from tests.support.data import fitted, readings_of
from tests.support.watch import faulty, story, watch, weather


def test_spikes_are_set_aside_and_do_not_blunt_the_model(array):
    values, random = array.sample(2000), np.random.default_rng(0)
    rows = np.arange(50, 2000, 100)
    values[rows, random.integers(16, size=20)] += random.choice([4, -10, 50, 1e20], 20)
    result = fit_model(Training(readings_of(values), numbered_channels(16), "test", timed=True), "pump", 1, 0)
    assert np.flatnonzero(result.set_aside["a channel spikes"]).tolist() == rows.tolist()
    assert result.model.fitted_on.rows_set_aside == 20
    for channel, name in enumerate(result.model.channels):
        assert story(watch(result.model, faulty(array.sample(400), SensorFault("bias", channel, 0.5)))[1]) == [
            f"bias {name}"
        ]


@pytest.mark.parametrize("rows", [[700, 701, 702], [0, 1]])
def test_a_few_wild_rows_together_are_set_aside_and_hide_no_later_fault(array, rows):
    values = array.sample(2000)
    values[rows, 4] = 65535
    result = fit_model(Training(readings_of(values), numbered_channels(16), "test", timed=True), "pump", 1, 0)
    assert np.flatnonzero(result.set_aside["a channel spikes"]).tolist() == rows
    assert result.model.pca.mean[4] == pytest.approx(array.offset[4], abs=0.5)
    assert story(watch(result.model, faulty(array.sample(400), SensorFault("bias", 4, 1.0)))[1]) == ["bias ch05"]


def test_fit_warns_of_a_short_history_of_wandering_channels():
    training = Training(readings_of(weather(500)), numbered_channels(8), "test", timed=True)
    (note,) = fit_model(training, "pump", 1, 0).notes
    assert "a week or more" in note


def test_clean_data_loses_no_rows(model):
    assert model.fitted_on.rows_set_aside == 0


def test_missing_cells_in_training_do_not_blunt_the_model(array):
    stories = []
    for seed in range(5):
        values = array.sample(2000)
        values[np.random.default_rng(seed).random(values.shape) < 0.1] = np.nan
        stories.append(story(watch(fitted(values), faulty(array.sample(3000), SensorFault("bias", 3, 0.5, 2800)))[1]))
    assert all(each[-1] == "bias ch04" for each in stories)
    assert stories.count(["bias ch04"]) >= 4  # such a model's limits are less exact


@pytest.mark.parametrize(("channels", "rows"), [(2, 1000), (3, 1000), (16, 20), (16, 40), (64, 100), (224, 300)])
def test_any_width_and_a_short_history_work(channels, rows):
    array = SensorArray(1, channels)
    model = fitted(array.sample(rows))
    assert story(watch(model, faulty(array.sample(700), SensorFault("bias", 1, 30, start=600)))[1]) == ["bias ch02"]


@pytest.fixture
def odd(array):
    values = array.sample(8000)
    values[:, 0] = 5  # constant
    values[:, 1] = values[:, 2]
    values[:, 3] = np.round(values[:, 3] / 4)
    values[:, 4] = values[:, 4] > array.offset[4]
    values[:, 5] = np.arange(8000) // 300 % 2  # a switch
    values[:, 6] += 1e9
    values[:, 7] *= 1e-12
    return fitted(values[:2000]), values[2000:]


def test_constant_duplicated_quantised_and_binary_channels_raise_nothing(odd):
    assert story(watch(*odd)[1]) == []


@pytest.mark.parametrize("channel", [0, 1, 6, 9])
def test_a_bias_is_found_among_odd_channels(odd, channel):
    model, values = odd
    _, (raised,) = watch(model, faulty(values[:250], SensorFault("bias", channel, 2.0)))
    assert model.channels[channel] in [each.name for each in raised.event.channels]


def test_a_stored_model_judges_like_a_fresh_one(model, array):
    values = faulty(array.sample(300), SensorFault("bias", 3, 0.5))
    assert watch(Model.parse(model.stored(), "file"), values)[1] == watch(model, values)[1]


def test_a_published_model_says_why_it_cannot_judge(model):
    published = Model.parse(model.published(), "broker")
    with pytest.raises(UserError, match="pump@v1 has no usable baseline"):
        Runtime(published, DetectionSettings())
    Runtime(published, DetectionSettings(method="textbook"))


def test_values_too_small_to_square_are_refused_by_name(array):
    values = array.sample(100)
    values[:, 2] *= 1e-170
    with pytest.raises(UserError, match="no value above 1e-100 for ch03"):
        fitted(values)
    values[:, 2] *= 1e71
    assert fitted(values).pca.sd[2] > 0
