"""`pca-gateway score`: a file through the same engine as `run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import DETECTION, with_settings
from gateway.offline.score import Scorer
from gateway.settings import Settings
from gateway.store.registry import Registry
from gateway.tables.read import Table
from gateway.tables.write import table_writer


@with_settings("model", "models", *DETECTION)
def command(
    settings: Settings,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table of readings.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table to write: .csv, .tsv, .jsonl or .parquet.")],
) -> None:
    """Score a file of readings, as the service would."""
    model = Registry(settings.models).load(settings.model)
    table = Table(data, model.channels)
    scorer = Scorer(model, settings.detection, table.timed)
    with table_writer(out, [data]) as write:
        for readings in table.chunks():
            write(scorer.score(readings))
    print(f"Scored {scorer.rows:,} readings with {model.ref} into {out}.", file=sys.stderr)
    print(f"Alarms raised: {len(scorer.raised):,}.", file=sys.stderr)
