"""What the commands that talk to the running gateway share."""

import getpass
import os
from typing import Annotated, Any

import typer

from gateway.settings import Settings
from gateway.store.requests import Reply, Request, ask

Device = Annotated[
    str, typer.Argument(metavar="DEVICE", help="A name as `status --all` lists it, or a pattern like 'feed-*'.")
]


def request(settings: Settings, **fields: Any) -> Reply:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"uid {os.getuid()}"
    return ask(settings.state, Request(user=user, **fields))
