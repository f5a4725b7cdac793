"""What may be wrong with a table's readings, where only its user can tell."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gateway.names import listed
from gateway.records import Floats, Readings, group_by_device
from gateway.sentinels import stray_number
from gateway.settings import Settings


def find_doubts(readings: Readings, channels: Sequence[str], settings: Settings) -> list[str]:
    strays = defaultdict(list)
    for name, values in zip(channels, readings.values.T, strict=True):
        if (number := stray_number(values)) is not None:
            strays[f"{number:.10g}"].append(name)
    doubts = [
        f"{number} recurs in {listed(names)}, far from all else. If it stands for no value, set --missing {number}."
        for number, names in strays.items()
    ]
    flags = [name for name, values in zip(channels, readings.values.T, strict=True) if _is_flag(values)]
    if flags and settings.quality_column is None and not settings.channels:
        doubts.append(
            f"Took {listed(flags)} as measured, though one code fills nearly every row. "
            "If the other codes mark bad values, set --quality-column."
        )
    groups = group_by_device(readings.device)
    shared = np.count_nonzero(groups.steps(readings.time[groups.order]) == 0)
    if 5 * shared > len(readings) and settings.device_column is None:
        doubts.append(f"{shared:,} rows repeat a time. If they are of other machines, set --device-column.")
    return doubts


def _is_flag(values: Floats) -> bool:
    """Whether a channel nearly always has one code. Only the user knows if the others mark bad values, or a state."""
    values = values[~np.isnan(values)]
    others = values[values != np.median(values)] if len(values) else values
    return bool(0 < len(others) <= 0.2 * len(values) and len(np.unique(others)) <= 3 and not (others % 1).any())
