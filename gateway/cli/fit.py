"""`pca-gateway fit`: the next version of a model, from readings of normal running."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from gateway.cli.options import TABLES, with_settings
from gateway.cli.summary import print_rows, print_summary
from gateway.clock import wall_time
from gateway.errors import UserError
from gateway.fitting import Training, fit_model
from gateway.offline.training import periods_of, read_training
from gateway.pca.fit import Components, Scale
from gateway.records import Bools, rfc3339
from gateway.settings import Settings
from gateway.store.registry import Registry

_STRETCHES_SHOWN = 3


@with_settings("models", "channels", "running", "settle", *TABLES)
def command(
    settings: Settings,
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A table of normal running, or a gateway's state folder.")
    ],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The model's name.")],
    components: Annotated[
        str | None, typer.Option(metavar="K|auto", help="How many scores to keep.", show_default="3")
    ] = None,
    variance: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Keep the fewest that explain this share, such as 0.95.")
    ] = None,
    scale: Annotated[Scale, typer.Option(help="How channels are weighed against each other.")] = "noise",
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Use rows from this time on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Use rows before this time.")] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="START..END", help="Leave a period out.")] = None,
) -> None:
    """Fit the next version of a model."""
    registry = Registry(settings.models)
    version, count = registry.next_version(name), _components(components)
    settings = settings.of_model(name)
    training, notes = read_training(data, name, settings, periods_of(since, until, without or [], settings))
    fitted = fit_model(training, name, version, wall_time(), count, variance, scale)
    path = registry.add(fitted.model)

    print_summary(fitted.model)
    print_rows(training)
    for note in [*notes, *fitted.notes]:
        print(note)
    for reason, rows in fitted.set_aside.items():
        if rows.any():
            print(f"Set aside {rows.sum():,} of {len(rows):,} rows ({_stretches(training, rows)}): {reason}.")
    active = registry.active(name)
    if active == version:
        print(f"\nWrote {path}. {fitted.model.ref} is active.")
    else:
        print(f"\nWrote {path}. {name}@v{active} stays active until: pca-gateway models promote {name} v{version}")


def _components(text: str | None) -> Components:
    if text is None:
        return None
    if text == "auto":
        return "auto"
    if not text.isdecimal():
        raise UserError(f"--components is {text!r}. Give a whole number, or auto; for a share, use --variance.")
    return int(text)


def _stretches(training: Training, rows: Bools) -> str:
    """The first few unbroken stretches of the marked rows, by time or else by number."""

    def label(row: int) -> str:
        return rfc3339(int(training.readings.time[row])) if training.timed else f"row {row + 1}"

    edges = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2).tolist()
    shown = [label(a) if b - a == 1 else f"{label(a)} to {label(b - 1)}" for a, b in edges[:_STRETCHES_SHOWN]]
    return ", ".join(shown) + (", ..." if len(edges) > _STRETCHES_SHOWN else "")
