"""Works out which tags of line protocol name the device, and which tell its channels apart."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gateway.errors import BadMessageError
from gateway.layout import roles
from gateway.layout.roles import FlatRow
from gateway.survey.examples import Example
from gateway.wire.payloads.influx import MEASUREMENT, channels_of, lines_of, tags_of


def influx_mapping(examples: Sequence[Example]) -> dict[str, Any]:
    rows, lines = [], []
    for message, each in enumerate(examples):
        with suppress(BadMessageError):
            for series, time, fields in lines_of(each.heard.payload):
                tags = tags_of(series)
                channels = channels_of(fields, tags[MEASUREMENT])
                lines.append((tags, channels))
                labels = {key: f"={value}" for key, value in tags.items()}  # a tag is text, even if it is all digits
                rows.append(FlatRow(each.heard.topic, message, channels | labels, time))
    if not rows:
        return {}
    shared = sorted(set.intersection(*(set(tags) for tags, _ in lines)) - {MEASUREMENT})
    devices = [key for key in shared if roles.naming(key) == 2][:1]
    if not devices:
        devices = roles.identifying(rows, shared, True)
        if devices and _channels_each(rows, devices) < 2:  # channels differ in size more than devices do
            devices.remove(max(devices, key=lambda key: roles.explained(rows, key)))
    # Whatever still gives one device's channel from several series must go into the channel's name.
    keys = list(dict.fromkeys(key for tags, _ in lines for key in tags if key not in devices))
    cells = [
        FlatRow(
            (row.source, name, *map(tags.get, devices)),
            row.message,
            {"": 0} | {k: f"={tags.get(k)}" for k in keys},
            row.time,
        )
        for row, (tags, channels) in zip(rows, lines, strict=True)
        for name in channels
    ]
    name_by = sorted(roles.identifying(cells, keys, True))
    if not devices and len({row.source for row in rows}) == 1:
        devices = sorted((key for key in shared if key not in name_by), key=roles.naming)[-1:]
    return {"device": devices if len(devices) > 1 else "".join(devices)} | ({"name_by": name_by} if name_by else {})


def _channels_each(rows: list[FlatRow], tags: list[str]) -> int:
    """The most channels that any device has, if these tags name it."""
    devices = roles.grouped(rows, lambda row: (row.source, *map(row.fields.get, tags))).values()
    return max(sum(roles.is_numeric(values[0]) for values in roles.columns(each).values()) for each in devices)
