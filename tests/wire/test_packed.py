"""The packed encoding: its bound, and its size."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gateway.errors import UserError
from gateway.offline.synthetic import SensorArray
from gateway.records import Readings
from gateway.settings import load_settings
from gateway.wire.frames.binary import Cursor
from gateway.wire.frames.blocks import block_lengths, read_blocks, write_blocks
from gateway.wire.frames.codec import FrameEncoder, decode, parse, split
from gateway.wire.frames.frame import FIRST_TIME, LAST_TIME
from gateway.wire.frames.rice import CodeReader, CodeWriter
from tests.support.data import fitted, readings_of
from tests.wire.plain_reader import read_frame
from tests.wire.vectors import described

TRAINING = SensorArray(seed=3, channels=5).sample(200)
MODELS = [
    fitted(TRAINING),
    fitted(TRAINING * [1e-9, 1, 1e9, 1, 1] + [0, 1e12, 0, 0, 0], scale="none"),
    fitted(np.column_stack([TRAINING[:, :3], TRAINING[:, 0] + TRAINING[:, 1], np.full(200, 7.0)])),
    fitted(TRAINING * 1e25, components=1, scale="standard"),
]


def round_trip(model, readings, **options):
    encoder = FrameEncoder(model, "packed", **options)
    frame = encoder.encode(readings, model.pca.project(readings.values).scores, 1, 0)
    got = decode(frame, model)
    assert np.array_equal(np.isnan(got.readings.values), np.isnan(readings.values))
    assert not (np.abs(got.readings.values - readings.values) > encoder.bounds).any()
    return frame, got


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@st.composite
def cases(draw):
    """Healthy readings, of which any value may be shifted, or replaced by any float."""
    model, n = draw(st.sampled_from(MODELS)), draw(st.integers(1, 30))
    values = model.pca.reconstruct(draw(arrays(float, (n, model.pca.k), elements=st.floats(-50, 50))))
    values += model.pca.residual_sd * draw(arrays(float, (n, 5), elements=st.floats(-30, 30) | st.integers(-20, 20)))
    anything = draw(arrays(float, (n, 5), elements=st.floats(allow_infinity=False)))
    values = np.where(draw(arrays(bool, (n, 5))), anything, values)
    names = draw(st.lists(st.text(max_size=128), min_size=1, max_size=4, unique=True))
    device = draw(arrays(np.int64, n, elements=st.integers(0, len(names) - 1)))
    time = draw(arrays(np.int64, n, elements=st.integers(FIRST_TIME, LAST_TIME)))
    sizes = st.floats(0, 10) | st.floats(min_value=0, allow_infinity=False)
    return model, Readings(names, device, time, values), draw(st.dictionaries(st.sampled_from(model.channels), sizes))


@settings(max_examples=400)
@given(cases())
def test_the_bound_holds_for_any_finite_input_however_the_frame_is_split(case):
    model, sent, bounds = case
    frame, whole = round_trip(model, sent, bounds=bounds)
    parts = [decode(half, model) for half in split(frame) or [frame]]
    for decoded in ([whole], parts):
        got = [part.readings for part in decoded]
        assert [part.names[i] for part in got for i in part.device] == [sent.names[i] for i in sent.device]
        assert np.array_equal(np.concatenate([part.time for part in got]), sent.time)
        assert np.array_equal(np.concatenate([part.values for part in got]), whole.readings.values, equal_nan=True)
        assert np.array_equal(np.concatenate([part.scores for part in decoded]), whole.scores, equal_nan=True)


def test_healthy_data_is_twenty_times_smaller_for_one_percent_more_error(model, array):
    values = array.sample(1000)
    frame, got = round_trip(model, readings_of(values, devices=10))
    assert len(frame) <= 64 * 1000 / 20
    assert rms(got.readings.values - values) <= 1.01 * rms(
        model.pca.reconstruct(model.pca.project(values).scores) - values
    )
    assert np.array_equal(got.readings.values, model.pca.reconstruct(got.scores))  # scores alone


def test_a_fault_shows_at_the_receiving_end_and_costs_few_bytes(model, array):
    healthy = array.sample(1000)
    faulty = healthy.copy()
    faulty[500::10, 4] += 3
    frame, got = round_trip(model, readings_of(faulty, devices=10))
    assert (got.readings.values - healthy)[500::10, 4].mean() > 2
    assert len(frame) < len(round_trip(model, readings_of(healthy, devices=10))[0]) + 100


def test_a_dead_channel_costs_few_bytes(model, array):
    values = array.sample(1000)
    healthy = len(round_trip(model, readings_of(values, devices=10))[0])
    values[:, 2] = np.nan
    assert len(round_trip(model, readings_of(values, devices=10))[0]) < healthy + 30


def test_slow_data_that_left_the_model_stays_small_and_still_has_scores(model, array):
    values = array.sample(1) + 5 + np.random.default_rng(0).normal(0, 0.05, (1000, 16)).cumsum(axis=0)
    frame, got = round_trip(model, readings_of(values))
    assert len(frame) < 500
    assert np.array_equal(got.scores, model.pca.project(got.readings.values).scores)


@pytest.mark.parametrize(("devices", "most"), [(1, 150), (250, 3200)])
def test_parked_devices_go_without_scores_despite_leaps_between_them_or_to_a_sentinel(model, devices, most):
    values = np.tile(model.pca.mean + np.random.default_rng(0).normal(0, 9, (devices, 16)), (2500 // devices, 1))
    if devices == 1:
        values[::2, 3] = -9999
    frame, _ = round_trip(model, readings_of(values, devices), bound_sd=5)
    assert not parse(frame).numbers.k
    assert len(frame) < most


def test_a_bound_of_zero_is_lossless(model, array):
    values = array.sample(50)
    assert np.array_equal(round_trip(model, readings_of(values), bound_sd=0)[1].readings.values, values)


def test_looser_bounds_save_bytes(model, array):
    readings = readings_of(array.sample(1000))
    sizes = [len(round_trip(model, readings, bound_sd=bound)[0]) for bound in (0.5, 2, 5, 20)]
    assert sizes == sorted(set(sizes), reverse=True)


def test_the_largest_frame_of_the_widest_model_round_trips():
    random = np.random.default_rng(0)
    model = fitted(SensorArray(channels=512).sample(100))
    round_trip(model, readings_of(random.normal(0, 1e20, (FrameEncoder(model, "packed").max_readings, 512))))


def test_a_full_frame_of_the_longest_names_round_trips(model, array):
    readings = readings_of(array.sample(10_000), devices=10_000)
    names = [name.ljust(128, "\N{TEAPOT}") for name in readings.names]
    assert round_trip(model, replace(readings, names=names))[1].readings.names == names


@pytest.mark.parametrize("seed", range(12))
def test_a_reader_of_the_doc_gets_the_same_values(seed):
    random, model = np.random.default_rng(seed), MODELS[0]
    n, devices = random.choice([7, 40, 300, 600]), random.choice([1, 3, 10])
    values = SensorArray(seed=3, channels=5).sample(n)
    if seed % 2:
        values = (values * (random.random((n, 1)) < 0.3)).cumsum(axis=0).round(seed % 3)
    values[:, 4] = np.arange(n) // 50 % 3
    values[random.random(values.shape) < 0.01] = random.choice([np.nan, 1e9, 3.5])
    frame, got = round_trip(model, readings_of(values, devices))
    plain, expected = read_frame(frame, json.loads(model.published())), described(got)
    assert plain | {"values": None} == expected | {"values": None}
    # Without scores there is no sum of floats, so every bit agrees.
    tolerance = 1e-12 if parse(frame).numbers.k else 0
    np.testing.assert_allclose(np.array(plain["values"], float), got.readings.values, rtol=tolerance, atol=tolerance)


def test_a_sentinel_that_comes_and_goes_costs_about_a_bit_a_reading(model):
    values = np.tile(model.pca.mean.round(1), (1000, 1))
    steady = len(round_trip(model, readings_of(values))[0])
    values[np.random.default_rng(0).random(1000) < 0.5, 3] = -9999
    assert len(round_trip(model, readings_of(values), bound_sd=5)[0]) < steady + 1000 * 2 / 8


def test_a_channel_that_follows_others_costs_little():
    walks = np.random.default_rng(0).normal(size=(2000, 3)).cumsum(axis=0)

    def size(values):
        model = fitted(values[:1000], components=1)
        return len(round_trip(model, readings_of(values[1000:]), bounds=dict.fromkeys(model.channels, 0.01))[0])

    follower, stranger = walks[:, :2] @ [0.7, -0.6], walks[:, 2]
    alone, followed, joined = (size(np.column_stack([walks[:, :2], *more])) for more in ([], [follower], [stranger]))
    assert followed - alone < 0.3 * (joined - alone)


@pytest.mark.parametrize("sd", [0.2, 0.35, 0.6, 1, 2, 10, 1e4])
def test_the_entropy_coder_comes_close_to_the_entropy(sd):
    numbers = np.rint(np.random.default_rng(0).normal(0, sd, 20_000)).astype(np.int64)
    shares = np.unique(numbers, return_counts=True)[1] / len(numbers)
    entropy = -shares @ np.log2(shares) if sd < 100 else np.log2(sd * np.sqrt(2 * np.pi * np.e))
    writer, cuts = CodeWriter(), block_lengths(1, len(numbers))
    write_blocks(writer, numbers, cuts)
    written = writer.written()
    assert np.array_equal(read_blocks(CodeReader(Cursor(written), 10**6), cuts), numbers)
    assert 8 * len(written) / len(numbers) < entropy + 0.25


def test_a_bound_that_cannot_be_held_is_refused(model):
    with pytest.raises(UserError, match="Did you mean ch05"):
        FrameEncoder(model, "packed", {"Ch05": 1})
    with pytest.raises(UserError, match="Use --encoding packed"):
        FrameEncoder(model, "json", {"ch05": 1})


def test_bounds_come_from_flags_or_a_table(tmp_path):
    (tmp_path / "gateway.toml").write_text('[bound]\n"a=b" = 0.5\n')
    assert load_settings(tmp_path / "gateway.toml", {}).bound == {"a=b": 0.5}
    assert load_settings(None, {"bound": ["a=b=0.5"]}).bound == {"a=b": 0.5}
    for flag in ("0.5", "a=-1", "a=nan", "a=wide"):
        with pytest.raises(UserError, match="bound"):
            load_settings(None, {"bound": [flag]})


@pytest.mark.parametrize("extra", ["status", "copy"])
def test_a_channel_that_the_scores_hold_exactly_does_not_inflate_frames(extra):
    def size(values, components):
        model, later = fitted(values[:2000], components=components), values[2000:]
        return len(FrameEncoder(model, "packed").encode(readings_of(later), model.pca.project(later).scores, 0, 0))

    values = SensorArray(seed=0, channels=8).sample(3000)
    channel = np.arange(3000) // 170 % 2 if extra == "status" else values[:, 0]
    assert size(np.column_stack([values, channel]), 3 + (extra == "status")) < 1.7 * size(values, 3)
