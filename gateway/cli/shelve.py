"""`pca-gateway shelve`: keep a device's alarms back for a while."""

import math
from typing import Annotated

import typer

from gateway.cli.operator import Device, request
from gateway.cli.options import with_settings
from gateway.durations import DAY, parse_duration
from gateway.errors import UserError
from gateway.settings import Settings

_LONGEST = 90 * DAY  # a shelf that never ends is an alarm lost


@with_settings("state")
def command(
    settings: Settings,
    device: Device,
    duration: Annotated[str, typer.Option("--for", metavar="TIME", help="Such as 30m, 8h or 2d; 0 ends a shelf.")],
) -> None:
    """Keep a device's new alarms back. Those still active afterwards are published then."""
    try:
        seconds = 0.0 if duration == "0" else parse_duration(duration)
    except ValueError:
        seconds = math.inf
    if seconds > _LONGEST:
        raise UserError(f"--for is {duration!r}. Give up to 90 days, like 30m, 8h or 2d, or 0 to end a shelf.")
    print(request(settings, action="shelve", device=device, seconds=seconds).text)
