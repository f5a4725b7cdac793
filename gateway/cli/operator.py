"""What the commands that talk to the running gateway share."""

import getpass
import os
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from gateway.errors import UserError, explain
from gateway.names import printable
from gateway.settings import Settings
from gateway.store.requests import Reply, Request, ask

Device = Annotated[
    str, typer.Argument(metavar="DEVICE", help="A name as `status --all` lists it, or a pattern like 'feed-*'.")
]
Note = Annotated[str, typer.Option(metavar="TEXT", help="Why, or what was done. It is kept in the alarm log.")]


def request(settings: Settings, **fields: Any) -> Reply:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"uid {os.getuid()}"
    try:
        wanted = Request(user=user, **fields)
    except ValidationError as error:
        raise UserError(f"Bad option: {explain(error)}.") from None
    return ask(settings.state, wanted)


def order(settings: Settings, **fields: Any) -> None:
    """Has the gateway do something, and prints its answer."""
    print(printable(request(settings, **fields).text))
