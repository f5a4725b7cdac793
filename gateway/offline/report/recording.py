"""A table's readings in a scratch file, so that they can be gone through many times without being held in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from gateway.records import Bools, Floats, Ints, Readings

_CHUNK_CELLS = 1 << 19
_MAPPED = 32 << 20  # bytes


@dataclass(frozen=True)
class Recording:
    file: IO[bytes]
    layout: np.dtype[Any]  # of a reading in the file
    names: Sequence[str]
    rows: NDArray[np.uint32]  # of the file: which of them belong to it, and in what order

    @classmethod
    def write(cls, file: IO[bytes], parts: Iterable[Readings], width: int, fields: Sequence[str] = ()) -> Self:
        columns = [("device", "i4"), ("time", "i8"), ("values", "f8", (width,)), ("held", "?", (width,))]
        layout, count = np.dtype([*columns, *((f"fields.{name}", "f8") for name in fields)]), 0
        step = _CHUNK_CELLS // width
        names: Sequence[str] = ()
        for part in parts:
            names, count = part.names, count + len(part)
            for start in range(0, len(part), step):
                some = part.take(slice(start, start + step))
                records = np.zeros(len(some), layout)
                some = replace(some, fields={name: some.field_values(name) for name in fields})
                for name, array in some.arrays().items():
                    records[name] = array
                file.write(records.data)
        file.flush()
        return cls(file, layout, names, np.arange(count, dtype=np.uint32))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: slice | Bools | Ints) -> Self:
        return replace(self, rows=self.rows[rows])

    def read(self) -> Readings:
        """All of it, so `take` some first."""
        # What has been read stays in memory for as long as its map, so the file is mapped one part at a time.
        records, size = np.empty(len(self), self.layout), _MAPPED // self.layout.itemsize
        parts, rows = np.divmod(self.rows.astype(np.int64), size)
        for part in np.flatnonzero(np.bincount(parts)).tolist():
            own = np.flatnonzero(parts == part)
            offset, count = part * size * self.layout.itemsize, int(rows[own].max()) + 1
            mapped = np.memmap(self.file, self.layout, "r", offset, count)
            records.put(own, mapped.view(np.ndarray).take(rows[own]))
        arrays = {name: np.ascontiguousarray(records[name]) for name in self.layout.names or ()}
        if not arrays["held"].any():
            del arrays["held"]
        return Readings.of_arrays(arrays, self.names)

    def chunks(self) -> Iterator[Readings]:
        step = _CHUNK_CELLS // self.layout["values"].shape[0]
        for start in range(0, len(self), step):
            yield self.take(slice(start, start + step)).read()

    def times(self) -> Ints:
        times, done = np.empty(len(self), np.int64), 0
        for chunk in self.chunks():
            times[done : done + len(chunk)] = chunk.time
            done += len(chunk)
        return times

    @cached_property
    def ranges(self) -> Floats:
        """(channels,) from the lowest value to the highest; NaN without any."""
        ends = np.array([(np.fmin.reduce(each.values), np.fmax.reduce(each.values)) for each in self.chunks()])
        ranges: Floats = np.fmax.reduce(ends[:, 1]) - np.fmin.reduce(ends[:, 0])
        return ranges

    def time_at(self, row: int) -> int:
        return int(self.take(np.array([row])).read().time[0])

    def in_time_order(self) -> Self:
        """This very record, if it is so already."""
        times = self.times()
        return self.take(np.argsort(times, kind="stable")) if (times[1:] < times[:-1]).any() else self
