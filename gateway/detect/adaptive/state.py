"""All that is remembered about each device, in arrays indexed by device."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.detect.adaptive.columns import Columns
from gateway.records import Arrays, Bools, Floats, Ints, grown

RECENT = 32  # readings kept for diagnosis; a power of two
STEP = 4  # readings on either side of a step
BLOCK = 256  # readings between updates of the baseline
ONLY: Ints = np.zeros(1, np.int64)  # the devices of a state that holds one

# The stages of a device. It learns first if it does not match the model.
WATCHING, SETTLING, MEASURING = range(3)


def index_of(devices: Ints) -> Ints | int:
    """Picks the devices from a state's arrays. A plain number does so ten times as fast, and a busy device needs that.

    It gives views, and drops the axis of devices: read before writing, and count axes from the end.
    """
    return devices.item() if len(devices) == 1 else devices


class State:
    """A new state holds one blank device. Distances are in units of the baseline's `scale`."""

    def __init__(self, columns: Columns) -> None:
        width, checks = columns.width, columns.count

        def blank(*shape: int, fill: float = 0, kind: type = np.float64) -> NDArray[Any]:
            return np.full((1, *shape), fill, kind)

        # The clock is the device's own count of readings.
        self.count: Ints = blank(kind=np.int64)
        self.start: Ints = blank(kind=np.int64)  # when this block began
        self.due: Ints = blank(fill=BLOCK, kind=np.int64)  # when the block ends, or a trip is next examined
        self.tripped: Ints = blank(kind=np.int64)  # when a check tripped, until it is explained; otherwise 0
        self.stage: Ints = blank(kind=np.int64)
        self.time: Ints = blank(kind=np.int64)  # of the last reading
        self.interval: Ints = blank(kind=np.int64)  # before the last reading

        # What the checks carry from one reading to the next. The rings are indexed by count.
        self.recent: Floats = blank(RECENT, width, fill=np.nan)  # in the channels' own units
        self.changes: NDArray[np.float32] = blank(RECENT, width, fill=np.nan, kind=np.float32)
        self.last: Floats = blank(width, fill=np.nan)  # each channel's last value that was present
        self.runs: Ints = blank(2 * width, kind=np.int64)
        self.smooth: Floats = blank(2 * width + 2)  # moving averages, scaled as in checks.py

        # The baseline, and what this block's calm readings will add to it.
        self.centre: Floats = blank(width)
        self.home: Floats = blank(width)  # the centre that drift is measured from
        self.homeless: Bools = blank(kind=np.bool_)  # the centre being learned will also be its home
        self.leeway: Floats = blank(width)  # how far a residual may drift before an advisory
        self.noise: Floats = blank(width)
        self.seen: Ints = blank(kind=np.int64)  # readings behind `centre` and `noise`
        self.learned: Ints = blank(kind=np.int64)  # readings behind `usual`
        self.usual: Floats = blank(checks)
        self.limit: Floats = blank(checks, fill=np.inf)
        self.calm: Ints = blank(kind=np.int64)
        self.deferred: Bools = blank(kind=np.bool_)  # the last block was not learned from
        self.sums: Floats = blank(2 * width)  # of distances from the centre, then of roughness
        self.peak: Floats = blank(checks)
        self.lesson: Floats = blank(checks)  # the peaks of a trip and its alarm

        # Alarms, each in the column of the check that stands for it.
        self.armed: Bools = blank(checks, fill=True, kind=np.bool_)
        self.aside: Bools = blank(width, kind=np.bool_)  # faulty, so left out of the other channels' checks
        self.leader: NDArray[np.int16] = blank(checks, fill=-1, kind=np.int16)  # the column whose alarm covers it
        self.raised: Ints = blank(checks, kind=np.int64)  # when; 0 unless the column leads an active alarm
        self.alarmed: Bools = blank(kind=np.bool_)
        self.swamped: Bools = blank(kind=np.bool_)  # the process is so far off that no one channel can be judged
        self.evidence: Ints = blank(checks, kind=np.int64)  # of recovery; see recovery.py
        self.patience: Floats = blank(checks, fill=1)
        self.episodes: NDArray[np.int16] = blank(checks, kind=np.int16)  # alarms that passed by themselves
        self.origin: Floats = blank(width)  # a faulty channel's residual before its fault
        self.size: Floats = blank(width)  # of its bias, the variance of its noise, or its stuck run
        self.drifted: NDArray[np.int16] = blank(width, fill=-1, kind=np.int16)  # the channel that leads its advisory

    def arrays(self) -> Arrays:
        return vars(self)

    def grow(self, devices: int, new: "State") -> None:
        """Makes room for `devices`; those added start as the first device of `new`."""
        if devices > len(self.count):
            for key, first in new.arrays().items():  # one at a time, for the peak memory
                setattr(self, key, grown(getattr(self, key), devices, first[0]))

    def reset(self, device: int, new: "State") -> None:
        self.grow(device + 1, new)
        for key, array in self.arrays().items():
            array[device] = new.arrays()[key][0]

    def copy(self, devices: Ints) -> "State":
        copy = object.__new__(State)
        copy.arrays().update({key: array[devices] for key, array in self.arrays().items()})
        return copy

    def history(self, devices: Ints | int) -> Floats:
        """(RECENT, channels) a device's last readings, oldest first; for several, (RECENT, devices, channels)."""
        rows: Floats = self.recent[devices, np.add.outer(np.arange(RECENT), self.count[devices]) % RECENT]
        return rows

    def forget(self, devices: Ints | int) -> None:
        """Cuts the link with earlier readings."""
        self.recent[devices] = self.changes[devices] = np.nan

    def begin_block(self, devices: Ints | int) -> None:
        """Drops what the block has gathered. `smooth` must hold plain averages."""
        self.start[devices] = count = self.count[devices]
        self.due[devices] = count + BLOCK
        self.calm[devices] = self.sums[devices] = self.peak[devices] = 0


def put_rows(array: NDArray[Any], places: Ints, rows: NDArray[Any]) -> None:
    """`array[places] = rows`, with all axes but the last as one. Both must be contiguous and of one type.

    numpy copies whole items several times as fast as it indexes rows.
    """
    row = _row_type(array.shape[-1] * array.itemsize)
    array.view(row).put(places, rows.view(row))


@cache
def _row_type(size: int) -> np.dtype[np.void]:
    return np.dtype((np.void, size))
