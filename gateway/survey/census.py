"""What a capture holds when read with given settings: devices, channels, rates and rejections."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gateway.errors import BadMessageError
from gateway.records import MAX_CHANNELS, MAX_NAME, MAX_VALUE, SECOND
from gateway.survey.capture import Heard
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.documents import TIME_KEYS
from gateway.wire.payloads.parts import flatten, number
from gateway.wire.payloads.reader import MessageReader
from gateway.wire.payloads.roster import Roster
from gateway.wire.payloads.settings import PayloadSettings

Row = tuple[str, int, dict[str, float]]  # device, time, and values with NaN for bad ones

_LEAST_STEPS = 5  # before a channel is called constant or a counter


@dataclass
class Channel:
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
        self.channels: dict[str, Channel] = {}
        self.devices: Counter[str] = Counter()  # and their messages' parts
        self.rejections: Counter[str] = Counter()
        self.examples: dict[str, str] = {}  # of each reason
        self.retained = 0
        seen: dict[str, Channel] = {}
        for device, time, values in self.rows(retained=True):
            self.devices[device] += 1
            for name, value in values.items():
                if name in seen or len(seen) < 4 * MAX_CHANNELS:
                    (seen.get(name) or seen.setdefault(name, Channel())).add(device, time, value)
        self.channels = {name: channel for name, channel in seen.items() if channel.values}

    @property
    def fill(self) -> float:
        """The share of the channels that the average message gives."""
        given = sum(channel.values + channel.bad for channel in self.channels.values())
        return given / max(sum(self.devices[name] for each in self.channels.values() for name in each.last), 1)

    def rows(self, retained: bool) -> Iterator[Row]:
        """Reads the capture again, as the service would."""
        settings, mapping = self.settings, self.settings.mapping
        reader, roster = MessageReader(settings, Births()), Roster(settings.max_devices)
        roles = {*TIME_KEYS, mapping.time, mapping.device, mapping.quality}
        renamed = {name: channel for channel, name in mapping.channels.items()}
        self.rejections, self.retained = Counter(), 0
        for heard in self._heard:
            self.retained += heard.retained
            if heard.retained and not retained:
                continue
            try:
                for device, time, fields in reader.read(heard.topic, heard.payload):
                    values = {
                        renamed.get(name, name): self._number(value)
                        for name, value in flatten(fields or {}).items()
                        if name not in roles and type(value) is not bool and 0 < len(name) <= MAX_NAME
                    }
                    if values:
                        roster.index(device)
                        yield device, time if time is not None and time >= 0 else heard.time + (time or 0), values
            except BadMessageError as error:
                self.rejections[error.reason] += 1
                self.examples.setdefault(error.reason, f"{heard.topic.decode(errors='replace')[:200]!r}: {error}")

    def _number(self, raw: object) -> float:
        value = number(raw)
        return value if abs(value) <= MAX_VALUE and value not in self.settings.missing else math.nan
