"""Sparkplug B: births declare names, types and aliases; data brings changes; a death ends it all."""

from operator import itemgetter
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from gateway.errors import BadMessageError
from gateway.wire.payloads.births import Birth, Births
from gateway.wire.payloads.parts import Part, in_time_order
from gateway.wire.topics import TopicPattern

# The fields of sparkplug_b.proto that are read: name, number and type. A list of a type is a repeated field.
_SCHEMA: dict[str, list[tuple[str, int, str | list[str]]]] = {
    "PropertyValue": [("int_value", 3, "uint32")],
    "PropertySet": [("keys", 1, ["bytes"]), ("values", 2, ["PropertyValue"])],
    "Metric": [
        ("name", 1, "bytes"),
        ("alias", 2, "uint64"),
        ("timestamp", 3, "uint64"),
        ("datatype", 4, "uint32"),
        ("is_historical", 5, "bool"),
        ("is_null", 7, "bool"),
        ("properties", 9, "PropertySet"),
        ("int_value", 10, "uint32"),
        ("long_value", 11, "uint64"),
        ("float_value", 12, "float"),
        ("double_value", 13, "double"),
        ("boolean_value", 14, "bool"),
    ],
    "Payload": [("timestamp", 1, "uint64"), ("metrics", 2, ["Metric"])],
}
# Protobuf merges the repeats of a field that is declared single. So read as `Merged`, all the metrics become one,
# with a list for each field, and no Python object is made for each.
_SCHEMA |= {
    "Columns": [
        (name, n, "bytes" if name in ("name", "properties") else [str(kind)]) for name, n, kind in _SCHEMA["Metric"]
    ],
    "Merged": [("timestamp", 1, "uint64"), ("metrics", 2, "Columns")],
    "Counted": [("metrics", 2, ["bytes"])],
}
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # Int8 to Int64 travel as unsigned
_NUMERIC = range(1, 12)  # the data types from Int8 to Boolean
_GOOD = 192  # of the Quality property
_END = 253_402_300_800_000  # ms; the year 9999


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto", syntax="proto2")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind in fields:
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_OPTIONAL if isinstance(kind, str) else field.LABEL_REPEATED
            kind = kind if isinstance(kind, str) else kind[0]
            if kind in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, "." + kind
            else:
                field.type = getattr(field, "TYPE_" + kind.upper())
            if name == "Metric" and field_name.endswith("_value"):
                field.oneof_index = 0
        if name == "Metric":
            message.oneof_decl.add(name="value")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


Payload, _Merged, _Counted = itemgetter("Payload", "Merged", "Counted")(_message_classes())


class SparkplugParser:
    def __init__(self, pattern: TopicPattern, births: Births, most_births: int) -> None:
        self._pattern, self._births, self._most = pattern, births, most_births

    def parse(self, topic: str, payload: bytes) -> list[Part]:
        levels = topic.split("/")
        if len(levels) not in (4, 5) or (kind := levels.pop(2)[1:]) not in ("BIRTH", "DATA", "DEATH"):
            return []  # commands, and the state of hosts
        key = "/".join(levels[1:])
        birth = self._births.living.get(key)
        try:
            if birth and kind == "DATA" and (part := _plain_data(birth, payload)):
                return [part]
            message = Payload.FromString(payload)
        except DecodeError:
            raise BadMessageError("sparkplug", "the payload is not Sparkplug B's protobuf") from None
        if kind == "DATA":
            if birth is None:
                raise BadMessageError("no_birth", f"waiting for a birth of {key}; ask its edge node for a rebirth")
            return _values(birth, message, born=False)
        session = next((each.long_value or each.int_value for each in message.metrics if each.name == b"bdSeq"), None)
        if kind == "DEATH" and birth and None not in (session, birth.session) and session != birth.session:
            return []  # the will of an earlier connection
        deaths = self._bury(key, with_devices=key.count("/") == 1)
        if kind == "DEATH":
            return deaths
        if len(self._births.living) >= self._most:
            raise BadMessageError("device_limit", f"there are {self._most} births already; raise --max-devices")
        named = [(each.name.decode(errors="replace"), each) for each in message.metrics if each.name]
        aliases = {each.alias: name for name, each in named if each.HasField("alias")}
        birth = Birth(self._device(topic, key), aliases, {name: each.datatype for name, each in named}, session)
        self._births.record(key, birth)
        return deaths + _values(birth, message, born=True)

    def _bury(self, key: str, with_devices: bool) -> list[Part]:
        """A node's death or new birth is also the death of its devices."""
        living, deaths = self._births.living, []
        for each in [each for each in living if each.startswith(key + "/")] + [key] if with_devices else [key]:
            if birth := living.get(each):
                self._births.record(each, None)
                deaths += [birth.device] if birth.device else []
        return [(device, None, None) for device in deaths]

    def _device(self, topic: str, key: str) -> str | None:
        try:
            device, _ = self._pattern.names(topic)
        except BadMessageError:
            return None
        return device if self._pattern.has_device else key


def _plain_data(birth: Birth, payload: bytes) -> Part | None:
    """The commonest data, in a third of the time: good floats by alias, all at one time. None for anything else."""
    message = _Merged.FromString(payload)
    merged, count = message.metrics, len(_Counted.FromString(payload).metrics)
    # A slice makes a list in a fraction of the time that iterating takes.
    aliases, values, times = merged.alias[:], merged.double_value[:] or merged.float_value[:], merged.timestamp[:]
    if not len(aliases) == len(values) == count or (times and times != times[:1] * count):
        return None
    if merged.HasField("name") or merged.HasField("properties") or any(merged.is_historical[:] + merged.is_null[:]):
        return None
    fields: dict[Any, float] = dict(zip(map(birth.aliases.get, aliases), values))  # noqa: B905, lengths are checked
    time = (times and times[0]) or message.timestamp
    return (birth.device, time * 1000 or None, fields) if birth.device and None not in fields and time < _END else None


def _values(birth: Birth, message: Any, born: bool) -> list[Part]:
    if birth.device is None:
        return []
    groups: dict[int, dict[str, Any]] = {}
    aliases, types, sent = birth.aliases, birth.types, message.timestamp
    for metric in message.metrics:
        name = metric.name.decode(errors="replace") or (aliases.get(metric.alias) if metric.HasField("alias") else None)
        if name is None or (datatype := types.get(name)) is None:
            raise BadMessageError("no_birth", f"the birth of {birth.device} lacks a metric; ask its node for a rebirth")
        if metric.is_historical or datatype not in _NUMERIC or name == "bdSeq" or name.startswith("Node Control/"):
            continue
        field = metric.WhichOneof("value")
        value = None if field is None or metric.is_null else getattr(metric, field)
        if type(value) is int and (bits := _SIGNED_BITS.get(datatype)):
            half = 1 << bits - 1
            value = (value + half) % (2 * half) - half
        if metric.HasField("properties"):
            for key, each in zip(metric.properties.keys, metric.properties.values, strict=False):
                if key == b"Quality" and each.int_value != _GOOD:
                    value = None
        # In a birth, a metric's own time is that of its last change.
        groups.setdefault(sent if born else metric.timestamp or sent, {})[name] = value
    if max(groups, default=0) >= _END:
        raise BadMessageError("time", f"cannot read the time {max(groups)}; expected epoch milliseconds")
    return in_time_order([(birth.device, time * 1000 or None, fields) for time, fields in groups.items()])
