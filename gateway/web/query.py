"""What the page may ask for, in the address of a request."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

_FIRST, _LAST = -62e9, 253e9  # epoch seconds; the years 5 and 9987


class Query(BaseModel):
    """Each document uses the fields that concern it."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True)

    find: str = ""  # part of a device's name

    # The filters of the alarm lists.
    text: str = ""  # part of a device's name or of a message
    kind: str = ""
    on: str = ""  # the most suspect channel
    show: Literal["all", "waiting", "serious", "shelved"] = "all"
    rows: int = Field(30, ge=1, le=1000)

    # The chart. Its time is from `begin` to `end` in epoch seconds, or the `last` seconds, or else the alarm's.
    alarm: str = ""
    device: str = ""
    channel: str = ""
    begin: float | None = Field(None, ge=_FIRST, le=_LAST)
    end: float | None = Field(None, ge=_FIRST, le=_LAST)
    last: float | None = Field(None, ge=1, le=1e9)
    ratios: bool = False  # with Q and T²
