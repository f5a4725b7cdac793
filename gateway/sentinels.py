"""Numbers that loggers write for no value, such as -9999: known by their form, and by lying far from all the rest."""

import re
from collections import Counter, defaultdict

import numpy as np

from gateway.names import listed
from gateway.records import Floats

# Without a sign or a point: one digit repeated, or the end of an integer's range. -127 is a 1-Wire probe's.
_FORM = re.compile(r"9{2,}|[67]999|([78])\1{3,}|127|3276[678]|6553[45]|214748364[78]|4294967295")
_ABOVE_ANY_SPEED = 30_000
_MOST_KINDS = 4  # at each end of a channel's range
_FEWEST_REPEATS, _FEWEST_OTHERS = 3, 10


class Sentinels:
    """Takes each channel's values in chunks, and remembers the range of the real ones."""

    def __init__(self) -> None:
        self._ranges: dict[str, tuple[float, float]] = {}
        self._found: dict[float, Counter[str]] = defaultdict(Counter)

    @property
    def notes(self) -> list[str]:
        return [
            f"Took {number:.10g} as no value: {listed(f'{count:,} in {name}' for name, count in counts.items())}. "
            f"If live readings have it too, give `run` --missing {number:.10g}."
            for number, counts in self._found.items()
        ]

    def blank(self, channel: str, values: Floats) -> None:
        """Writes NaN in place of the sentinels."""
        low, high = self._ranges.get(channel, (np.inf, -np.inf))
        rest, suspects = values, []
        for extreme in (np.fmin, np.fmax):
            for _ in range(_MOST_KINDS):
                number = float(extreme.reduce(rest, initial=np.nan))
                if low <= number <= high or not _is_suspect(number, rest):
                    break
                rest = rest[rest != number]
                suspects.append(number)
        low, high = float(np.fmin.reduce(rest, initial=low)), float(np.fmax.reduce(rest, initial=high))
        for number in sorted(suspects, key=abs):
            # A switch may well go from 0 to 999 and back.
            far = number < 2 * min(low, 0) or (number > 2 * max(high, 0) and (low < high or number >= 9999))
            if far or channel in self._found.get(number, ()):
                marked = values == number
                self._found[number][channel] += int(marked.sum())
                values[marked] = np.nan
            else:
                low, high = min(low, number), max(high, number)
        self._ranges[channel] = low, high


def sentinels_in(values: Floats) -> list[float]:
    """The sentinels among all of one channel's values."""
    blanked = values.astype(np.float64)
    Sentinels().blank("", blanked)
    return [float(number) for number in np.unique(values[np.isnan(blanked) & ~np.isnan(values)])]


def stray_number(values: Floats) -> float | None:
    """A number that recurs far outside the rest, and so may be a sentinel of no known form. 0 is a stopped machine."""
    for extreme in (np.fmin, np.fmax):
        number = float(extreme.reduce(values, initial=np.nan))
        if number and np.count_nonzero(marked := values == number) >= _FEWEST_REPEATS:
            rest = np.unique(values[~marked & ~np.isnan(values)])
            if len(rest) >= _FEWEST_OTHERS and np.abs(rest - number).min() > np.ptp(rest):
                return number
    return None


def _is_suspect(number: float, values: Floats) -> bool:
    if -99 < number < 300 or not np.isfinite(number):
        return False
    digits = f"{abs(number):.10g}" if number.is_integer() else f"{abs(number):.7g}"  # it may have been a float32
    if _FORM.fullmatch(digits.replace(".", "")):
        return True
    # Any other number must recur, and be of another order of magnitude. A fixed speed, such as 1,500, is that too.
    if 0 < number < _ABOVE_ANY_SPEED or np.count_nonzero(marked := values == number) < _FEWEST_REPEATS:
        return False
    rest = np.unique(np.abs(values[~marked & ~np.isnan(values)]))
    return len(rest) >= _FEWEST_OTHERS and abs(number) > (10 if number < 0 else 100) * rest[-1]
