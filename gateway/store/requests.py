"""Requests from the command line to the running gateway, as files in its state folder.

Only the folder's owner and root can make one, which keeps maintenance from anyone who can merely publish a
reading or reach the HTTP port.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import PydanticSerializationError

from gateway.detect.findings import Kind
from gateway.durations import DAY
from gateway.errors import UserError
from gateway.store.state import in_use

LONGEST_SHELF = 90 * DAY  # a shelf that never ends is an alarm lost
LONGEST_NOTE = 500  # characters
_FOLDER = "control"
_PATIENCE = 20  # seconds


class Request(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    action: Literal["status", "ack", "shelve", "rebaseline", "forget"]
    user: str = Field(max_length=256)
    id: str = ""  # the alarm to acknowledge. Without one, `ack` takes all that wait on `device`.
    device: str = ""  # a name, or else a pattern
    channel: str | None = None
    kind: Kind | None = None  # for `shelve`
    seconds: float = Field(0, ge=0, le=LONGEST_SHELF)  # for `shelve`; 0 ends a shelf
    note: str = Field("", max_length=LONGEST_NOTE)


class Reply(BaseModel):
    done: bool
    text: str = ""
    status: dict[str, Any] = {}


class Desk:
    """The gateway's side."""

    def __init__(self, state: Path) -> None:
        self.state, self._folder = state, state / _FOLDER
        self._folder.mkdir(exist_ok=True)
        self._folder.chmod(0o700)
        for leftover in self._folder.iterdir():
            leftover.unlink()

    def requests(self) -> Iterator[tuple[str, Request]]:
        """Each new one, with its ticket."""
        for path in sorted(self._folder.glob("*.request")):
            with suppress(OSError, ValidationError):  # its sender gives up, and says so
                content = path.read_bytes()
                path.unlink()
                yield path.stem, Request.model_validate_json(content)

    def reply(self, ticket: str, reply: Reply) -> None:
        with suppress(OSError):
            _post(self._folder / f"{ticket}.reply", reply)


def ask(state: Path, request: Request) -> Reply:
    if not in_use(state):
        raise UserError(f"No gateway is running on {state}. Give the running one's folder with --state.")
    path = state / _FOLDER / f"{time.time_ns()}-{secrets.token_hex(4)}.request"
    answer, deadline = path.with_suffix(".reply"), time.monotonic() + _PATIENCE
    try:
        _post(path, request)
    except PermissionError:
        raise UserError(f"Only the gateway's own user may do this. Run it as the owner of {state}.") from None
    except PydanticSerializationError:
        raise UserError("A name is not valid UTF-8. Write it as `pca-gateway status --all` does.") from None
    try:
        while not answer.exists():
            if time.monotonic() > deadline:
                raise UserError(f"The gateway has not answered in {_PATIENCE} seconds. See its log.")
            time.sleep(0.02)
        reply = Reply.model_validate_json(answer.read_bytes())
    finally:
        path.unlink(missing_ok=True)
        answer.unlink(missing_ok=True)
    if not reply.done:
        raise UserError(reply.text)
    return reply


def _post(path: Path, message: BaseModel) -> None:
    draft, text = path.with_suffix(".draft"), message.model_dump_json()
    # Never through a link: root may be writing in a folder that the service's user controls.
    with draft.open("x", encoding="utf-8") as file:
        os.fchmod(file.fileno(), 0o644)  # so that the gateway can read what root has written
        file.write(text)
    draft.replace(path)
