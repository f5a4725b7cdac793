"""The mixture's quick algebra against the textbook's, one block and one channel at a time."""

import numpy as np
import pytest

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.mixture import FEATURES, Gaussians, Mixture

WIDTH, SIZE = 6, FEATURES * 6


def plainly(modes, row, unknown, channel):
    """The residual and spread of a channel, and the distance of the known others: by conditioning each Student's t."""
    given = np.flatnonzero(np.tile(~unknown & (np.arange(WIDTH) != channel), FEATURES))
    each = []
    for rows, mean, covariance in zip(*modes, strict=True):
        deviation, among = (row - mean)[given], covariance[np.ix_(given, given)]
        slopes, distance = (
            np.linalg.solve(among, covariance[given, channel]),
            deviation @ np.linalg.solve(among, deviation),
        )
        variance = covariance[channel, channel] - slopes @ covariance[given, channel]
        freedom = tuning.TAILS + len(given)
        weight = rows / np.sqrt(np.linalg.det(among)) * (1 + distance / tuning.TAILS) ** (-freedom / 2)
        residual = row[channel] - mean[channel] - slopes @ deviation
        each.append((weight, residual, variance * (tuning.TAILS + distance) / freedom, distance / len(given)))
    weights, residuals, variances, distances = np.array(each).T
    residual = np.average(residuals, weights=weights)
    spread = np.sqrt(np.average(variances + (residuals - residual) ** 2, weights=weights))
    return residual, spread, np.average(distances, weights=weights)


@pytest.mark.parametrize("seed", range(5))
def test_each_channel_is_predicted_from_the_known_others_alone(seed):
    random = np.random.default_rng(seed)
    roots = random.normal(size=(3, SIZE, SIZE)) / SIZE**0.5
    modes = Gaussians(
        random.uniform(50, 500, 3), random.normal(0, 0.2, (3, SIZE)), roots @ roots.mT + 0.1 * np.eye(SIZE)
    )
    features = random.normal(size=(6, 3, FEATURES, WIDTH)).astype(np.float32)
    unknown = random.permuted(np.arange(WIDTH) < random.integers(0, 4, (3, 3, 1)), axis=2).repeat(2, axis=0)
    expected = Mixture.of(modes).expect(features, np.zeros((3, 3, WIDTH), np.float32), unknown)
    for at in np.ndindex(unknown.shape):
        block, channel = at[:2], at[2]
        quick = expected.residual[at], expected.spread[at], expected.others[at]
        assert quick == pytest.approx(plainly(modes, features[block].ravel(), unknown[block], channel), abs=2e-3)
