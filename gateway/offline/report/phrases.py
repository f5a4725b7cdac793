"""Numbers and times, as the report writes them."""

from dataclasses import dataclass
from datetime import timedelta, tzinfo

import numpy as np

from gateway.records import EPOCH, SECOND


@dataclass(frozen=True)
class Calendar:
    zone: tzinfo
    timed: bool  # False if the times only number the rows

    def when(self, time: int) -> str:
        return self.flag(time).replace("T", " ")[:19] if self.timed else f"row {time // SECOND + 1:,}"

    def flag(self, time: int) -> str:
        """As a command takes it, in whole seconds."""
        return (EPOCH + timedelta(seconds=time // SECOND)).astimezone(self.zone).isoformat().replace("+00:00", "Z")


def figure(value: float, digits: int = 3) -> str:
    """Significant digits, with an exponent only where it is needed."""
    if not np.isfinite(value):
        return "\N{EN DASH}"
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value:.{digits}g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: float) -> str:
    """Of bytes."""
    power = min(int(np.log10(max(count, 1))) // 3, 4)
    return f"{figure(count / 1000**power)} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"
