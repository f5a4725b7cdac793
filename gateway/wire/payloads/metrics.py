"""The metrics of a Sparkplug payload, as values by name. A template's members are named as in Pump/flow."""

from collections.abc import Iterable, Iterator
from typing import Any

from gateway.errors import BadMessageError
from gateway.records import MAX_NAME
from gateway.wire.payloads.births import Birth
from gateway.wire.payloads.parts import Part, in_time_order
from gateway.wire.payloads.times import END_OF_TIME
from gateway.wire.proto.sparkplug_pb2 import MergedPayload, Metric, Payload

_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # Int8 to Int64 travel as unsigned
_SCALAR = {*range(1, 13), 14}  # the data types from Int8 to String, and Text
_TEMPLATE = 19
_CONTROLS = ("Node Control/", "Device Control/")
_GOOD = 192  # of the Quality property
_END = END_OF_TIME // 1000  # Sparkplug counts milliseconds


def declared(birth: Payload) -> tuple[dict[int, str], dict[str, int]]:
    """Names by alias, and types by name."""
    named = [(name, metric) for name, metric, _ in _walk(birth.metrics, {}, None, "") if name]
    aliases = {metric.alias: name for name, metric in named if metric.HasField("alias")}
    return aliases, {name: metric.datatype for name, metric in named}


def values_of(birth: Birth, message: Payload, born: bool) -> list[Part]:
    """Raises LookupError for a metric that the birth lacks."""
    if birth.device is None:
        return []
    groups: dict[int, dict[str, Any]] = {}
    sent, historical = message.timestamp, False
    for name, metric, template in _walk(message.metrics, birth.aliases, None, ""):
        if born and not name:
            continue
        datatype = birth.types[name]
        if metric.is_historical or (template and template.is_historical):
            historical = True
        elif datatype != _TEMPLATE and name != "bdSeq" and not name.startswith(_CONTROLS):
            value = _value(metric, datatype) if template is None or _is_good(template) else None
            # In a birth, a metric's own time is that of its last change.
            time = sent if born else metric.timestamp or (template and template.timestamp) or sent
            groups.setdefault(time, {})[name] = value
    if historical and not groups and not born:
        raise BadMessageError("historical", "stored values say nothing of the device's present state")
    if max(groups, default=0) >= _END:
        raise BadMessageError("time", f"cannot read the time {max(groups)}; expected epoch milliseconds")
    return in_time_order([(birth.device, time * 1000 or None, fields) for time, fields in groups.items()])


def plain_data(birth: Birth, payload: bytes, count: int) -> list[Part] | None:
    """A shortcut, explained in sparkplug.proto, for good floats by alias at one time. None for any other data."""
    message = MergedPayload.FromString(payload)
    merged = message.metrics
    # A slice makes a list in a fraction of the time that iterating takes.
    aliases, values, times = merged.alias[:], merged.double_value[:] or merged.float_value[:], merged.timestamp[:]
    if not 0 < len(aliases) == len(values) == count or (times and times != times[:1] * count):
        return None
    if merged.HasField("name") or merged.HasField("properties") or any(merged.is_historical[:] + merged.is_null[:]):
        return None
    fields: dict[Any, float] = dict(zip(map(birth.aliases.get, aliases), values))  # noqa: B905, lengths are checked
    time = (times and times[0]) or message.timestamp
    return (
        [(birth.device, time * 1000 or None, fields)] if birth.device and None not in fields and time < _END else None
    )


def _walk(
    metrics: Iterable[Metric], aliases: dict[int, str], template: Metric | None, prefix: str
) -> Iterator[tuple[str, Metric, Metric | None]]:
    """Each metric with its full name, which is empty if unknown, and the template instance that it is a member of."""
    for metric in metrics:
        own = metric.name.decode(errors="replace")
        name = prefix + own if own else aliases.get(metric.alias, "") if metric.HasField("alias") else ""
        if not metric.HasField("template_value"):
            yield name, metric, template
        elif not metric.template_value.is_definition:
            yield name, metric, template
            if 0 < len(name) < MAX_NAME:
                yield from _walk(metric.template_value.metrics, aliases, metric, name + "/")


def _value(metric: Metric, datatype: int) -> Any:
    if datatype not in _SCALAR:
        return f"(data type {datatype})"  # a date, a data set, an array or a file: text, so `inspect` can name it
    field = metric.WhichOneof("value")
    if field is None or field == "template_value" or not _is_good(metric):
        return None
    value = getattr(metric, field)
    if type(value) is int and (bits := _SIGNED_BITS.get(datatype)):
        half = 1 << bits - 1
        return (value + half) % (2 * half) - half
    return value.decode(errors="replace") if type(value) is bytes else value


def _is_good(metric: Metric) -> bool:
    if metric.HasField("properties"):
        for key, each in zip(metric.properties.keys, metric.properties.values, strict=False):
            if key == b"Quality" and each.int_value != _GOOD:
                return False
    return not metric.is_null
