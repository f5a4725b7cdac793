"""Sparkplug B: births declare names, types and aliases; data brings changes; a death ends it all."""

from typing import Any

from google.protobuf.message import DecodeError

from gateway.errors import BadMessageError
from gateway.wire.payloads.births import Birth, Births
from gateway.wire.payloads.parts import Part, in_time_order
from gateway.wire.payloads.times import END_OF_TIME
from gateway.wire.proto.sparkplug_pb2 import MergedPayload, Payload, UnparsedPayload
from gateway.wire.topics import TopicPattern

_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # Int8 to Int64 travel as unsigned
_NUMERIC = range(1, 12)  # the data types from Int8 to Boolean
_GOOD = 192  # of the Quality property
_END = END_OF_TIME // 1000  # Sparkplug counts milliseconds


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
        deaths = self._record_death(key)
        if kind == "DEATH":
            return deaths
        if len(self._births.living) >= self._most:
            raise BadMessageError("device_limit", f"there are {self._most} births already; raise --max-devices")
        named = [(each.name.decode(errors="replace"), each) for each in message.metrics if each.name]
        aliases = {each.alias: name for name, each in named if each.HasField("alias")}
        birth = Birth(self._device(topic, key), aliases, {name: each.datatype for name, each in named}, session)
        self._births.record(key, birth)
        return deaths + _values(birth, message, born=True)

    def _record_death(self, key: str) -> list[Part]:
        """A node's death or new birth is also the death of its devices."""
        living, is_node = self._births.living, key.count("/") == 1
        devices = [each for each in living if each.startswith(key + "/")] if is_node else []
        dead = {each: living[each] for each in [*devices, key] if each in living}
        for each in dead:
            self._births.record(each, None)
        return [(birth.device, None, None) for birth in dead.values() if birth.device]

    def _device(self, topic: str, key: str) -> str | None:
        try:
            device, _ = self._pattern.names(topic)
        except BadMessageError:
            return None
        return device if self._pattern.has_device else key


def _plain_data(birth: Birth, payload: bytes) -> Part | None:
    """A shortcut, explained in sparkplug.proto, for good floats by alias at one time. None for any other data."""
    message = MergedPayload.FromString(payload)
    merged, count = message.metrics, len(UnparsedPayload.FromString(payload).metrics)
    # A slice makes a list in a fraction of the time that iterating takes.
    aliases, values, times = merged.alias[:], merged.double_value[:] or merged.float_value[:], merged.timestamp[:]
    if not len(aliases) == len(values) == count or (times and times != times[:1] * count):
        return None
    if merged.HasField("name") or merged.HasField("properties") or any(merged.is_historical[:] + merged.is_null[:]):
        return None
    fields: dict[Any, float] = dict(zip(map(birth.aliases.get, aliases), values))  # noqa: B905, lengths are checked
    time = (times and times[0]) or message.timestamp
    return (birth.device, time * 1000 or None, fields) if birth.device and None not in fields and time < _END else None


def _values(birth: Birth, message: Payload, born: bool) -> list[Part]:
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
