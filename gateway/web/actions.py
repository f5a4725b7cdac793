"""What an operator does from the page. It goes to the service as the same request that a command would make."""

from http import HTTPStatus
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gateway.detect.findings import Kind
from gateway.errors import UserError, explain
from gateway.store.requests import LONGEST_NOTE, LONGEST_SHELF, Request, ask
from gateway.web.board import Board
from gateway.web.guard import Guard, RefusedError

LONGEST_BODY = 16_000  # bytes


class PageAction(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    action: Literal["ack", "shelve", "rebaseline"]
    password: str = Field("", repr=False)
    user: str = Field("", max_length=64)  # as typed, so it proves nothing
    device: str = ""
    id: str = ""
    channel: str | None = None
    kind: Kind | None = None
    seconds: float = Field(0, ge=0, le=LONGEST_SHELF)
    note: str = Field("", max_length=LONGEST_NOTE)


def carry_out(body: bytes, address: str, guard: Guard, board: Board, state: Path) -> str:
    """Returns what was done, once that is on disk."""
    try:
        action = PageAction.model_validate_json(body)
    except ValidationError as error:
        raise RefusedError(HTTPStatus.BAD_REQUEST, f"Bad action: {explain(error)}.") from None
    guard.check_password(action.password, address)
    # The commands take a name that is unknown for a pattern. One click must never reach a whole fleet.
    if not (action.action == "ack" and action.id) and not board.device(action.device):
        raise RefusedError(HTTPStatus.NOT_FOUND, f"The gateway has no device {action.device!r}.")
    user = f"{action.user.strip() or 'operator'} (page, {address})"
    try:
        return ask(state, Request(user=user, **action.model_dump(exclude={"user", "password"}))).text
    except UserError as error:
        raise RefusedError(HTTPStatus.CONFLICT, str(error)) from None
    except OSError as error:
        text = f"Cannot write to the state folder ({error.strerror}), so nothing was done."
        raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, text) from None
