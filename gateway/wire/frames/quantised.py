"""The `packed` encoding, format 2: scores and channels as whole numbers of steps, and a few values given exactly."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gateway.pca.projection import Pca
from gateway.records import MAX_CHANNELS, Bools, Floats, Ints
from gateway.wire.frames.binary import Cursor, seal, varint
from gateway.wire.frames.bounds import RESIDUAL_SDS
from gateway.wire.frames.decimals import MOST_EXPONENT, MOST_MANTISSA, Steps
from gateway.wire.frames.exact import NOT_EXACT, read_exact, write_exact
from gateway.wire.frames.frame import Header, Labels, check_width, damaged, within, wrong_shape
from gateway.wire.frames.integers import inverse, read_planes, unzigzag, write_planes, zigzag
from gateway.wire.frames.labels import read_labels, write_labels
from gateway.wire.frames.packed import KIND
from gateway.wire.frames.prediction import read_series, write_series
from gateway.wire.frames.rice import CodeReader, CodeWriter

# Where a channel's values come from: the scores, the scores and a series of corrections, or a series of its own.
SCORED, CORRECTED, DIRECT = range(3)

# A value has a place in up to two series and may begin a run of four fields. Each of those takes 1.5 codes at most.
_CODES_A_VALUE = 16
_LONG = 200  # readings in which a pattern can recur often enough to repay deflating


@dataclass(frozen=True, slots=True)
class Quantised:
    """A frame's numbers, in order of arrival. They are whole, so cutting and writing them again changes nothing."""

    k: int  # 0 if the frame has no scores
    roles: Ints  # (channels,)
    steps: Steps  # of each series
    series: Ints  # (series, n) those of the scores, then those of the channels that are not SCORED
    exact: Floats | None  # (channels, n)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, series=self.series[:, rows], exact=None if self.exact is None else self.exact[:, rows])

    @property
    def nbytes(self) -> int:
        return self.series.nbytes + (0 if self.exact is None else self.exact.nbytes)

    def values(self, pca: Pca) -> Floats:
        """(n, channels)"""
        if self.k not in (0, pca.k) or len(self.roles) != len(pca.mean):
            raise wrong_shape()
        sent = self.steps.times(self.series)
        values = pca.reconstruct(sent[: self.k].T).T if self.k else sent
        if 0 < self.k < len(sent):
            values[self.roles == DIRECT] = 0
            values[self.roles != SCORED] += sent[self.k :]
        if self.exact is not None:
            np.copyto(values, self.exact, where=self.exact != NOT_EXACT)
        return values.T

    def rounding(self, pca: Pca) -> Floats:
        """(channels,) half of each one's step, or for a channel that has none, what the scores usually stay within."""
        rounding = RESIDUAL_SDS * pca.residual_sd
        rounding[self.roles != SCORED] = self.steps[self.k :].sizes / 2
        return rounding

    def scores_of(self, values: Floats, pca: Pca) -> Floats:
        """(n, k): the scores that were sent, and for readings without any, the projection of `values`."""
        if not self.k:
            return pca.project(values).scores
        scores = self.steps[: self.k].times(self.series[: self.k]).T
        if self.exact is not None and (unscored := (self.exact != NOT_EXACT).all(axis=0)).any():
            scores[unscored] = pca.project(values[unscored]).scores
        return scores


def write(header: Header, labels: Labels, numbers: Quantised) -> bytes:
    order, codes, k = labels.by_device, CodeWriter(), numbers.k
    if k:
        codes.add(numbers.roles, 0)
    steps = numbers.steps[max(k - 1, 0) :]  # the scores share one
    codes.add_list(steps.mantissa - 1)
    codes.add_list(zigzag(steps.exponent))
    series, exact = numbers.series.take(order, axis=1), None
    if numbers.exact is not None:
        exact = numbers.exact.take(order, axis=1)
        if len(series) > k:
            _carry_over(series[k:], (exact != NOT_EXACT)[numbers.roles != SCORED])
    write_series(codes, series, _firsts(labels), has_channels=len(series) > k)
    doubles = write_exact(codes, exact)
    sizes = varint(len(numbers.roles)) + varint(k) + varint(len(doubles))
    body = [*write_labels(labels), sizes, *write_planes(doubles.view(np.int64), 8)]
    return seal(header, KIND, body, codes.written(), may_repeat=not k and header.count >= _LONG)


def read(body: Cursor, coded: Cursor, count: int) -> tuple[Labels, Quantised]:
    labels = read_labels(body, count)
    channels, k, size = body.varint(), body.varint(), body.varint()
    check_width(count, channels)
    if not k <= channels <= MAX_CHANNELS or size > count * channels:
        raise wrong_shape()
    doubles = read_planes(body, size, 8).view("<f8")
    body.finish()

    codes = CodeReader(coded, _CODES_A_VALUE * (count + 4) * channels)  # with room for steps and terms
    roles = codes.take(channels, 0) if k else np.full(channels, DIRECT)
    if not within(roles, SCORED, DIRECT):
        raise damaged("a channel has an unknown role")
    own = int(np.count_nonzero(roles))
    steps = Steps(codes.take_list(own + bool(k)) + 1, unzigzag(codes.take_list(own + bool(k))))
    if not within(steps.mantissa, 1, MOST_MANTISSA) or not within(steps.exponent, -MOST_EXPONENT, MOST_EXPONENT):
        raise damaged("a step is out of range")
    if k:
        steps = steps[np.maximum(np.arange(1 - k, own + 1), 0)]
    series = read_series(codes, k + own, _firsts(labels), count)
    exact = read_exact(codes, doubles, channels, count)
    codes.finish()
    if len(labels.names) > 1:
        arrival = inverse(labels.by_device)
        series, exact = series.take(arrival, axis=1), None if exact is None else exact.take(arrival, axis=1)
    return labels, Quantised(k, roles, steps, series, exact)


def _firsts(labels: Labels) -> Ints:
    """The place of each device's first reading, in device order."""
    counts = np.bincount(labels.device)
    counts = counts[counts > 0]
    return np.add.accumulate(counts) - counts


def _carry_over(series: Ints, unused: Bools) -> None:
    """Where an exact value stands in for a series' number, repeats the number before, which costs least."""
    rows = np.flatnonzero(unused.any(axis=1))
    latest = np.maximum.accumulate(np.where(unused[rows], 0, np.arange(series.shape[1])), axis=1)
    series[rows] = np.take_along_axis(series[rows], latest, axis=1)
