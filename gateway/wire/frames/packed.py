"""The `packed` encoding, format 1, as release 0.1.0 wrote it. It is written now only to split a stored frame."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gateway.pca.projection import Pca
from gateway.records import Floats, Ints
from gateway.wire.frames.binary import Cursor, seal, signed, varint
from gateway.wire.frames.frame import Header, Labels, check_width, damaged, within, wrong_shape
from gateway.wire.frames.integers import (
    read_list,
    read_planes,
    read_table,
    unzigzag,
    write_list,
    write_planes,
    write_table,
    zigzag,
)
from gateway.wire.frames.labels import read_labels, write_labels

KIND = 1
# What became of a value.
BOUNDED, MISSING, EXACT = range(3)

# A step is written as a code: 2 to the power of code / 32.
_CODES_PER_OCTAVE = 32
_LARGEST_CODE = 256 * _CODES_PER_OCTAVE


def step_of(code: ArrayLike) -> Floats:
    step: Floats = np.exp2(np.divide(code, _CODES_PER_OCTAVE))
    return step


@dataclass(frozen=True, slots=True)
class Packed:
    """A frame's numbers. They are whole, so cutting and writing them again changes nothing."""

    score_code: int  # of the step of every score
    scores: Ints  # (k, n) in steps; (0, n) where corrections to the model's mean are smaller on their own
    states: Ints  # (channels, n)
    codes: Ints  # (channels,) of each channel's step, in residual standard deviations
    corrections: Ints  # (channels, n) in steps
    exact: Floats  # the values whose state is EXACT, channel by channel

    def __getitem__(self, rows: slice) -> Self:
        _, row = np.nonzero(self.states == EXACT)
        return replace(
            self,
            scores=self.scores[:, rows],
            states=self.states[:, rows],
            corrections=self.corrections[:, rows],
            exact=self.exact[(row >= rows.start) & (row < rows.stop)],
        )

    @property
    def nbytes(self) -> int:
        return self.scores.nbytes + self.states.nbytes + self.corrections.nbytes + self.exact.nbytes

    def values(self, pca: Pca) -> Floats:
        """(n, channels)"""
        if len(self.scores) not in (0, pca.k) or len(self.states) != len(pca.mean):
            raise wrong_shape()
        values = pca.reconstruct(self._sent_scores(pca))
        if np.count_nonzero(self.corrections):
            used = self.corrections.any(axis=1)
            values[:, used] += self.corrections[used].T * (step_of(self.codes) * pca.residual_sd)[used]
        if np.count_nonzero(self.states):
            values.T[self.states == MISSING] = np.nan
            values.T[self.states == EXACT] = self.exact
        return values

    def scores_of(self, values: Floats, pca: Pca) -> Floats:
        """(n, k): the scores that were sent, and for readings without any, the projection of `values`."""
        scores = self._sent_scores(pca)
        unscored = self.states.all(axis=0) | (not len(self.scores))
        if unscored.any():
            scores[unscored] = pca.project(values[unscored]).scores
        return scores

    def _sent_scores(self, pca: Pca) -> Floats:
        scores = np.zeros((self.states.shape[1], pca.k))
        scores[:, : len(self.scores)] = self.scores.T * step_of(self.score_code)
        return scores


def write(header: Header, labels: Labels, packed: Packed) -> bytes:
    order = labels.by_device
    pieces = [
        *write_labels(labels),
        varint(len(packed.states)) + varint(len(packed.scores)) + signed(packed.score_code),
        *write_table(packed.scores, order),
        *write_table(packed.states, order),
        *write_table(packed.corrections, order),
        *write_list(zigzag(packed.codes[packed.corrections.any(axis=1)])),
        *write_planes(packed.exact.view(np.int64), 8),
    ]
    return seal(header, KIND, pieces)


def read(body: Cursor, count: int) -> tuple[Labels, Packed]:
    labels = read_labels(body, count)
    order = labels.by_device
    channels, k, score_code = body.varint(), body.varint(), body.signed()
    check_width(count, channels)
    if k >= channels:
        raise damaged("it has as many scores as channels")
    scores, states, corrections = (read_table(body, series, order) for series in (k, channels, channels))
    # Most frames have no states and no corrections, and in a small one each numpy call counts.
    codes, exact = np.zeros(channels, np.int64), np.zeros(0)
    if np.count_nonzero(corrections):
        used = np.flatnonzero(corrections.any(axis=1))
        codes[used] = unzigzag(read_list(body, len(used)))
    if abs(score_code) > _LARGEST_CODE or not within(codes, -_LARGEST_CODE, _LARGEST_CODE):
        raise damaged("a step is out of range")
    if np.count_nonzero(states):
        if not within(states, BOUNDED, EXACT):
            raise damaged("a value has an unknown state")
        exact = read_planes(body, int(np.count_nonzero(states == EXACT)), 8).view("<f8")
        if not np.isfinite(exact).all():
            raise damaged("an exact value is not finite")
    body.finish()
    return labels, Packed(score_code, scores, states, codes, corrections, exact)
