"""`pca-gateway demo`: see it work, with nothing to set up."""

from typing import Annotated

import typer

from gateway.cli.signals import stop_on_signals
from gateway.demo.story import play
from gateway.settings import Settings


def command(
    duration: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0.1, help="When to stop.", show_default="at Ctrl-C")
    ] = None,
    http: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the gateway serves HTTP.")] = (
        Settings.model_fields["http"].default
    ),
) -> None:
    """Run a broker, simulated pumps with slow faults, and the real gateway."""
    play(duration, http, stop_on_signals())
