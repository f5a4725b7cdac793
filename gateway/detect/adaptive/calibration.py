"""Learning a baseline from training readings: the modes, then how the charts behave out of sample."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Baseline, Spreads, most_modes, standardise
from gateway.detect.adaptive.blocks import Pace
from gateway.detect.adaptive.charts import CHARTS, LEVEL, Charts, weighted
from gateway.detect.adaptive.expectation import SETTLED, lagged
from gateway.detect.adaptive.limits import Limits
from gateway.detect.adaptive.mixture import FEATURES, Expected, Gaussians, Mixture
from gateway.detect.adaptive.tiles import Singles
from gateway.detect.adaptive.training import Stream
from gateway.records import Bools, Floats

_FOLDS = 4
_ROUNDS = 3  # of k-means, of EM, and of estimating what is missing
_SAMPLE = 4000  # rows that the modes are fitted on
_TILE = 256
_QUIETEST = 1e-3  # sd; the noise of a constant
_STRETCHES = (1, 2, 4, 8, 16)  # of the lags
_ONLY = np.zeros(1, np.int64)


@dataclass(frozen=True)
class _Rows:
    """Features (blocks, 3, channels), and what a fit needs beside them."""

    features: Singles
    ridge: Floats
    modes: int

    def fit(self, without: slice = slice(0)) -> Gaussians:
        rows = np.delete(np.arange(len(self.features)), without)
        rows = rows[2 * np.isnan(self.features[rows, 0]).sum(axis=1) <= self.features.shape[2]]
        sample = self.features[rows[:: len(rows) // _SAMPLE + 1]]
        filled = np.nan_to_num(sample)
        if incomplete := np.isnan(sample).any():
            for _ in range(_ROUNDS):
                filled = np.nan_to_num(
                    expect(self._gaussians(filled, np.zeros(len(sample), int)), sample).features[:, 0]
                )
        modes = self._gaussians(filled, _k_means(filled.reshape(len(filled), -1), self.modes))
        for _ in range(_ROUNDS if self.modes > 1 else 0):
            expected = expect(modes, sample)
            modes = self._gaussians(
                np.nan_to_num(expected.features[:, 0]) if incomplete else filled, expected.mode[:, 0]
            )
        return modes._replace(rows=modes.rows * len(rows) / len(sample))

    def _gaussians(self, features: Singles, labels: np.ndarray) -> Gaussians:
        weights = (labels[:, None] == np.unique(labels)).astype(float)
        modes = Gaussians.of_rows(features.reshape(len(features), -1).astype(np.float64), weights)
        return modes._replace(covariance=modes.shrunk(modes.pooled()).covariance + np.diag(self.ridge))


def expect(modes: Gaussians, features: Singles) -> Expected:
    """As a tile of one device."""
    mixture, width = Mixture.of(modes), features.shape[2]
    offsets, step = np.zeros((1, mixture.modes, width), np.float32), max(2**15 // width, 1)
    tiles = (features[at : at + step, None] for at in range(0, len(features), step))
    return _joined([mixture.expect(tile, offsets, np.isnan(tile[:, :, 0])) for tile in tiles])


def learn_baseline(stream: Stream) -> Baseline:
    mean, scale = np.nanmean(stream.values, axis=0), np.nanstd(stream.values, axis=0)
    # A constant has no spread to divide by. A hundredth of its size keeps the baseline free of units.
    scale = np.where(scale > 1e-14 * np.abs(mean), scale, np.where(mean == 0, 1.0, 0.01 * np.abs(mean)))
    values, unlike = standardise(stream.values, mean, scale), False
    if stream.device.any():
        values, unlike = _without_offsets(stream, values)
    lags, rows = _choose(stream, values)
    modes, edges = rows.fit(), np.linspace(0, len(values), _FOLDS + 1).astype(int)
    # The folds are contiguous, since neighbouring blocks are nearly copies of each other.
    folds = map(slice, edges[:-1], edges[1:])
    expected = _joined([expect(rows.fit(without=fold), rows.features[fold]) for fold in folds])
    change = _changes(values, stream.gap)
    spreads = _spreads(expected, values, change, modes, stream.grain / scale, stream.pace, stream.timed)
    peaks = _peaks(spreads, expected, values, change, stream.share)
    machine = stream.machine if spreads.wanders else None
    return Baseline(mean, scale, stream.pace, stream.habits, unlike, machine, lags, rows.ridge, modes, spreads, peaks)


def smallest_faults(baseline: Baseline, sensitivity: str = "normal") -> Floats:
    """(channels,) in their own units, the lasting bias that takes a level chart over its limit wherever it stood."""
    limits = Limits(Charts(baseline.spreads), baseline.spreads, baseline.peaks, sensitivity).values[0]
    # A slow average has not reached its peak in a short training.
    smallest: Floats = baseline.scale * (limits + np.maximum(baseline.peaks, limits / 2))[LEVEL].min(axis=0)
    return smallest


def _rows(stream: Stream, values: Singles, lags: Floats) -> _Rows:
    start, size = np.zeros((1, FEATURES, values.shape[1]), np.float32), FEATURES * values.shape[1]
    features = lagged(
        start, values[:, None], lags.astype(np.float32), stream.share[:, None], stream.gap[:, None], start[:, 0]
    )
    # Relations estimated from few rows fit their noise, so noise is added: the more, the fewer rows there are.
    # A value gets its own. An average gets all of its channel's changes, which mutes it unless the channel is smooth.
    change = _changes(values, stream.gap)
    own, whole = _change_model(change)[1] ** 2, _mean(change**2)
    ridge = tuning.RIDGE + np.concatenate([own, whole, whole]) / 2 * size / len(values)
    modes = most_modes(size, min(len(values) // (tuning.ROWS_PER_FEATURE * size), tuning.MODES))
    return _Rows(features[:, 0], ridge, modes)


def _change_model(change: Singles) -> tuple[Floats, Floats]:
    """The precision matrix of the changes, and the size of each channel's change that the others' do not imply."""
    whole, width = change[~np.isnan(change).any(axis=1)], change.shape[1]
    known = (whole if len(whole) > 2 * width else np.nan_to_num(change)).astype(np.float64)
    covariance, share = known.T @ known / len(known), width / len(known)
    own = covariance.diagonal()
    for _ in range(_ROUNDS):
        precision = np.linalg.inv(covariance + np.diag(max(share, 0.01) * own + _QUIETEST**2))
        own = 1 / precision.diagonal() / max(1 - share, 0.25)  # as it would be out of sample
    return precision, np.sqrt(own)


def _choose(stream: Stream, values: Singles) -> tuple[Floats, _Rows]:
    """The shortest lags that predict nearly as well as any, and a single mode if that leaves only white noise."""
    choices = [np.array(tuning.LAGS, float) * each for each in _STRETCHES]
    choices = choices[:1] + [lags for lags in choices[1:] if 2 * tuning.WINDOW * lags[1] < len(values)]
    lags = choices[_simplest(replace(_rows(stream, values, each), modes=1) for each in choices) if choices[1:] else 0]
    rows = _rows(stream, values, lags)
    if rows.modes > 1 and _error(single := replace(rows, modes=1))[1]:
        rows = single
    return lags, rows


def _simplest(choices: Iterable[_Rows]) -> int:
    errors = np.array([_error(rows)[0] for rows in choices])
    return int(np.argmax(errors < errors.min() + 0.05))


def _error(rows: _Rows) -> tuple[float, bool]:
    """The log of the residuals' typical size in the later half, from the earlier; and whether they are white noise."""
    later = slice(len(rows.features) // 2, None)
    residual = expect(rows.fit(without=later), rows.features[later][:_SAMPLE]).residual[:, 0]
    return float(np.log(_mean(np.abs(residual)) + tuning.RIDGE).mean()), not _wanders(residual)


def _wanders(residual: Singles) -> bool:
    return bool(
        (_mean(residual**2) > tuning.WANDERING**2 * (_mean(np.diff(residual, axis=0) ** 2) / 2 + _QUIETEST**2)).any()
    )


def _without_offsets(stream: Stream, values: Singles) -> tuple[Singles, bool]:
    """A fleet's values with each device's offsets taken off, and whether those matter."""
    own = [np.flatnonzero(stream.device == device) for device in np.unique(stream.device)]
    offsets, every = np.array([_mean(values[rows]) for rows in own]), np.ones(values.shape[1], bool)
    # A device's mean also shows how long it spent in each mode, so the offsets are measured again within the modes.
    for _ in range(_ROUNDS):
        shifted = values.copy()
        for rows, offset in zip(own, offsets, strict=True):
            shifted[rows] -= offset
        features = (fitted := _rows(stream, shifted, np.array(tuning.LAGS, float))).features
        mixture = Mixture.of(modes := fitted.fit())
        labels = expect(modes, features).mode[:, 0]
        for rows, offset in zip(own, offsets, strict=True):
            mode = int(np.bincount(labels[rows]).argmax())
            deviation = _mean(features[rows[labels[rows] == mode]] - mixture.mean[0, mode])
            offset[:] = mixture.offset_of(mode, deviation + offset, every)
    unshifted = expect(modes, _rows(stream, values, np.array(tuning.LAGS, float)).features)
    standard = unshifted.residual[:, 0] / unshifted.spread[:, 0]
    unlike = any(
        (np.abs(_mean(standard[rows])) > tuning.SIGMAS / np.sqrt(min(len(rows), SETTLED))).any() for rows in own
    )
    return shifted, unlike


def _spreads(
    expected: Expected, values: Singles, change: Singles, modes: Gaussians, grain: Floats, pace: Pace, timed: bool
) -> Spreads:
    predicted, width = _median(expected.spread[:, 0]), values.shape[1]
    residual = weighted(expected, predicted)[:, 0]
    precision, own = _change_model(change)
    rms = np.sqrt(_mean(residual**2))
    noise = np.sqrt(
        np.maximum(_mean(np.diff(residual, axis=0)[~np.isnan(change[1:]).all(axis=1)] ** 2) / 2, _QUIETEST**2)
    )
    if (whole := ~np.isnan(change[1:]).any(axis=1)).sum() > tuning.WINDOW:  # filling in a channel quietens the rest
        noise = np.maximum(noise, np.sqrt(_mean(np.diff(residual, axis=0)[whole] ** 2) / 2))
    wanders = _wanders(residual)
    return Spreads(
        blocks=len(values),
        seconds=len(values) * (pace.step if timed else tuning.LONGEST_BLOCK),
        averaged=pace.readings > 1,
        predicted=predicted.astype(np.float64),
        rms=rms,
        noise=noise,
        wanders=wanders,
        change=own,
        change_precision=precision,
        trivial=tuning.TRIVIAL * np.sqrt(modes.pooled().diagonal()[:width]) / (1 if wanders else 3),
        grain=grain,
        span=np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)], np.float64),
        surprise=float(_mean(expected.surprise)[0]),
    )


