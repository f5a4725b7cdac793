"""What a capture holds when read with given settings: devices, channels, rates and rejections."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gateway.errors import BadMessageError
from gateway.records import MAX_CHANNELS, SECOND
from gateway.survey.capture import Heard
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.named import NamedReader, Row
from gateway.wire.payloads.parts import IGNORED
from gateway.wire.payloads.settings import PayloadSettings

_LEAST_STEPS = 5  # before a channel is called constant or a counter


@dataclass
class ChannelTally:
    values: int = 0
    bad: int = 0
    low: float = math.inf
    high: float = -math.inf
    steps: Counter[int] = field(default_factory=Counter)  # by the sign of the change
    longest_gap: float = 0.0  # seconds
    last: dict[str, tuple[int, float]] = field(default_factory=dict)  # by device

    def add(self, device: str, time: int, value: float) -> None:
        if math.isnan(value):
            self.bad += 1
            return
        self.values += 1
        self.low, self.high = min(self.low, value), max(self.high, value)
        if device in self.last:
            then, before = self.last[device]
            self.steps[(value > before) - (value < before)] += 1
            self.longest_gap = max(self.longest_gap, (time - then) / SECOND)
        self.last[device] = time, value

    @property
    def flag(self) -> str:
        if self.steps.total() < _LEAST_STEPS or self.steps[-1]:
            return ""
        return "counter" if self.steps[1] >= _LEAST_STEPS else "" if self.steps[1] else "constant"


class Census:
    def __init__(self, heard: Iterable[Heard], settings: PayloadSettings) -> None:
        self._heard, self.settings = heard, settings
        self.channels: dict[str, ChannelTally] = {}
        self.devices: Counter[str] = Counter()  # and their messages' parts
        self.rejections: Counter[str] = Counter()
        self.examples: dict[str, str] = {}  # of each reason
        self.retained = 0
        seen: dict[str, ChannelTally] = {}
        for device, time, values in self.rows(retained=True):
            self.devices[device] += 1
            for name, value in values.items():
                if name in seen or len(seen) < 4 * MAX_CHANNELS:
                    (seen.get(name) or seen.setdefault(name, ChannelTally())).add(device, time, value)
        self.channels = {name: channel for name, channel in seen.items() if channel.values}

    @property
    def fill(self) -> float:
        """The share of the channels that the average message gives."""
        given = sum(channel.values + channel.bad for channel in self.channels.values())
        return given / max(sum(self.devices[name] for each in self.channels.values() for name in each.last), 1)

    def rows(self, retained: bool) -> Iterator[Row]:
        """Reads the capture again, as the service would."""
        reader, devices = NamedReader(self.settings, Births()), DeviceRegistry(self.settings.max_devices)
        self.rejections, self.retained = Counter(), 0
        for heard in self._heard:
            self.retained += heard.retained
            if heard.retained and not retained:
                continue
            try:
                for row in reader.read(heard.topic, heard.payload, heard.time):
                    devices.index(row[0])
                    yield row
            except BadMessageError as error:
                if error.reason in IGNORED:
                    continue
                self.rejections[error.reason] += 1
                self.examples.setdefault(error.reason, f"{heard.topic.decode(errors='replace')[:200]!r}: {error}")
