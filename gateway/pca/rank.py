"""Choosing how many components to keep."""

import numpy as np

from gateway.errors import UserError
from gateway.pca.svd import decompose, triangle
from gateway.records import Floats

_FOLDS = 5


def rank_for_share(rows: Floats, share: float) -> int:
    """The fewest components that explain `share` of the variance of `rows`."""
    if not 0 < share < 1:
        raise UserError(f"The share of the variance must lie between 0 and 1, such as 0.95; got {share:g}.")
    variances = decompose(triangle(rows, rows.mean(axis=0)))[0] ** 2
    return int(np.searchsorted(np.cumsum(variances) / variances.sum(), share)) + 1


def cross_validated_rank(rows: Floats) -> int:
    """The k that best predicts each channel from the others, on rows that the fit has not seen.

    Folds are contiguous because neighbouring readings resemble each other.
    """
    if len(rows) < 2 * _FOLDS:
        raise UserError(f"Choosing the components takes {2 * _FOLDS} rows or more; there are {len(rows)}.")
    most = min(rows.shape[1] - 1, len(rows) // 2)
    errors = np.zeros(most)
    for fold in np.array_split(np.arange(len(rows)), _FOLDS):
        training = np.delete(rows, fold, axis=0)
        mean = training.mean(axis=0)
        axes = decompose(triangle(training, mean))[1]
        residual = triangle(rows[fold], mean)
        leverage = np.zeros(rows.shape[1])
        for index, axis in enumerate(axes[:most]):
            residual = residual - np.outer(residual @ axis, axis)
            leverage += axis**2
            # Leaving a channel out of the projection divides its residual by 1 − leverage.
            errors[index] += ((residual / np.maximum(1 - leverage, 1e-6)) ** 2).sum()
    # Among near-equals, the smaller model.
    return int(np.argmax(errors <= 1.01 * errors.min())) + 1
