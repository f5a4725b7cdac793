"""Steps that are decimal numbers, so that whole numbers of them give the values that people and sensors write."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gateway.records import Bools, Floats, Ints

MOST_EXPONENT = 22  # a double holds the powers of ten up to this exactly
MOST_MANTISSA = 999
MOST_DECIMALS = 9
NOT_DECIMAL = -1

_TENS = np.array([float(10**power) for power in range(MOST_EXPONENT + 1)])
_MOST_DIGITS = 1e12
_SAMPLED = 16  # values of a row from which its decimals are guessed


@dataclass(frozen=True, slots=True)
class Steps:
    """Each is mantissa × 10^exponent."""

    mantissa: Ints
    exponent: Ints

    @classmethod
    def up_to(cls, sizes: Floats) -> Self:
        """The largest steps of three digits that are no larger than `sizes`, as far as steps reach."""
        exponent = np.floor(np.log10(np.maximum(sizes, 1e-30))) - 2
        exponent = exponent.clip(-MOST_EXPONENT, MOST_EXPONENT).astype(np.int64)
        return cls(np.floor(sizes / 10.0**exponent).clip(1, MOST_MANTISSA).astype(np.int64), exponent)

    def rounded(self) -> Self:
        """Down to 1, 2 or 5 times a power of ten."""
        zeros = np.minimum(np.log10(self.mantissa + 0.5).astype(np.int64), MOST_EXPONENT - self.exponent)
        lead = self.mantissa // 10**zeros
        return type(self)(np.select([lead >= 5, lead >= 2], [5, 2], 1), self.exponent + zeros)

    def __getitem__(self, which: slice | Ints) -> Self:
        return type(self)(self.mantissa[which], self.exponent[which])

    @property
    def sizes(self) -> Floats:
        return self.times(np.ones((len(self.mantissa), 1)))[:, 0]

    def times(self, counts: Ints | Floats) -> Floats:
        """Counts (steps, n) as values. Dividing last gives the double nearest to the decimal, on any machine."""
        values: Floats = counts * (self.mantissa * _TENS[np.maximum(self.exponent, 0)])[:, None]
        values /= _TENS[np.maximum(-self.exponent, 0), None]
        return values


def decimals_of(values: Floats) -> Ints:
    """For each value, the fewest decimals that give it exactly, or NOT_DECIMAL."""
    tens = _TENS[: MOST_DECIMALS + 1].reshape(-1, *[1] * values.ndim)
    fits = _fit(values, tens)
    return np.where(fits.any(axis=0), fits.argmax(axis=0), NOT_DECIMAL)


def decimals_of_rows(values: Floats) -> Ints:
    """For each row, the fewest decimals that give all of its values exactly, or NOT_DECIMAL."""
    decimals = _most(decimals_of(values[:, :: max(values.shape[1] // _SAMPLED, 1)]))
    (guessed,) = (decimals != NOT_DECIMAL).nonzero()
    wrong = guessed[~_fit(values[guessed], _TENS[decimals[guessed], None]).all(axis=1)]
    if len(wrong):
        decimals[wrong] = _most(decimals_of(values[wrong]))
    return decimals


def _most(decimals: Ints) -> Ints:
    return np.where(decimals.min(axis=1) == NOT_DECIMAL, NOT_DECIMAL, decimals.max(axis=1))


def _fit(values: Floats, tens: Floats) -> Bools:
    most = _MOST_DIGITS / tens
    fits: Bools = np.rint(np.minimum(np.maximum(values, -most), most) * tens) / tens == values
    return fits
