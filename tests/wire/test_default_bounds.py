"""What comes back when the user sets no bound. The models in released/ were fitted by release 0.1.0."""

from pathlib import Path

import numpy as np
import pytest

from gateway.engine.framing import Framer, Scored
from gateway.model import Model
from gateway.offline.pump import CHANNELS, SENSORS, pump_history
from gateway.offline.synthetic import SensorArray
from gateway.provisional import provisional_model
from gateway.wire.frames.codec import FrameEncoder, decode, parse
from tests.support.data import START, fitted, readings_of

RELEASED = Path(__file__).with_name("released")
PUMP = pump_history(seed=1, days=10)[1]
LATER = PUMP[7 * 1440 :]


def released(name):
    return Model.parse((RELEASED / f"{name}.json").read_bytes(), name)


def provisional(values, scores=1):
    seen = {f"ch{number}": column.tolist() for number, column in enumerate(values[:32].T)}
    return provisional_model("feed.provisional", 1, seen, scores, START)


def frames_of(model, values, size=1000, devices=1, encoding="packed"):
    """As the service makes them, one after another."""
    readings, framer, encoder = readings_of(values, devices), Framer(1), FrameEncoder(model, encoding)
    for start in range(0, len(values), size):
        part = readings.take(slice(start, start + size))
        projection = model.pca.project(part.values)
        framer.add(Scored(part, projection.scores, projection.q, projection.t2))
        yield from (frame for frame, _ in framer.take(encoder, devices, everything=True))


def back(model, values, **options):
    return np.concatenate([decode(frame, model).readings.values for frame in frames_of(model, values, **options)])


@pytest.fixture(scope="module", params=["fitted now", "fitted by 0.1.0", "provisional"])
def pump(request):
    if request.param == "fitted now":
        return fitted(PUMP[: 7 * 1440], channels=CHANNELS)
    return released("pump") if request.param == "fitted by 0.1.0" else provisional(PUMP)


def test_the_pump_comes_back_within_a_small_share_of_each_range(pump):
    shares = np.abs(back(pump, LATER) - LATER).max(axis=0) / np.ptp(LATER, axis=0)
    assert np.median(shares) <= 0.025
    assert shares.max() <= 0.08


def test_a_stopped_pump_comes_back_stopped(pump):
    drive = [sensor.zero_at_rest for sensor in SENSORS.values()]
    got, stopped = back(pump, LATER)[:, drive], LATER[:, 0] == 0
    assert stopped.any()
    assert not got[stopped].any()
    assert (got[LATER[:, drive] >= 0] >= 0).all()


@pytest.mark.parametrize("value", [2437.0, 37.31, float(np.float32(37.31)), np.pi])
@pytest.mark.parametrize(("size", "devices"), [(1000, 1), (1000, 4), (5, 1), (1, 1)])
def test_a_value_at_rest_comes_back_exactly(pump, value, size, devices):
    values = LATER[:40].copy()
    values[8:32, 0] = value
    # A frame that has gone cannot know that its last value or two began a rest.
    known = slice(8 if size == 1000 else 10, 32)
    assert (back(pump, values, size=size, devices=devices)[known, 0] == value).all()


@pytest.mark.parametrize("levels", [[0, 1], [1, 2, 3, 4], [3, 17, 1001, 40_003], [0.1, 1 / 3, 66.7]], ids=str)
def test_a_state_comes_back_exactly_beside_channels_that_go_as_scores(levels):
    state = np.random.default_rng(0).choice(levels, 1500)
    values = np.column_stack([SensorArray(seed=0, channels=12).sample(1500), state])
    model = fitted(values[:1000], components=4)
    assert parse(next(frames_of(model, values[1000:]))).numbers.k == 4
    assert np.array_equal(back(model, values[1000:])[:, -1], state[1000:])


def test_state_codes_that_the_model_never_saw_come_back_exactly(pump):
    values = LATER[:500].copy()
    values[:, 0] = np.random.default_rng(0).choice([3, 17, 1001, 40_003], 500)
    assert np.array_equal(back(pump, values)[:, 0], values[:, 0])


def test_a_bound_follows_the_noise_however_badly_the_components_fit():
    random = np.random.default_rng(0)
    noise = np.array([0.05, 0.1, 0.2, 0.4])
    waves = 10 * np.sin(np.arange(3000)[:, None] / [310, 430, 570, 690])
    model = fitted(waves + noise * random.normal(size=waves.shape), components=1)
    np.testing.assert_allclose(FrameEncoder(model, "packed").bounds[:3], 2 * noise[:3], rtol=0.15)


def test_too_few_components_do_not_widen_the_bounds():
    model = fitted(SensorArray(seed=0).sample(1000), components=2)
    assert (FrameEncoder(model, "packed").bounds <= 0.1 * model.pca.sd).all()


def test_a_released_model_keeps_its_hash_and_its_small_frames():
    model = released("example")
    assert model.hash == "af77b93d82b4b48f04da2ca623ea2116333c97a17dc9bfd67f4184c1ded9cbff"
    assert model.stored() == (RELEASED / "example.json").read_bytes()
    assert len(next(frames_of(model, SensorArray().sample(1000), devices=10))) <= 64 * 1000 / 20


@pytest.mark.parametrize("encoding", ["float32", "json"])
def test_a_provisional_model_forwards_every_channel_as_scores(encoding):
    values = LATER[:50].copy()
    values[3, 4] = np.nan
    got, known = back(provisional(LATER, len(CHANNELS)), values, encoding=encoding), ~np.isnan(values)
    np.testing.assert_allclose(got[known], values[known], atol=1e-3)
