"""Known results of PCA, with scikit-learn as the independent reference."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from bench.reference import stability, trials
from gateway.offline.synthetic import SensorArray
from gateway.pca.fit import fit


@pytest.mark.parametrize("scale", ["none", "standard", "noise"])
def test_components_scores_and_variances_equal_scikit_learn(array, scale):
    rows = array.sample(9000)  # more than one block of the QR
    pca = fit(rows, scale=scale)
    reference = PCA(3, svd_solver="full").fit(rows / pca.scale)
    np.testing.assert_allclose(pca.components, reference.components_, atol=1e-9)
    np.testing.assert_allclose(pca.variances[:3], reference.explained_variance_)
    np.testing.assert_allclose(pca.explained[:3], reference.explained_variance_ratio_)
    scores = reference.transform(rows / pca.scale)
    projection = pca.project(rows)
    np.testing.assert_allclose(projection.scores, scores, atol=1e-8)
    np.testing.assert_allclose(projection.q, ((rows / pca.scale - reference.inverse_transform(scores)) ** 2).sum(1))
    np.testing.assert_allclose(projection.t2, (scores**2 / reference.explained_variance_).sum(1))


def test_the_synthetic_array_gives_the_reference_table():
    rmse, healthy, biased = trials(20, "none")
    assert rmse.mean() == pytest.approx(0.3 * np.sqrt(13 / 16), abs=0.0015)
    assert healthy.mean() == pytest.approx(0.0127, abs=0.003)
    for share, expected, margin in zip(
        biased.mean(axis=(0, 2)), [0.040, 0.239, 0.948, 0.999], [0.006, 0.021, 0.010, 0.002], strict=True
    ):
        assert share == pytest.approx(expected, abs=margin)


def test_the_noise_scale_sees_faults_that_z_scores_miss():
    caught = {scale: trials(4, scale)[2][:, 2].mean() for scale in ("none", "standard", "noise")}
    assert caught["noise"] == pytest.approx(caught["none"], abs=0.02)
    assert caught["standard"] < 0.7 < 0.9 < caught["noise"]


@pytest.mark.parametrize("k", [1, 3, 9])
def test_the_error_of_a_rank_k_fit_is_the_sum_of_the_discarded_squares(array, k):
    rows = array.sample(300)
    pca = fit(rows, k, scale="none")
    error = ((pca.reconstruct(pca.project(rows).scores) - rows) ** 2).sum()
    assert error == pytest.approx((np.linalg.svdvals(rows - rows.mean(axis=0))[k:] ** 2).sum())


def test_small_singular_values_survive_where_the_gram_matrix_loses_them():
    _, by_svd, by_gram = stability()
    assert by_svd.max() < 1e-6
    assert by_gram[-2:].min() > 0.5


def test_four_points():
    points = np.array([[-2, -1], [-1, -1], [1, 1], [2, 1]])
    pca = fit(points, 1, scale="none")
    assert pca.explained[0] == pytest.approx(0.9792, abs=5e-5)
    assert pca.components[0] == pytest.approx([0.851, 0.526], abs=5e-4)
    assert np.mean((pca.reconstruct(pca.project(points).scores) - points) ** 2) == pytest.approx(0.036475, abs=5e-7)


def test_digits_need_29_components_unscaled_and_40_standardised():
    digits = load_digits().data
    assert fit(digits, variance=0.95, scale="none").k == PCA(0.95).fit(digits).n_components_ == 29
    standardised = StandardScaler().fit_transform(digits)
    assert fit(digits, variance=0.95, scale="standard").k == PCA(0.95).fit(standardised).n_components_ == 40


def test_variances_become_shares_of_their_total():
    signs = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    pca = fit(signs * np.sqrt(np.array([7614.23, 427.63, 98.10]) * 3 / 4), scale="none")
    assert pca.variances == pytest.approx([7614.23, 427.63, 98.10])
    assert pca.explained == pytest.approx([0.935, 0.053, 0.012], abs=5e-4)


def test_cross_validation_finds_the_three_sources():
    assert [fit(SensorArray(seed).sample(1000), "auto").k for seed in range(20)] == [3] * 20
