"""`pca-gateway report`: whether to deploy a model, and what to change, in one HTML file."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated

import typer

from gateway.cli.options import DETECTION, TABLES, with_settings
from gateway.errors import UserError
from gateway.names import printable
from gateway.offline.report.document import make_report
from gateway.settings import Settings
from gateway.store.files import replacing
from gateway.store.registry import Registry
from gateway.tables.write import check_target


@with_settings("model", "models", *TABLES, *DETECTION, "unit", "encoding", "bound", "bound_sd", "flush")
def command(
    settings: Settings,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table of readings, best from after training.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The report to write.")],
    incident: Annotated[
        list[str] | None,
        typer.Option(metavar="[DEVICE=]START..END", help="A period with a known fault. An alarm in it is a catch."),
    ] = None,
) -> None:
    """Test a model on a recording, and say whether to deploy it."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is a web page, and --out is {out}. End it in .html.")
    check_target(out, [data])
    model = Registry(settings.models).load(settings.model)
    settings = settings.of_model(model.name)
    # Beside the report, since a small machine may keep its temporary folder in memory.
    with replacing(out) as file, TemporaryFile(dir=out.parent) as scratch:
        report = make_report(data, model, settings, incident or [], scratch)
        file.write(report.html.encode())

    verdict, lines = report.verdict, [report.verdict.headline.text]
    changes = [f"{each.change} {each.result} {each.command}".strip() for each in report.advice if each.helps]
    for title, texts in (
        ("Alarms", [point.text for point in verdict.alarms]),
        ("Bytes", [point.text for point in verdict.bytes]),
        ("What to change", changes),
        ("Tried, and not advised", [f"{each.change} {each.result}" for each in report.advice if not each.helps]),
    ):
        lines += [f"{title}:", *(f"- {text}" for text in texts)] if texts else []
    print("\n".join(map(printable, [*lines, f"Wrote {out}."])))
