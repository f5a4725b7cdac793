"""The fields of a status that tell one gateway from another with the same id."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, ValidationError

MOST_NAMESAKES = 20

_Instance = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,64}$")]


class Identity(BaseModel):
    state: str = ""
    instance: _Instance | None = None  # random, and made with the state folder; 0.1.0 has none
    streams: list[int] = []  # those of its frames
    namesakes: list[_Instance] = Field([], max_length=MOST_NAMESAKES)  # other instances heard under its id

    @classmethod
    def of(cls, status: bytes) -> Self:
        """What is no status says nothing."""
        try:
            return cls.model_validate_json(status)
        except ValidationError:
            return cls()
