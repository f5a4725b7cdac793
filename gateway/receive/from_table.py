"""Reconstructing from the table that `score` writes."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from gateway.errors import UserError
from gateway.model import Model
from gateway.receive.rows import table_of
from gateway.records import SOLE_DEVICE, usable
from gateway.settings import Settings
from gateway.store.registry import Registry
from gateway.tables.rows import Rows, plain_name
from gateway.tables.source import open_source
from gateway.tables.write import TIME, table_writer

# `score` copies these from its model into every row, so they tell which model that was.
_LIMITS = ("q_limit", "t2_limit")
_AS_SAVED = 1e-6  # a spreadsheet keeps fewer digits


def reconstruct_table(path: Path, settings: Settings, out: Path | None) -> list[str]:
    """Returns a report in sentences."""
    names = open_source(path, settings, ["score_1"]).names or []
    k = sum(bool(re.fullmatch(r"score_[0-9]+", name)) for name in names)
    scores, limits = [f"score_{at + 1}" for at in range(k)], [name for name in _LIMITS if name in names]
    if not scores or not set(scores) <= set(names):
        raise UserError(f"{path} lacks the columns score_1, score_2 and so on. Make it with `pca-gateway score`.")
    column = {name: str(names.index(name)) for name in scores + limits}
    source = Rows(path, settings, list(column))
    model, count = None, 0
    with table_writer(out, [path]) as write, ThreadPoolExecutor(1) as writer:
        writing = writer.submit(lambda: None)
        for rows in source.read(list(map(int, column.values())), pieces=False):
            marks = rows.select(**{name: column[name] for name in limits}).drop_nulls()
            model = model or _find_model(path, settings, k, marks.head(1))
            if not _made(model, k, marks):
                raise UserError(f"{path} has the scores of more than one model. Split it by q_limit.")
            values = model.pca.reconstruct(usable(rows.select(column[name] for name in scores).to_numpy()))
            time = rows.get_column("time", default=pl.repeat(None, len(rows), eager=True)).cast(TIME)
            table = table_of(time, _devices(rows), values, model, None)
            writing.result()  # one chunk is written while the next is read
            writing = writer.submit(write, table)
            count += len(rows)
        writing.result()
    assert model  # a table without rows is refused while it is read
    return [
        *source.notes,
        f"Reconstructed {count:,} readings with {model.ref}{f' into {out}' if out else ''}.",
        "These values come from scores alone, so a faulty sensor looks healthy in them; see q and alarm in the input.",
    ]


def _made(model: Model, k: int, limits: pl.DataFrame) -> bool:
    return k == model.pca.k and all(np.allclose(x, getattr(model.pca, x.name), _AS_SAVED, 0) for x in limits)


def _find_model(path: Path, settings: Settings, k: int, limits: pl.DataFrame) -> Model:
    """The version that made the scores, which need not be the active one."""
    registry = Registry(settings.models)
    if settings.model or limits.is_empty() or len(registry.names()) < 2:
        asked = registry.load(settings.model)
        if _made(asked, k, limits):
            return asked
    name = settings.model or ""
    if not limits.is_empty() and "@" not in name:
        for each in [name] if name else registry.names():
            for version in reversed(registry.versions(each)):
                with suppress(UserError):  # a damaged version may not be the one wanted
                    if _made(model := registry.load(f"{each}@v{version}"), k, limits):
                        return model
    raise UserError(
        f"The scores in {path} were not made by {name or 'any model'} in {registry.folder}: their number or their "
        "q_limit differs. Give the --model and --models that `score` was given."
    )


def _devices(rows: pl.DataFrame) -> pl.Series:
    if "device" not in rows.columns:
        return pl.repeat(SOLE_DEVICE, len(rows), eager=True)
    return rows["device"].replace({name: plain_name(name) for name in rows["device"].unique()})
