"""Learning the starting baseline: the relations from all the rows, the limits from rows left out in turn."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.checks import (
    CHANGE_FREEDOM,
    LEVEL_RATE,
    NOISE_RATE,
    Q_RATE,
    SURPRISE_RATE,
    Checks,
    Measured,
)
from gateway.detect.adaptive.columns import Columns
from gateway.detect.adaptive.covariance import Covariance
from gateway.detect.adaptive.state import BLOCK, ONLY
from gateway.detect.adaptive.training import Stream
from gateway.pca.projection import Pca
from gateway.records import Bools, Floats

_UNLIKE = 4.5  # standard deviations
_WANDERING = 2.0  # times the level's spread under white noise
_SEASONAL_NOISE = 2.75  # where levels wander, so does the variance
# The lowest limits, in standard deviations. Together they give white noise about one false alarm in a
# few million readings of 16 channels.
_STEP_FLOOR, _SPIKE_FLOOR, _LEVEL_FLOOR, _NOISE_FLOOR, _SURPRISE_FLOOR, _Q_FLOOR = 5.0, 6.5, 5.4, 5.2, 6.4, 7.5


def learn_baseline(stream: Stream, pca: Pca) -> Baseline:
    values, width = stream.values, len(pca.mean)
    columns, ones = Columns(width), np.ones(width)
    # Channel by channel, since these functions copy what they are given.
    middle, spread = np.array([(np.nanmean(column), np.nanstd(column)) for column in values.T]).T
    mean = np.where(pca.sd > 0, middle, pca.mean)
    scale = np.where((pca.sd > 0) & (spread > 0), spread, pca.scale)
    resolution = stream.resolution / scale
    covariance = Covariance(values, mean, scale, resolution, pca)
    centre, whitening = covariance.whole()
    rows = int(np.count_nonzero(~np.isnan(values).all(axis=1)))
    baseline = Baseline(
        rows=rows,
        steady=False,
        fleet=stream.fleet,
        unlike=False,
        mean=mean + scale * centre,
        scale=scale,
        resolution=resolution,
        whitening=whitening,
        noise=ones,
        jumpiness=ones,
        typical=np.ones(2),
        floor=columns.row(),
        usual=columns.row(),
    )
    # A fleet's components also span the differences between devices, which the folds know nothing of.
    folds = [
        (fold, middle, factor, pca if stream.fleet else plane) for fold, middle, factor, plane in covariance.folds()
    ]

    def out_of_sample() -> Iterator[tuple[Measured, Bools]]:
        for fold, centre, whitening, plane in folds:
            yield from _measure(replace(baseline, mean=mean + scale * centre, whitening=whitening), plane, values[fold])

    # The checks are relative to these spreads, which a first pass must find.
    *squares, whole = np.split(_column_means(_spreads(*each) for each in out_of_sample()), width * np.arange(1, 4))
    change, sudden, level = np.sqrt(squares)
    jumpiness = np.fmax(sudden, covariance.least_noise)
    # A channel that is never in two readings running has no changes to go by.
    noise = np.maximum(np.where(np.isnan(change), jumpiness, change / 2**0.5), covariance.least_noise)
    typical = np.maximum(whole, [1.0, pca.q_limit / 100])
    white = noise * np.sqrt(LEVEL_RATE / (2 - LEVEL_RATE))
    baseline = replace(baseline, noise=noise, jumpiness=jumpiness, typical=typical)

    peaks = [each.statistics[~absent.all(axis=2)].max(axis=0, initial=0) for each, absent in out_of_sample()]
    usual = np.max(peaks, axis=0)
    usual[columns.runs] = stream.longest_runs
    changing = 1 - np.mean(values[1:] == values[:-1], axis=0)
    floor = columns.row(
        # A channel that holds its value between updates does all of its changing in a few steps.
        step=_STEP_FLOOR * noise / np.sqrt(np.maximum(changing, 0.05)),
        spike=_SPIKE_FLOOR * jumpiness,
        level=_LEVEL_FLOOR * white,
        noise=_squares_limit(_NOISE_FLOOR, CHANGE_FREEDOM, NOISE_RATE, rows),
        surprise=_squares_limit(_SURPRISE_FLOOR, int(np.count_nonzero(pca.sd)), SURPRISE_RATE, rows),
        q=_squares_limit(_Q_FLOOR, covariance.freedom_of_q(), Q_RATE, rows),
    )
    steady = bool((level < _WANDERING * white).all())
    if not steady:
        floor[columns.noise] = np.maximum(floor[columns.noise], _SEASONAL_NOISE)
    unlike = stream.fleet and _differ(stream, baseline, pca)
    return replace(baseline, steady=steady, unlike=unlike, floor=floor, usual=usual)


def _differ(stream: Stream, baseline: Baseline, pca: Pca) -> bool:
    """Whether the devices' mean residuals lie further apart, on some channel, than noise would put them."""
    offsets = stream.offsets / baseline.scale
    residuals = Checks(baseline, pca).relations.offsets(offsets, np.zeros(offsets.shape, bool)) / baseline.noise
    return bool((np.mean(residuals**2, axis=0) > _squares_limit(_UNLIKE, len(offsets), 1, baseline.rows)).any())


def _spreads(measured: Measured, absent: Bools) -> Floats:
    """For each reading: the squares of the change, the sudden residual and the level, then the surprise and Q."""
    sudden, level = np.where(absent, np.nan, measured.sudden), measured.averages[..., : absent.shape[2]]
    rows = np.concatenate([measured.change**2, sudden**2, level**2, measured.averages[..., -2:]], axis=2)
    return rows[~absent.all(axis=2)]


def _column_means(blocks: Iterator[Floats]) -> Floats:
    """Of the values that are present; NaN where none is."""
    sums, counts = np.sum([(np.nansum(rows, axis=0), (~np.isnan(rows)).sum(axis=0)) for rows in blocks], axis=0)
    means: Floats = sums / np.where(counts, counts, np.nan)
    return means


def _squares_limit(deviations: float, freedom: float, rate: float, rows: int) -> float:
    """A limit for a moving average of chi-squared over its estimated mean (Wilson and Hilferty 1931)."""
    variance = 2 / (9 * freedom) * (rate / (2 - rate) + 1 / rows)
    return float((1 - variance + deviations * np.sqrt(variance)) ** 3)


def _measure(baseline: Baseline, pca: Pca, values: Floats) -> Iterator[tuple[Measured, Bools]]:
    """Runs the checks over a stream, with no limits and no learning. Yields each block with its missing values."""
    checks = Checks(baseline, pca)
    state = checks.new_device()
    for start in range(0, len(values), BLOCK):
        tile = values[start : start + BLOCK, None]
        measured = checks.measure(state, ONLY, tile)
        checks.advance(state, ONLY, tile, measured, np.array([len(tile)]))
        checks.next_block(state, ONLY)
        yield measured, np.isnan(tile)
