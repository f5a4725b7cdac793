"""Any message to its devices, times and named values. It needs no model, so `inspect` uses it too."""

from gateway.errors import BadMessageError
from gateway.wire.messages import REDELIVERED
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.documents import JsonParser, load_json
from gateway.wire.payloads.influx import InfluxParser
from gateway.wire.payloads.parts import Fields, Parser, flatten
from gateway.wire.payloads.positional import BINARY, binary_parser, parse_numbers
from gateway.wire.payloads.senml import parse_senml
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.payloads.times import SURELY_SET, AmbiguousTime, RepeatedHour, is_unset
from gateway.wire.topics import TopicCache

_MOST_PARTS = 10_000

NamedPart = tuple[str, int | None, Fields | None]
_Topic = tuple[str, str, str | None]  # as text, and the device and the channel that it names


class MessageReader:
    def __init__(self, settings: PayloadSettings, births: Births) -> None:
        self.pattern = settings.pattern
        self._parse = self._parser(settings)
        self._sparkplug = None
        if self.pattern.sparkplug:
            from gateway.wire.payloads.sparkplug import SparkplugParser  # protobuf takes 3 MB

            self._sparkplug = SparkplugParser(settings, births)
        self._within_topic = settings.mapping.within_topic
        self._topics, self._repeated_hour = TopicCache[_Topic](), RepeatedHour(settings.max_devices)

    def read(self, topic: bytes, payload: bytes, arrival: int, flags: int) -> list[NamedPart]:
        """The message's parts, each with its device named. A negative time is that long before the arrival."""
        text, device, channel = self._topics.get(topic) or self._topics.remember(topic, self._read_topic(topic))
        if self._sparkplug:
            parts = self._sparkplug.parse(text, payload, resent=bool(flags & REDELIVERED))
        elif not (parts := self._parse(text, payload)):
            if payload.strip(b"[] \r\n"):
                raise BadMessageError("keep_alive", "the message has none of the records that hold values")
            raise BadMessageError("no_values", "the message is empty")
        if len(parts) > _MOST_PARTS:
            raise BadMessageError("size", f"the message holds more than {_MOST_PARTS:,} readings")
        named: list[NamedPart] = []
        for name, time, fields in parts:
            if channel is not None and fields:
                fields = _under(channel, fields)
            name = device if name is None else f"{device}/{name}" if self._within_topic else name
            if type(time) is AmbiguousTime:
                time = self._repeated_hour.resolve(name, time, arrival)
            named.append((name, time, fields))
        return named

    def _read_topic(self, topic: bytes) -> _Topic:
        try:
            text = topic.decode()
        except UnicodeDecodeError:
            raise BadMessageError("topic", "the topic is not UTF-8") from None
        return (text, "", None) if self.pattern.sparkplug else (text, *self.pattern.names(text))

    def _parser(self, settings: PayloadSettings) -> Parser:
        pattern, in_topic = self.pattern, self.pattern.has_device
        if settings.format in BINARY:
            return binary_parser(settings.format, settings.byte_order)
        match settings.format:
            case "numbers":
                return lambda _, payload: parse_numbers(payload)
            case "senml":
                return lambda _, payload: parse_senml(load_json(payload), in_topic)
            case "influx":
                return InfluxParser(settings.mapping, in_topic).parse
        return JsonParser(settings.mapping, settings.zone, pattern.has_channel).parse


def refuse_control(parts: list[NamedPart]) -> None:
    """Call once any deaths among the parts have been taken."""
    for _, _, fields in parts:
        if fields is not None:
            return
    raise BadMessageError("control", "a birth, a death or a command, with no values")


def time_of(time: int | None, arrival: int) -> int:
    """When a part was measured, as well as can be known."""
    if time is None or time < 0:
        return arrival + (time or 0)
    return arrival if time < SURELY_SET and is_unset(time) else time


def _under(channel: str, fields: Fields) -> Fields:
    """The topic names a lone value, and is the first step in the path of several."""
    if isinstance(fields, list):
        return {channel: fields[0]} if len(fields) == 1 else flatten({channel: fields})
    return {channel: fields[""]} if "" in fields else flatten({channel: fields})
