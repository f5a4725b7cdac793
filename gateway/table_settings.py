"""What a user may set about the form of tables."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class TableSettings(BaseModel):
    """What a table may leave open."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(None, description="How to read a date like 03/04/26.")
    date_language: str | None = Field(None, description="The language of the words in dates, such as de or hr.")
    decimal: Literal["point", "comma"] | None = Field(None, description="The decimal mark, for a number like 1,234.")
    text_encoding: str | None = Field(None, description="For text other than Unicode or cp1252, such as cp1251.")
    sheet: str | None = Field(None, description="The sheet of a workbook to read, in place of the longest.")
    time_column: str | None = Field(None, description="The column of times, its parts with commas between, or none.")
    device_column: str | None = Field(None, description="The column or columns that name the device, or none.")
    tag_column: str | None = Field(None, description="The column that names each row's channel, or none.")
    value_column: str | None = Field(None, description="The column of values, in a table with one value a row.")
    quality_column: str | None = Field(None, description="The column or columns that mark bad values, or none.")

    @field_validator("date_language")
    @classmethod
    def _known_language(cls, code: str | None) -> str | None:
        if code is not None:
            from dateparser.data import language_order  # slow to load

            if code not in language_order:
                raise ValueError(f"{code!r} is not a language's code; examples are de, hr and vi")
        return code

    @field_validator("text_encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; examples are cp1251, shift_jis and gbk") from None
        return name
