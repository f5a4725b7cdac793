"""What a user may set about the form of readings, in payloads and in tables."""

import math
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from gateway.records import JoinRule
from gateway.wire.payloads.positional import Binary, ByteOrder
from gateway.wire.topics import SPARKPLUG, TopicPattern

DEFAULT_TOPIC = "sensors/{device}/readings"
DEFAULT_MAX_AGE = 900.0  # seconds; longer than the usual reporting periods
Paths = str | list[str]  # the values at several paths are joined
Format = Literal["json", "sparkplug", "senml", "influx", "numbers", Binary]


class ReadingSettings(BaseModel):
    """These hold for payloads and tables alike, so that a model is trained on what it will score."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    timezone: str | None = Field(None, description="For times that name no zone, such as Europe/Berlin or +01:00.")
    missing: list[float] = Field([], description="A number that stands for no value, such as -9999.")
    max_age: float | None = Field(None, ge=0, description="Seconds for which an absent channel keeps its last value.")
    interval: float | None = Field(None, ge=0.001, le=86_400, description="Join values on a grid of these seconds.")

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is not None:
            _zone(name)
        return name

    @property
    def zone(self) -> tzinfo | None:
        return None if self.timezone is None else _zone(self.timezone)

    def join_rule(self, max_age: float = DEFAULT_MAX_AGE) -> JoinRule:
        """`max_age` is the source's default."""
        return JoinRule(max_age if self.max_age is None else self.max_age, self.interval, tuple(self.missing))


class Mapping(BaseModel):
    """Where things are in a JSON payload. A path is keys and list positions with dots between: a.b.0"""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    readings: str | None = Field(None, description="Path to a message's readings. A step may be {device}.")
    device: Paths | None = Field(None, description="Path to the device's name; for line protocol, its tag.")
    within_topic: bool = Field(False, description="Put the topic's name for the device before the payload's.")
    time: Paths | None = Field(None, description="Path to the time. Empty for the time of arrival.")
    time_format: str | None = Field(None, description="The form of the time, as in %d.%m.%Y %H:%M:%S.")
    values: str | None = Field(None, description="Path to the channels, or to their records.")
    value: str | None = Field(None, description="Path to the value within a record, or on a {channel} topic.")
    tag: Paths | None = Field(None, description="Path to a record's name, if that is not its key.")
    tag_pattern: str | None = Field(None, description="Splits a record's name, as in Line1.{device}.{channel}.")
    name_by: list[str] = Field([], description="Keys, or tags of line protocol, whose values go into channel names.")
    quality: str | None = Field(None, description="Path to the quality, within a record or a reading.")
    good: list[bool | int | str] = Field(
        [True, 192, "Good", "good", "GOOD"], min_length=1, description="The qualities that are good."
    )
    ignore: list[str] = Field([], description="Fields that are not to be listed or learned as channels.")
    channels: dict[str, str] = Field({}, description="For a model's channel, the name that payloads give it.")

    @property
    def roles(self) -> list[str]:
        """The paths that say something about the values, and are no values themselves."""
        given = (self.device, self.time, self.tag, self.quality, self.name_by)
        return [path for paths in given if paths for path in ([paths] if isinstance(paths, str) else paths)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.tag or self.tag_pattern) and not self.value:
            raise ValueError("records need `value`, the path to each one's value")
        pattern = self.tag_pattern or "{channel}"
        if pattern.count("{channel}") != 1 or pattern.count("{device}") > 1 or pattern.count("*") > 1:
            raise ValueError("tag_pattern takes {channel} once, and {device} and * at most once each")
        if self.time_format:
            try:
                datetime.strptime(datetime(2026, 3, 10, tzinfo=UTC).strftime(self.time_format), self.time_format)
            except (ValueError, re.error) as error:
                raise ValueError(f"time_format is written like %d.%m.%Y %H:%M:%S ({error})") from None
        return self


class PayloadSettings(ReadingSettings):
    topic: str = Field(DEFAULT_TOPIC, description="Where readings arrive; {device} and {channel} name levels.")
    format: Format = Field("json", description="The form of their payloads.")
    byte_order: ByteOrder = Field("little", description="That of binary payloads.")
    mapping: Mapping = Field(Mapping(), description="Where things are in a JSON payload.")
    rebirth: bool = Field(True, description="Ask a Sparkplug node for a rebirth when messages were missed.")
    max_devices: int = Field(20_000, ge=1, description="Readings from further devices are refused.")

    @property
    def pattern(self) -> TopicPattern:
        sparkplug = self.format == "sparkplug"
        return TopicPattern(f"{SPARKPLUG}/#" if sparkplug and self.topic == DEFAULT_TOPIC else self.topic, sparkplug)

    @property
    def join(self) -> JoinRule | None:
        """How values are joined into readings; None if each message holds whole ones."""
        if self.format == "sparkplug":
            return self.join_rule(math.inf)  # only changes are sent, and a death says when they stop holding
        if "{channel" in self.topic or self.mapping.value or self.format == "senml":
            return self.join_rule()
        if self.interval or self.max_age is not None:
            return self.join_rule()
        # Line protocol has no null, so an absent field is missing. But one reading may take several lines.
        return self.join_rule(0) if self.format == "influx" else None


def _zone(name: str) -> tzinfo:
    if name.upper() in ("UTC", "Z"):
        return UTC
    if offset := re.fullmatch(r"(?:UTC)?([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?", name):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; write it like Europe/Berlin or +01:00") from None
