"""What a user may set about detection."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class DetectionSettings(BaseModel):
    """Each field is a flag of `run` and `score`, an environment variable and a key in gateway.toml."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    method: Literal["textbook"] = Field("textbook", description="How faults are detected.")
