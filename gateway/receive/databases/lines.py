"""Readings and alarms as Influx line protocol, in which no name can be taken for syntax."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import polars as pl

from gateway.receive.events import ReceivedEvent

# In microseconds. InfluxDB counts nanoseconds in 64 bits, which reach from 1677 to 2262.
LATEST = 9_200_000_000 * 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# The protocol has no escape for a line break, and its parsers disagree about backslashes and quotes. These become
# %XX, and so does a % that could be taken for one.
_UNWRITABLE = re.compile(r'[\\"\x00-\x1f\x7f]|%(?=[0-9A-F]{2})')
_RESERVED = re.compile(r"^_(?=(field|measurement|time|value|start|stop)$)")  # InfluxDB's own columns
_LONGEST_TEXT = 32_000  # bytes; with its escapes it then stays within the 64 kB that InfluxDB allows a field
_NO_VALUE = "all_missing=true"  # a line must have a field


def escaped_name(name: str) -> str:
    """For a tag's value or a field's key. Neither may be empty."""
    return re.sub("[,= ]", r"\\\g<0>", _UNWRITABLE.sub(lambda match: quote(match[0]), name)) or "%"


def reading_lines(rows: pl.DataFrame, nanoseconds: pl.Series) -> list[str]:
    """`rows` are `time, device, model`, the channels and `gateway`. A missing value has no field."""
    _, device, model, *channels, gateway = rows.get_columns()
    fields = [
        pl.when(pl.lit(values).is_finite()).then(_key(values.name) + "=" + pl.lit(values).cast(pl.String))
        for values in channels
    ]
    line = pl.concat_str(
        pl.lit("pca_readings"),
        *(f",{tag.name}=" + pl.lit(_escaped(tag)) for tag in (device, gateway, model)),
        pl.lit(" "),
        pl.concat_str(fields, separator=",", ignore_nulls=True).replace("", _NO_VALUE),
        " " + pl.lit(nanoseconds).cast(pl.String),
    )
    return pl.select(line).to_series().to_list()


def event_line(event: ReceivedEvent) -> str | None:
    """None if its time is out of range. The id is a tag, since two alarms of one device can have one time."""
    own = event.fields
    time = (own.time - _EPOCH) // timedelta(microseconds=1)
    tags = {"gateway": event.gateway, **own.model_dump(include={"device", "id", "kind", "severity", "state"})}
    series = ",".join(f"{key}={escaped_name(value)}" for key, value in sorted(tags.items()))
    fields = f"message={_quoted(own.message[: _LONGEST_TEXT // 4])}"
    if len(event.payload) <= _LONGEST_TEXT:
        fields += f",event={_quoted(event.payload.decode())}"
    return f"pca_alarms,{series} {fields} {time * 1000}" if abs(time) < LATEST else None


def _key(channel: str) -> str:
    return _RESERVED.sub("%5F", escaped_name(channel)).replace("all_missing", "all%5Fmissing")


def _escaped(names: pl.Series) -> pl.Series:
    return names.replace_strict({name: escaped_name(name) for name in names.unique()})


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", re.sub(r"[\x00-\x1f]", " ", text)) + '"'
