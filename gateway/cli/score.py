"""`pca-gateway score`: a file through the same engine as `run`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import DETECTION, TABLES, with_settings
from gateway.detect.alarms import Event
from gateway.engine.runtime import Runtime
from gateway.errors import UserError
from gateway.offline.score import score_table
from gateway.settings import Settings
from gateway.store.files import replacing
from gateway.store.registry import Registry
from gateway.tables.read import Table
from gateway.tables.write import check_target, is_stream

_SHOWN = 10


@with_settings("model", "models", *TABLES, *DETECTION, "unit")
def command(
    settings: Settings,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table of readings.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table to write: .csv, .tsv, .jsonl or .parquet.")],
    events: Annotated[
        Path | None, typer.Option(metavar="FILE.jsonl", help="Also write the alarm events, as they are on MQTT.")
    ] = None,
) -> None:
    """Score a file of readings, as the service would."""
    model = Registry(settings.models).load(settings.model)
    settings = settings.of_model(model.name)
    if events:
        check_target(events, [data], "--events")
        if events.suffix.lower() != ".jsonl" or events.resolve() == out.resolve():
            raise UserError(f"--events is {events}. Give it a file of its own that ends in .jsonl.")
    table = Table(data, settings, model.channels, Runtime(model, settings.detection, rules=settings.rule).fields)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the unfinished file is removed
    scorer = score_table(table, model, settings.detection, out, settings.unit, settings.rule)
    if events:
        with replacing(events) as file:
            file.writelines(event.published() + b"\n" for event in scorer.events)

    raised = [event for event in scorer.events if event.state == "raised"]
    report = [*table.notes, *scorer.notices(), f"Scored {scorer.rows:,} readings with {model.ref} into {out}."]
    report += _listed("Alarms raised", [event for event in raised if event.severity != "advisory"], table.timed)
    if advisories := [event for event in raised if event.severity == "advisory"]:
        report += _listed("Advisories", advisories, table.timed)
    for condition, count in scorer.unjudged().items():
        report.append(f"Devices {condition} when the file ends, and so not fully monitored: {count:,}.")
    if 2 * scorer.over_limit > scorer.running:
        report.append(
            f"Warning: Q is over its limit in {scorer.over_limit / scorer.running:.0%} of the readings, against 1% in "
            f"training. Unless a fault explains that, check that {model.ref} is for this machine and these units."
        )
    print("\n".join(report), file=sys.stderr if is_stream(out) else sys.stdout)


def _listed(heading: str, events: list[Event], timed: bool) -> list[str]:
    lines = [f"  {event.time + '  ' if timed else ''}{event.message}" for event in events[:_SHOWN]]
    return [f"{heading}: {len(events):,}.", *lines, *["  ..."] * (len(events) > _SHOWN)]
