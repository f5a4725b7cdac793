"""`pca-gateway shelve`: keep a device's alarms back for a while."""

import re
from typing import Annotated

import typer

from gateway.cli.operator import Device, request
from gateway.cli.options import with_settings
from gateway.errors import UserError
from gateway.settings import Settings

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_LONGEST = 90 * _UNITS["d"]  # a shelf that never ends is an alarm lost


@with_settings("state")
def command(
    settings: Settings,
    device: Device,
    duration: Annotated[str, typer.Option("--for", metavar="TIME", help="Such as 30m, 8h or 2d; 0 ends a shelf.")],
) -> None:
    """Keep a device's new alarms back. Those still active afterwards are published then."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])|0", duration)
    seconds = float(match[1]) * _UNITS[match[2]] if match and match[1] else 0
    if not match or seconds > _LONGEST:
        raise UserError(f"--for is {duration!r}. Give up to 90 days, like 30m, 8h or 2d, or 0 to end a shelf.")
    print(request(settings, action="shelve", device=device, seconds=seconds).text)
