"""`pca-gateway shelve`: keep a device's alarms, or some of them, back for a while."""

import math
from typing import Annotated

import typer

from gateway.cli.operator import Device, Note, order
from gateway.cli.options import with_settings
from gateway.durations import parse_duration
from gateway.errors import UserError
from gateway.settings import Settings
from gateway.store.requests import LONGEST_SHELF


@with_settings("state")
def command(
    settings: Settings,
    device: Device,
    duration: Annotated[str, typer.Option("--for", metavar="TIME", help="Such as 30m, 8h or 2d; 0 ends a shelf.")],
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="Only the alarms on this channel.")] = None,
    kind: Annotated[str | None, typer.Option(metavar="NAME", help="Only alarms of this kind, such as noise.")] = None,
    note: Note = "",
) -> None:
    """Keep a device's new alarms back. Those still active afterwards are published then."""
    try:
        seconds = 0.0 if duration == "0" else parse_duration(duration)
    except ValueError:
        seconds = math.inf
    if seconds > LONGEST_SHELF:
        raise UserError(f"--for is {duration!r}. Give up to 90 days, like 30m, 8h or 2d, or 0 to end a shelf.")
    order(settings, action="shelve", device=device, seconds=seconds, channel=channel, kind=kind, note=note)
