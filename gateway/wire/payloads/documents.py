"""JSON payloads, read through one declarative mapping."""

from datetime import tzinfo
from typing import Any

from pydantic_core import from_json

from gateway.errors import BadMessageError
from gateway.names import listed
from gateway.wire.payloads.parts import Fields, Part, flatten
from gateway.wire.payloads.paths import Placed, finder, innermost, joined_finder, readings_at, time_finder
from gateway.wire.payloads.settings import Mapping
from gateway.wire.payloads.tags import TagReader, value_finder
from gateway.wire.payloads.times import parse_time

_SWITCH = {"true": True, "false": False}
_CHANNEL = "{channel}"


def load_json(payload: bytes) -> Any:
    """The one JSON parser for payloads. It reads NaN, which devices send, and limits nesting."""
    try:
        return from_json(payload)
    except ValueError as error:
        # Firmware often sends the NUL that ends its string, and Windows a byte-order mark.
        if (trimmed := payload.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0")) != payload and b"\xbb\xbf" not in trimmed:
            return load_json(trimmed)
        raise BadMessageError("json", f"not JSON ({error}); for another form, set --format") from None


class JsonParser:
    """`single` says that the topic names the channel, so that a payload may be one bare value."""

    def __init__(self, mapping: Mapping, zone: tzinfo | None, single: bool) -> None:
        self._mapping, self._zone, self._single = mapping, zone, single
        self._steps = mapping.readings.split(".") if mapping.readings else []
        self._values = finder(mapping.values) if mapping.values else None
        self._device = joined_finder(mapping.device, "/") if mapping.device else None
        self._quality = finder(mapping.quality) if mapping.quality else None
        self._value, self._time = value_finder(mapping), time_finder(mapping.time)
        self._tags = TagReader(mapping, zone) if mapping.value and not single else None

    def parse(self, topic: str, payload: bytes) -> list[Part]:
        if self._single and payload.lstrip()[:1] not in (b"{", b"[", b'"'):
            return [(None, None, {"": _bare(payload)})]
        document, parts = load_json(payload), []
        for device, nodes in self._readings_in(document):
            parts += self._parts(device, nodes)
        return parts

    def _readings_in(self, document: Any) -> list[Placed]:
        if self._steps and (found := list(readings_at(self._steps, document))):
            return found
        of_tag_records = self._mapping.tag is not None and not self._mapping.values
        if type(document) is list and not of_tag_records and (found := list(readings_at((), document, None, document))):
            return found
        return [(None, (document,))]

    def _parts(self, device: str | None, nodes: tuple[Any, ...]) -> list[Part]:
        reading, mapping = nodes[0], self._mapping
        if type(reading) is not dict and type(reading) is not list:
            if not self._single:
                raise BadMessageError("shape", f"expected an object or a list of numbers; got {reading!r:.60}")
            return [(None, None, {"": reading})]
        values = self._values(reading) if self._values else reading
        if type(values) is not dict and type(values) is not list:
            if len(nodes) > 1:
                return []  # such as a keep-alive in a list of readings
            found = listed(map(str, reading)) if type(reading) is dict else "a list"
            raise BadMessageError("channels", f"expected values at {mapping.values}; got {found:.400}")
        stamp = innermost(self._time, nodes)
        name = innermost(self._device, nodes) if self._device else None
        if self._tags:
            parts = self._tags.parts(values, reading, name, stamp)
        else:
            time = None if stamp is None else parse_time(stamp, self._zone, mapping.time_format)
            parts = [(name, time, self._fields(values, reading))]
        if self._device or device is not None:
            return [(self._name(device, name), time, fields) for name, time, fields in parts]
        return parts

    def _fields(self, values: Any, reading: Any) -> Fields:
        mapping = self._mapping
        fields: Fields = values
        if self._single and type(values) is dict:
            if (value := self._value(values)) is not None or mapping.value or "value" in values:
                fields = {"": value}
        elif not self._values and type(values) is dict and type(values.get("values")) in (list, dict):
            fields = values["values"]
        if mapping.name_by:
            fields = _renamed(fields, mapping.name_by)
        if mapping.quality and _CHANNEL in mapping.quality:
            flat = flatten(fields)
            marks = {name: flat.get(mapping.quality.replace(_CHANNEL, name)) for name in flat}
            return flat | {name: None for name, mark in marks.items() if mark is not None and mark not in mapping.good}
        if self._quality and (mark := self._quality(reading)) is not None and mark not in mapping.good:
            return [None] * len(fields) if isinstance(fields, list) else dict.fromkeys(flatten(fields))
        return fields

    def _name(self, key: str | None, name: object) -> str:
        """The device's name, from the key that its reading lies under and from the field that the mapping names."""
        if name is None and key is not None and not self._device:
            return key
        if type(name) is not str and type(name) is not int:
            expected = f"expected a device's name at {self._mapping.device}"
            raise BadMessageError("device_name", f"{expected}, got {name!r:.60}")
        return str(name) if key is None else f"{key}/{name}"


def _renamed(node: Any, keys: list[str]) -> Any:
    """Each object inside that holds one of `keys` goes under that value, in place of its own key or position."""
    if type(node) is not dict and type(node) is not list:
        return node
    children, renamed = list(node.items() if type(node) is dict else enumerate(node)), {}
    for place, child in children:
        own = [child.pop(key) for key in keys if key in child] if type(child) is dict else []
        renamed[".".join(map(str, own or [place]))] = _renamed(child, keys)
    if len(renamed) < len(children):
        raise BadMessageError("channels", f"two objects have the same {listed(keys)}, so it cannot name them")
    return renamed


def _bare(payload: bytes) -> float | str:
    try:
        return float(payload.rstrip(b"\0"))
    except ValueError:
        text = payload.decode(errors="replace")
    if text.strip().lower() in _SWITCH:
        return _SWITCH[text.strip().lower()]
    # Taking 41,5 or 41.5 bar for missing would hide a sensor that works.
    if text.lstrip("+- ")[:1].isdigit():
        raise BadMessageError("value", f"expected a number such as 41.5, got {text!r:.60}")
    return text
