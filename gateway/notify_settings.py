"""The settings for notifications: who is told of which alarms."""

from fnmatch import fnmatchcase
from typing import get_args

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from gateway.detect.findings import Severity
from gateway.durations import parse_duration

SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # the least first
_MOST_SERVICES = 50


class Recipient(BaseModel):
    """One entry of `notify`. A bare URL stands for a table with that alone."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    url: SecretStr
    name: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}$")
    severity: Severity = "warning"  # the least that is sent
    devices: tuple[str, ...] = Field(("*",), min_length=1)  # names or patterns
    clears: bool = True

    @model_validator(mode="before")
    @classmethod
    def _read_bare_url(cls, given: object) -> object:
        return {"url": given} if isinstance(given, str) else given

    @field_validator("devices", mode="before")
    @classmethod
    def _read_one_pattern(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given

    def wants(self, device: str, severity: Severity) -> bool:
        severe_enough = SEVERITIES.index(severity) >= SEVERITIES.index(self.severity)
        return severe_enough and any(device == each or fnmatchcase(device, each) for each in self.devices)


class NotifySettings(BaseModel):
    notify: list[Recipient] = Field(
        [], max_length=_MOST_SERVICES, description="Apprise URLs that are told of alarms. There is no flag.", repr=False
    )
    page_url: str | None = Field(None, description="The live page's address for other people, for links in messages.")
    remind_every: str = Field("30m", description="How often an unacknowledged critical alarm is repeated; 0 for never.")

    @field_validator("notify", mode="before")
    @classmethod
    def _read_one_url(cls, given: object) -> object:
        return [given] if isinstance(given, str | dict) else given

    @field_validator("page_url")
    @classmethod
    def _check_page_url(cls, given: str | None) -> str | None:
        if given is None:
            return None
        scheme, _, rest = given.partition("://")
        if scheme not in ("http", "https") or not rest or not rest.isprintable() or any(c in rest for c in " @#?"):
            raise ValueError("write it like http://box.example:9883, with no password, query or #")
        return given.rstrip("/")

    @field_validator("remind_every", mode="before")
    @classmethod
    def _check_reminder(cls, given: object) -> str:
        if str(given) != "0":
            parse_duration(str(given))
        return str(given)

    @property
    def remind_seconds(self) -> float:
        """0 for never."""
        return 0 if self.remind_every == "0" else parse_duration(self.remind_every)
