"""Nested objects and lists as plain columns, with a row for each device or tag where a document holds several."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from polars.datatypes import DataTypeClass

from gateway.clock import wall_time
from gateway.errors import UserError
from gateway.layout.mapping import Layout
from gateway.names import listed, locate, loose, split_list
from gateway.records import MAX_CHANNELS, numbered_channels
from gateway.tables.devices import DEVICE_NAMES
from gateway.wire.payloads.paths import DEVICE_STEP

_STUDIED, _STUDIED_VALUES = 200, 50_000  # documents or items of a list, and values in all
_KEY = "device"  # the column made of keys that name devices
_ROW = "\0row"  # the number of the document that a row came from


@dataclass(frozen=True)
class Nesting:
    steps: Sequence[str] = ()  # the path to the rows, as in a mapping
    name_by: Sequence[str] = ()  # the keys by which inner objects name themselves

    def flatten(self, documents: pl.DataFrame) -> pl.DataFrame:
        if not self.steps:
            return pl.DataFrame(self._columns(documents))
        around = documents.select(pl.int_range(pl.len()).alias(_ROW))
        return self._rows(around, documents.to_struct(), self.steps).sort(_ROW, maintain_order=True).drop(_ROW)

    def _rows(self, around: pl.DataFrame, nodes: pl.Series, steps: Sequence[str]) -> pl.DataFrame:
        """`around` has what the objects around each node hold, such as the time."""
        around, nodes = around.filter(nodes.is_not_null()), nodes.drop_nulls()
        if isinstance(nodes.dtype, pl.List) and nodes.dtype.inner.is_nested():
            items = around.with_columns(nodes.alias("\0")).explode("\0")
            return self._rows(items.drop("\0"), items["\0"], steps)
        fields = nodes.struct.unnest() if isinstance(nodes.dtype, pl.Struct) else nodes.to_frame("values")
        if not steps:
            return _beside(around, self._columns(fields))
        if steps[0] == DEVICE_STEP:
            inner = {each.name: 1 for each in fields if _may_be_device(each.dtype)}
        else:  # a key may itself hold dots, and so take several steps
            paths = {".".join(steps[:count]): count for count in range(1, len(steps) + 1)}
            inner = {path: count for path, count in paths.items() if path in fields.columns}
        around, parts = _beside(around, self._columns(fields.drop(inner))), []
        for key, count in inner.items():
            named = {_KEY: pl.repeat(key, len(around), eager=True)} if steps[0] == DEVICE_STEP else {}
            parts.append(self._rows(_beside(around, named), fields[key], steps[count:]))
        return pl.concat(parts, how="diagonal_relaxed") if parts else around

    def _columns(self, frame: pl.DataFrame) -> dict[str, pl.Series]:
        """Named as they are in live payloads."""
        columns: dict[str, pl.Series] = {}

        def add(parent: str, place: str, cells: pl.Series) -> None:
            name = parent + place
            prefix = "" if name == "values" else name + "."
            if isinstance(cells.dtype, pl.Struct):
                fields = cells.struct.unnest()
                if key := next((key for key in self.name_by if key in fields.columns), None):
                    names = fields[key].cast(pl.String).fill_null(place)
                    for own in names.filter(cells.is_not_null()).unique(maintain_order=True).head(MAX_CHANNELS + 1):
                        for inner in fields.drop(key).select(pl.when(names == own).then(pl.all()).name.keep()):
                            add(f"{parent}{own}.", inner.name, inner)
                else:
                    for inner in fields:
                        add(prefix, inner.name, inner)
            elif isinstance(cells.dtype, pl.List | pl.Array):
                cells = cells.cast(pl.List(cells.dtype.inner))
                count = min(cells.list.len().fill_null(0).to_numpy().max(initial=0), MAX_CHANNELS + 1)
                for at, numbered in enumerate(numbered_channels(count)):
                    add(prefix, str(at) if prefix else numbered, cells.list.get(at, null_on_oob=True))
            else:
                if not (cells.dtype.is_numeric() or cells.dtype in (pl.Datetime, pl.Date)):
                    cells = cells.cast(pl.String, strict=False)
                # An object that names itself may stand in another place in each document.
                columns[name] = cells.fill_null(columns[name]) if name in columns else cells

        for cells in frame:
            add("", cells.name, cells)
        return columns


def find_nesting(path: Path, documents: pl.DataFrame, device_column: str | None, wanted: Collection[str]) -> Nesting:
    """Judges a JSON file's first documents as `inspect` judges messages."""
    if not any(dtype.is_nested() for dtype in documents.dtypes):
        return Nesting()
    documents = documents.head(_STUDIED)
    plain = Nesting().flatten(documents).columns
    if wanted and all(locate(channel, plain) for channel in wanted):
        return Nesting()
    examples = [("", _as_written(each)) for each in documents.head(_STUDIED_VALUES // len(plain) + 1).to_dicts()]
    several, one = (Layout(examples, wall_time(), single=False, split=split).mapping for split in (True, False))
    nesting = _nesting_of(several)
    stated = split_list(device_column or "")
    outer_device = any(name.lower() == "none" or locate(name, plain) for name in stated)
    if outer_device and (DEVICE_STEP in nesting.steps or "tag" not in several):
        return Nesting(name_by=nesting.name_by)
    if DEVICE_STEP in nesting.steps and DEVICE_STEP not in _nesting_of(one).steps:
        if any(loose(name) in DEVICE_NAMES for name in plain):
            return _nesting_of(one)
        if not stated and not wanted:
            keys = nesting.flatten(documents)[_KEY].drop_nulls().unique(maintain_order=True)
            raise UserError(
                f"In {path}, the keys {listed(keys, 4)} may name devices, or parts of one device. "
                f"For devices, set --device-column {_KEY}; for parts, --device-column none."
            )
    return nesting


def _nesting_of(mapping: dict[str, Any]) -> Nesting:
    paths = [mapping.get("readings"), mapping.get("values")] if mapping.keys() & {"readings", "tag"} else []
    return Nesting([step for path in paths if path for step in path.split(".")], mapping.get("name_by", ()))


def _may_be_device(dtype: pl.DataType | DataTypeClass) -> bool:
    """Unlike an empty object, or a list of words."""
    if isinstance(dtype, pl.List):
        return dtype.inner.is_numeric() or _may_be_device(dtype.inner)
    return isinstance(dtype, pl.Struct) and bool(dtype.fields)


def _as_written(node: Any) -> Any:
    """Polars gives each object every key that any of them has."""
    if isinstance(node, dict):
        return {key: _as_written(child) for key, child in node.items() if child is not None}
    return [_as_written(item) for item in node[:_STUDIED]] if isinstance(node, list) else node


def _beside(around: pl.DataFrame, own: dict[str, pl.Series]) -> pl.DataFrame:
    return around.rename({name: f"^.{name}" for name in own if name in around.columns}).with_columns(**own)
