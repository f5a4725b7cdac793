"""What a user may set about detection."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from gateway.durations import parse_duration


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

    @field_validator("accept_after")
    @classmethod
    def _check_duration(cls, given: str | None) -> str | None:
        if given is not None and not parse_duration(given):
            raise ValueError("give a duration above zero, such as 7d")
        return given
