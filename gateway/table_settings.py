"""What a user may set about the form of tables."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class TableSettings(BaseModel):
    """What a table may leave open."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(None, description="How to read a date like 03/04/26.")
    decimal: Literal["point", "comma"] | None = Field(None, description="The decimal mark, for a number like 1,234.")
    text_encoding: str | None = Field(None, description="For text other than Unicode or cp1252, such as cp1251.")
    sheet: str | None = Field(None, description="The sheet of a workbook to read, in place of the longest.")

    @field_validator("text_encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; examples are cp1251, shift_jis and gbk") from None
        return name
