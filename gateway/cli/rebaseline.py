"""`pca-gateway rebaseline`: accept a change as normal."""

from typing import Annotated

import typer

from gateway.cli.operator import Device, Note, order
from gateway.cli.options import with_settings
from gateway.settings import Settings


@with_settings("state")
def command(
    settings: Settings,
    device: Device,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one, as after a new sensor.")] = None,
    note: Note = "",
) -> None:
    """Take what a device, or one of its channels, does now as normal."""
    order(settings, action="rebaseline", device=device, channel=channel, note=note)
