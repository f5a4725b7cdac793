"""Fitting and projecting awkward data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import UserError
from gateway.offline.synthetic import SensorArray
from gateway.pca.fit import fit


@given(st.integers(0, 10_000), st.sampled_from(["noise", "standard"]))
def test_q_does_not_depend_on_units_or_on_the_order_of_channels(seed, scale):
    random = np.random.default_rng(seed)
    rows = SensorArray(seed, channels=8).sample(120)
    changed = (rows * 10.0 ** random.integers(-6, 7, 8))[:, random.permutation(8)]
    np.testing.assert_allclose(
        fit(changed, scale=scale).project(changed).q, fit(rows, scale=scale).project(rows).q, 1e-6
    )


def test_fitting_leaves_missing_values_missing(array):
    rows = array.sample(200)
    rows[::7, 3] = np.nan
    before = rows.copy()
    fit(rows)
    np.testing.assert_equal(rows, before)


@given(st.lists(st.integers(1, 199), max_size=8))
def test_projection_gives_the_same_bits_however_rows_are_batched(model, cuts):
    rows = SensorArray(0).sample(200)
    rows[::7, 3] = np.nan
    parts = [model.pca.project(part) for part in np.split(rows, sorted(cuts))]
    whole = model.pca.project(rows)
    for field in ("scores", "q", "t2"):
        np.testing.assert_array_equal(np.concatenate([getattr(p, field) for p in parts]), getattr(whole, field))


def test_a_huge_offset_costs_no_precision(array):
    rows = array.sample(500)
    np.testing.assert_allclose(fit(rows + 1e9).project(rows + 1e9).q, fit(rows).project(rows).q, rtol=1e-4)


def test_the_smallest_bias_puts_about_half_of_the_readings_over_the_limit(model, array):
    pca, rows = model.pca, array.sample(2000)
    for bias in np.diag(pca.smallest_bias):
        assert 0.4 < np.mean(pca.project(rows + bias).q > pca.q_limit) < 0.6


def test_a_constant_channel_is_kept_and_a_change_in_it_shows(array):
    rows = array.sample(500)
    rows[:, 4] = 0.1
    pca = fit(rows)
    assert pca.reconstruct(pca.project(rows).scores)[:, 4] == pytest.approx(0.1, abs=1e-12)
    rows[:, 4] = 0.12
    assert (pca.project(rows).q > pca.q_limit).all()


def test_exactly_dependent_channels_do_not_turn_rounding_into_faults():
    sources = np.random.default_rng(0).standard_normal((400, 2))
    rows = sources @ [[1, 0, 1, 2, 3], [0, 1, 1, 1, -1]]
    projection = (pca := fit(rows[:200])).project(rows[200:])
    assert (projection.q < pca.q_limit).all()
    assert projection.t2.max() < 50


def test_missing_cells_in_nearly_every_row_give_nearly_the_same_model(array):
    rows = array.sample(2000)
    holed = np.where(np.random.default_rng(1).random(rows.shape) < 0.15, np.nan, rows)
    whole, patched = fit(rows), fit(holed)
    assert patched.residual_sd == pytest.approx(whole.residual_sd, rel=0.1)
    assert np.mean(patched.project(array.sample(5000)).q > patched.q_limit) < 0.02
    assert np.isnan(holed).any()  # the caller's array is left alone


def test_a_missing_channel_is_left_out_rather_than_taken_as_zero(model, array):
    rows = array.sample(500)
    holed = rows.copy()
    holed[:, 2] = np.nan
    projection = model.pca.project(holed)
    assert np.std(model.pca.reconstruct(projection.scores)[:, 2] - rows[:, 2]) < 0.45
    assert np.mean(projection.q > model.pca.q_limit) < 0.02


def test_too_few_channels_give_no_q_and_none_at_all_no_scores(model):
    rows = np.full((2, 16), np.nan)
    rows[0, :3] = 1.0
    rows[1, 0] = 1e308
    projection = model.pca.project(rows)
    assert np.isnan(projection.q).all()
    assert np.isnan(projection.scores).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(("channels", "rows", "k"), [(2, 50, 1), (3, 50, 2), (4, 50, 3), (512, 100, 3)])
def test_the_default_leaves_a_residual_at_any_width(channels, rows, k):
    pca = fit(SensorArray(0, channels).sample(rows))
    assert pca.k == k
    assert 0 < pca.q_limit < np.inf


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (np.eye(8), {"components": 8}, "Choose from 1 to 7"),
        (np.eye(8), {"components": 0}, "Choose from 1 to 7"),
        (np.eye(8), {"components": 2, "variance": 0.9}, "not both"),
        (np.eye(8), {"variance": 95}, "between 0 and 1"),
        (np.eye(8)[:4], {"components": 3}, "at least 5 rows"),
        (np.eye(8)[:2], {}, "Only 2 rows"),
        (np.ones((30, 4)), {}, "2 channels that vary"),
        (np.ones((30, 1)), {}, "2 to 512 channels"),
        (np.ones((30, 513)), {}, "2 to 512 channels"),
        (np.eye(8) + [0, np.nan, 0, 0, 0, 0, 0, 0], {}, "number 2 has no values"),  # noqa: RUF005
    ],
)
def test_what_cannot_be_fitted_is_explained(rows, options, message):
    with pytest.raises(UserError, match=message):
        fit(rows, **options)
