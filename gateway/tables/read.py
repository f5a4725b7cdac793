"""A table of readings, read in chunks."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from gateway.errors import UserError
from gateway.records import SECOND, Readings, usable

ONLY_DEVICE = "device"  # its name in a table with no device column
_CHUNK = 50_000


class Table:
    """`channels` names the columns to read; without it, every numeric one but time and device."""

    def __init__(self, path: Path, channels: Sequence[str] | None = None) -> None:
        self.path = path
        self.notes: list[str] = []  # what was left out, and why
        with path.open("rb") as file:
            head = pl.read_csv(b"".join(file.readlines(1 << 20)), infer_schema=False, raise_if_empty=False)
        self._time = next((name for name in ("time", "ts", "timestamp", "date") if name in head.columns), None)
        self._device = "device" if "device" in head.columns else None
        others = [name for name in head.columns if name not in (self._time, self._device)]
        numeric = [name for name in others if head.select(_number(name)).to_series().count()]
        self.channels = list(channels or numeric)
        if missing := [name for name in self.channels if name not in others]:
            raise UserError(f"{path} lacks {', '.join(missing)}. It has: {', '.join(others)}. Check the names.")
        self.timed = self._time is not None

    def chunks(self) -> Iterator[Readings]:
        names: dict[str, int] = {}
        done = 0
        for rows in pl.scan_csv(self.path, infer_schema=False, glob=False).collect_batches(chunk_size=_CHUNK):
            devices = rows[self._device] if self._device else pl.repeat(ONLY_DEVICE, len(rows), eager=True)
            for name in devices.unique(maintain_order=True):
                names.setdefault(name, len(names))
            if self._time:
                time = rows[self._time].str.to_datetime(time_unit="us", time_zone="UTC").dt.epoch("us").to_numpy()
            else:
                time = np.arange(done, done + len(rows)) * SECOND
            done += len(rows)
            values = rows.select(map(_number, self.channels)).to_numpy(order="c")
            yield Readings(list(names), devices.replace_strict(names).to_numpy(), time, usable(values))

    def whole(self) -> Readings:
        parts = list(self.chunks())
        if not parts:
            raise UserError(f"{self.path} has no rows of readings. Export it again.")
        return Readings.concatenate(parts)


def _number(name: str) -> pl.Expr:
    return pl.col(name).str.strip_chars().cast(pl.Float64, strict=False)