def _peaks(spreads: Spreads, expected: Expected, values: Singles, change: Singles, share: Singles) -> Floats:
    charts, peaks = Charts(spreads), np.zeros((CHARTS, values.shape[1]))
    aside, no_limit = np.zeros((1, values.shape[1]), bool), np.full(1, np.inf, np.float32)
    for start in range(0, len(values), _TILE):
        rows = slice(start, start + _TILE)
        tile = expected[rows]
        measured = charts.measure(
            _ONLY, tile, values[rows, None], change[rows, None], share[rows, None], aside, no_limit
        )
        peaks = np.fmax(peaks, np.fmax.reduce(np.abs(measured.statistics[:, 0]), axis=0))
        charts.advance(_ONLY, measured, _ONLY + len(tile.mode))
        charts.review(_ONLY)
    return peaks


def _k_means(rows: Singles, count: int) -> np.ndarray:
    """Labels, by splitting the widest cluster along its first component each time. No seed is needed."""
    labels, data = np.zeros(len(rows), int), rows.astype(np.float64)
    for new in range(1, count):
        clusters = Gaussians.of_rows(data, np.eye(new)[labels])
        variances, axes = np.linalg.eigh(clusters.covariance)
        widest = (clusters.rows * variances[:, -1]).argmax()
        labels[(labels == widest) & ((data - clusters.mean[widest]) @ axes[widest, :, -1] > 0)] = new
        for _ in range(_ROUNDS):
            members = np.eye(new + 1)[labels]
            centres = members.T @ data / np.maximum(members.sum(axis=0), 1)[:, None]
            labels = ((centres**2).sum(axis=1) - 2 * data @ centres.T).argmin(axis=1)
    return labels


def _changes(values: Singles, gap: Bools) -> Singles:
    change: Singles = values - np.roll(values, 1, axis=0)
    change[gap] = np.nan
    return change


def _mean(rows: Singles) -> Floats:
    """Of each column's known values; 0 if it has none."""
    mean: Floats = np.nansum(rows, axis=0, dtype=np.float64) / np.maximum((~np.isnan(rows)).sum(axis=0), 1)
    return mean


def _median(rows: Singles) -> Singles:
    return np.array(
        [np.median(known) if len(known := column[~np.isnan(column)]) else 1 for column in rows.T], np.float32
    )


def _joined(parts: list[Expected]) -> Expected:
    return Expected(*(np.concatenate([getattr(part, name) for part in parts]) for name in Expected.__slots__))
