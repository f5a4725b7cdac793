"""What a user may set about detection."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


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
