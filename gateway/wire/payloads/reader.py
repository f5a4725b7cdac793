"""Any message to its devices, times and named values. It needs no model, so `inspect` uses it too."""

from gateway.errors import BadMessageError
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.documents import JsonParser, load_json
from gateway.wire.payloads.influx import parse_influx
from gateway.wire.payloads.parts import Fields, Parser, flatten
from gateway.wire.payloads.positional import BINARY, binary_parser, parse_numbers
from gateway.wire.payloads.senml import parse_senml
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.payloads.sparkplug import SparkplugParser
from gateway.wire.topics import TopicCache

_MOST_PARTS = 10_000

_Topic = tuple[str, str, str | None]  # as text, and the device and the channel that it names


class MessageReader:
    def __init__(self, settings: PayloadSettings, births: Births) -> None:
        self.pattern = settings.pattern
        self._parse = self._parser(settings, births)
        self._topics = TopicCache[_Topic]()

    def read(self, topic: bytes, payload: bytes) -> list[tuple[str, int | None, Fields | None]]:
        """The message's parts, each with its device named. A negative time is that long before the arrival."""
        text, device, channel = self._topics.get(topic) or self._topics.remember(topic, self._read_topic(topic))
        parts = self._parse(text, payload)
        if len(parts) > _MOST_PARTS:
            raise BadMessageError("size", f"the message holds more than {_MOST_PARTS:,} readings")
        named = []
        for name, time, fields in parts:
            if channel is not None and fields:
                fields = _under(channel, fields)
            named.append((device if name is None else name, time, fields))
        return named

    def _read_topic(self, topic: bytes) -> _Topic:
        try:
            text = topic.decode()
        except UnicodeDecodeError:
            raise BadMessageError("topic", "the topic is not UTF-8") from None
        return (text, "", None) if self.pattern.sparkplug else (text, *self.pattern.names(text))

    def _parser(self, settings: PayloadSettings, births: Births) -> Parser:
        pattern, device_tag, in_topic = self.pattern, settings.mapping.device, self.pattern.has_device
        if settings.format in BINARY:
            return binary_parser(settings.format, settings.byte_order)
        match settings.format:
            case "numbers":
                return lambda _, payload: parse_numbers(payload)
            case "senml":
                return lambda _, payload: parse_senml(load_json(payload), in_topic)
            case "influx":
                return lambda _, payload: parse_influx(payload, device_tag, in_topic)
            case "sparkplug":
                return SparkplugParser(pattern, births, 2 * settings.max_devices).parse
        return JsonParser(settings.mapping, settings.zone, pattern.has_channel).parse


def _under(channel: str, fields: Fields) -> Fields:
    """The topic names a lone value, and is the first step in the path of several."""
    if isinstance(fields, list):
        return {channel: fields[0]} if len(fields) == 1 else flatten({channel: fields})
    return {channel: fields[""]} if "" in fields else flatten({channel: fields})
