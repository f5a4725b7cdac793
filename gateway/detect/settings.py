"""What a user may set about detection."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from gateway.detect.conditions import parse_condition
from gateway.detect.findings import Severity
from gateway.durations import parse_duration
from gateway.errors import UserError

MOST_RULES = 200
TUNABLE = ("sensitivity", "accept_after")


class Rule(BaseModel):
    """A [[rule]] in gateway.toml."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    when: str
    duration: str = Field("0s", alias="for")
    severity: Severity = "warning"
    message: str | None = Field(None, min_length=1, max_length=200)
    devices: tuple[str, ...] = Field(("*",), min_length=1)  # names or patterns

    @property
    def seconds(self) -> float:
        return parse_duration(self.duration)

    @field_validator("when")
    @classmethod
    def _check_condition(cls, given: str) -> str:
        try:
            parse_condition(given)
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from None
        return given

    @field_validator("duration")
    @classmethod
    def _check_duration(cls, given: str) -> str:
        parse_duration(given)
        return given

    @field_validator("devices", mode="before")
    @classmethod
    def _read_one_pattern(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given


class DetectionSettings(BaseModel):
    """Each field is a flag of `run` and `score`, an environment variable and a key in gateway.toml."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    method: Literal["adaptive", "textbook"] = Field("adaptive", description="How faults are detected.")
    limits: Literal["empirical", "jackson-mudholkar"] = Field(
        "empirical", description="Where the textbook method's limits come from: training's percentiles, or theory."
    )
    sensitivity: Literal["low", "normal", "high"] = Field(
        "normal", description="Higher catches smaller faults, and raises more false alarms."
    )
    running: str | None = Field(None, description="A condition such as 'speed > 100'; otherwise a device is stopped.")
    settle: float | None = Field(None, ge=0, description="Seconds after a start before it is judged; 60 unless set.")
    accept_after: str | None = Field(
        None, description="Takes a standing alarm as the new normal after this long, such as 7d. By default, never."
    )

    def judges_like(self, other: "DetectionSettings") -> bool:
        """Whether the two differ only in what does not affect a baseline."""
        return self == other.model_copy(update={key: getattr(self, key) for key in TUNABLE})

    @field_validator("accept_after")
    @classmethod
    def _check_duration(cls, given: str | None) -> str | None:
        if given is not None and not parse_duration(given):
            raise ValueError("give a duration above zero, such as 7d")
        return given
