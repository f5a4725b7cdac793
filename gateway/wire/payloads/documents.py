"""JSON payloads, read through one declarative mapping."""

from datetime import tzinfo
from typing import Any

from pydantic_core import from_json

from gateway.errors import BadMessageError
from gateway.names import listed
from gateway.wire.payloads.parts import Fields, Part, flatten
from gateway.wire.payloads.paths import Find, finder, time_finder
from gateway.wire.payloads.settings import Mapping
from gateway.wire.payloads.tags import TagReader
from gateway.wire.payloads.times import parse_time

_SWITCH = {"true": True, "false": False}


def load_json(payload: bytes) -> Any:
    """The one JSON parser for payloads. It reads NaN, which devices send, and limits nesting."""
    try:
        return from_json(payload)
    except ValueError as error:
        # Firmware often sends the NUL that ends its string, and Windows a byte-order mark.
        if (trimmed := payload.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0")) != payload and b"\xbb\xbf" not in trimmed:
            return load_json(trimmed)
        raise BadMessageError("json", f"not JSON ({error}); for another form, set --format") from None


def plain_fields(reading: Any) -> Any:
    """A reading's channels where no mapping places them: its `values` if that is a list or an object, else itself."""
    values = reading.get("values") if type(reading) is dict else None
    return values if type(values) is list or type(values) is dict else reading


class JsonParser:
    """`single` says that the topic names the channel, so that a payload may be one bare value."""

    def __init__(self, mapping: Mapping, zone: tzinfo | None, single: bool) -> None:
        self._mapping, self._zone, self._single = mapping, zone, single
        self._readings, self._device, self._values, self._quality = (
            None if path is None else finder(path)
            for path in (mapping.readings, mapping.device, mapping.values, mapping.quality)
        )
        self._value, self._time = finder(mapping.value or "value"), time_finder(mapping.time)
        self._tags = TagReader(mapping, zone) if mapping.value and not single else None

    def parse(self, topic: str, payload: bytes) -> list[Part]:
        if self._single and payload.lstrip()[:1] not in (b"{", b"[", b'"'):
            return [(None, None, {"": _bare(payload)})]
        document, parts = load_json(payload), []
        for reading in self._readings_in(document):
            parts += self._parts(reading, document)
        return parts

    def _readings_in(self, document: Any) -> list[Any]:
        readings = self._readings(document) if self._readings else None
        if type(readings) is list:
            return readings
        of_containers = type(document) is list and document and type(document[0]) in (dict, list)
        of_tag_records = self._mapping.tag is not None and not self._mapping.values
        return document if of_containers and not of_tag_records else [readings or document]

    def _parts(self, reading: Any, document: Any) -> list[Part]:
        if type(reading) is not dict and type(reading) is not list:
            if not self._single:
                raise BadMessageError("shape", f"expected an object or a list of numbers; got {reading!r:.60}")
            return [(None, None, {"": reading})]
        values = self._values(reading) if self._values else reading
        if type(values) is not dict and type(values) is not list:
            if reading is not document:
                return []  # such as a keep-alive in a list of readings
            found = listed(map(str, reading)) if type(reading) is dict else "a list"
            raise BadMessageError("channels", f"expected values at {self._mapping.values}; got {found:.400}")
        device = self._name(self._device, reading, document) if self._device else None
        if (stamp := self._time(reading)) is None and reading is not document:
            stamp = self._time(document)
        if self._tags:
            return self._tags.parts(values, device, stamp)
        fields: Fields = values
        if self._single and type(values) is dict:
            if (value := self._value(values)) is not None or self._mapping.value or "value" in values:
                fields = {"": value}
        elif not self._values:
            fields = plain_fields(values)
        if self._quality and (mark := self._quality(reading)) is not None and mark not in self._mapping.good:
            fields = [None] * len(fields) if isinstance(fields, list) else dict.fromkeys(flatten(fields))
        return [(device, None if stamp is None else parse_time(stamp, self._zone), fields)]

    def _name(self, find: Find, reading: Any, document: Any) -> str:
        if (name := find(reading)) is None:
            name = find(document)
        if type(name) is not str and type(name) is not int:
            expected = f"expected a device's name at {self._mapping.device}"
            raise BadMessageError("device_name", f"{expected}, got {name!r:.60}")
        return str(name)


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
