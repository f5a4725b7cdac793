"""`pca-gateway ack`: record that a person has seen an alarm."""

from typing import Annotated

import typer

from gateway.cli.operator import Note, order
from gateway.cli.options import with_settings
from gateway.errors import UserError
from gateway.settings import Settings


@with_settings("state")
def command(
    settings: Settings,
    alarm: Annotated[str, typer.Argument(metavar="ID", help="The alarm's id, as `alarms` lists it.")] = "",
    device: Annotated[
        str, typer.Option(metavar="PATTERN", help="In place of an id: every alarm that waits on these devices.")
    ] = "",
    note: Note = "",
) -> None:
    """Acknowledge an alarm. It stays active until its fault has gone, but nobody is reminded of it."""
    if bool(alarm) == bool(device):
        raise UserError("Give either an alarm's id, as `pca-gateway alarms` lists it, or --device.")
    order(settings, action="ack", id=alarm, device=device, note=note)
