"""`pca-gateway report`: whether a model can be trusted, in one HTML file."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import DETECTION, TABLES, with_settings
from gateway.errors import UserError
from gateway.offline.report.document import make_report
from gateway.settings import Settings
from gateway.store.files import replacing
from gateway.store.registry import Registry
from gateway.tables.read import Table
from gateway.tables.write import check_target


@with_settings("model", "models", *TABLES, *DETECTION, "unit", "encoding", "bound", "bound_sd", "flush")
def command(
    settings: Settings,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table of readings, best from after training.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The report to write.")],
) -> None:
    """Show a model's quality and a backtest, in pictures."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is a web page, and --out is {out}. End it in .html.")
    check_target(out, [data])
    model = Registry(settings.models).load(settings.model)
    html, (headline, *points) = make_report(Table(data, settings, model.channels), model, settings)
    with replacing(out) as file:
        file.write(html.encode())
    print("\n".join([headline.text, *(f"- {point.text}" for point in points), f"Wrote {out}."]))
