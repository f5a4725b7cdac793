"""JSON payloads, read through one declarative mapping."""

from collections.abc import Callable
from datetime import tzinfo
from typing import Any

from pydantic_core import from_json

from gateway.errors import BadMessageError
from gateway.names import listed
from gateway.wire.payloads.parts import Fields, Part, flatten
from gateway.wire.payloads.settings import Mapping
from gateway.wire.payloads.times import parse_time

TIME_KEYS = ("ts", "time", "timestamp")
Find = Callable[[Any], Any]
_SWITCH = {"true": True, "false": False}


def load_json(payload: bytes) -> Any:
    try:
        return from_json(payload)
    except ValueError as error:
        # Firmware often sends the NUL that ends its string, and Windows a byte-order mark.
        if (trimmed := payload.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0")) != payload and b"\xbb\xbf" not in trimmed:
            return load_json(trimmed)
        raise BadMessageError("json", f"not JSON ({error}); for another form, set --format") from None


def quick_loader() -> Callable[[bytes], Any]:
    """`load_json` in less time, for more memory."""
    from gateway.wire.payloads.schemas import shallow_decoder  # msgspec is loaded only when needed

    decode = shallow_decoder()

    def load(payload: bytes) -> Any:
        try:
            return decode(payload)
        except ValueError:
            return load_json(payload)

    return load


def finder(path: str) -> Find:
    """Gives what lies at a path such as params.em:0.total or Power.1, or None. A key may itself hold dots."""
    key, dotted, rest = path.partition(".")
    inner = finder(rest) if dotted else None

    def find(node: Any) -> Any:
        if type(node) is dict:
            if inner is None or path in node:
                return node.get(path)
            node = node.get(key)
        elif type(node) is list and key.isdecimal() and int(key) < len(node):
            node = node[int(key)]
        else:
            return None
        return inner(node) if inner else node

    return find if path else lambda node: node


def value_finder(mapping: Mapping) -> Find:
    return finder(mapping.value or "value")


def time_finder(mapping: Mapping) -> Find:
    return _default_time if mapping.time is None else finder(mapping.time) if mapping.time else lambda _: None


class JsonParser:
    """`single` says that the topic names the channel, so that a payload may be one bare value."""

    def __init__(self, mapping: Mapping, zone: tzinfo | None, single: bool) -> None:
        self._mapping, self._zone, self._single = mapping, zone, single
        self._load = load_json if mapping == Mapping() else quick_loader()
        self._readings, self._device, self._values, self._tag, self._quality = (
            None if path is None else finder(path)
            for path in (mapping.readings, mapping.device, mapping.values, mapping.tag, mapping.quality)
        )
        self._value, self._time = value_finder(mapping), time_finder(mapping)
        self._records = None
        if mapping.value and not single:
            from gateway.wire.payloads.tags import TagReader  # it loads msgspec

            self._records = TagReader(mapping, zone)

    def parse(self, topic: str, payload: bytes) -> list[Part]:
        if self._single and payload.lstrip()[:1] not in (b"{", b"[", b'"'):
            return [(None, None, {"": _bare(payload)})]
        parts: list[Part] = []
        if self._records and self._records.load:
            try:
                document = self._records.load(payload)
                self._add_reading(parts, document, document, decoded=True)
                return parts
            except (ValueError, BadMessageError):
                pass  # a rejection, too, is made from the document as it was sent
        document = self._load(payload)
        readings = self._readings(document) if self._readings else None
        if type(readings) is not list:
            several = type(document) is list and document and type(document[0]) in (dict, list)
            readings = document if several and not (self._tag and not self._mapping.values) else [readings or document]
        for reading in readings:
            self._add_reading(parts, reading, document)
        return parts

    def _add_reading(self, parts: list[Part], reading: Any, document: Any, decoded: bool = False) -> None:
        if type(reading) is not dict and type(reading) is not list:
            if not self._single:
                raise BadMessageError("shape", f"expected an object or a list of numbers; got {reading!r:.60}")
            parts.append((None, None, {"": reading}))
            return
        values = self._values(reading) if self._values else reading
        if type(values) is not dict and type(values) is not list:
            if reading is not document:
                return  # such as a keep-alive in a list of readings
            found = listed(map(str, reading)) if type(reading) is dict else "a list"
            raise BadMessageError("channels", f"expected values at {self._mapping.values}; got {found:.400}")
        device = self._name(reading, document) if self._device else None
        if (stamp := self._time(reading)) is None and reading is not document:
            stamp = self._time(document)
        if self._records:
            parts += self._records.parts(values, device, stamp, decoded)
            return
        fields: Fields = values
        if self._single and type(values) is dict:
            if (value := self._value(values)) is not None or self._mapping.value or "value" in values:
                fields = {"": value}
        elif not self._values and type(values) is dict and type(values.get("values")) in (list, dict):
            fields = values["values"]
        if self._quality and (mark := self._quality(reading)) is not None and mark not in self._mapping.good:
            fields = [None] * len(fields) if isinstance(fields, list) else dict.fromkeys(flatten(fields))
        parts.append((device, None if stamp is None else parse_time(stamp, self._zone), fields))

    def _name(self, reading: Any, document: Any) -> str:
        assert self._device
        if (name := self._device(reading)) is None:
            name = self._device(document)
        if type(name) is not str and type(name) is not int:
            raise BadMessageError(
                "device_name", f"expected a device's name at {self._mapping.device}, got {name!r:.60}"
            )
        return str(name)


def _default_time(node: Any) -> Any:
    if type(node) is dict:
        for key in TIME_KEYS:
            if (stamp := node.get(key)) is not None:
                return stamp
    return None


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
