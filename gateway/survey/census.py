"""What a capture holds when read with given settings: devices, channels, rates and rejections."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from gateway.engine.ingest import Ingest
from gateway.errors import BadMessageError, UserError
from gateway.records import MAX_CHANNELS, SECOND, Readings
from gateway.sentinels import sentinels_in
from gateway.survey.doubts import ambiguity
from gateway.survey.draft import draft
from gateway.survey.examples import Heard
from gateway.survey.leftovers import left_out
from gateway.wire.messages import RETAINED, Messages
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.named import Candidates, no_numbers
from gateway.wire.payloads.parts import IGNORED, flatten
from gateway.wire.payloads.reader import MessageReader, refuse_control, time_of
from gateway.wire.payloads.settings import DEFAULT_MAX_AGE, PayloadSettings

_CHANGES_ONLY = 0.9  # messages that give less than this share of the channels leave the rest to be held
_STUDIED = 2000  # messages
_LEAST_STEPS = 5  # before a channel is called constant or a counter

Row = tuple[str, int, dict[str, float]]  # device, time, and values with NaN for bad ones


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
        self._heard, self.settings = heard, settings.model_copy(update={"rebirth": False})
        self.channels: dict[str, ChannelTally] = {}
        self.devices: Counter[str] = Counter()  # and their messages' parts
        self.rejections: Counter[str] = Counter()
        self.ignored: Counter[str] = Counter()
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

    def readings(self) -> Readings:
        """What `run` would make of the first messages, with a model of all the channels."""
        ingest = Ingest(DeviceRegistry(self.settings.max_devices), [self.settings])
        ingest.read(list(self.channels), ())
        parts, _ = ingest.decode(
            (0, Messages().append(each.topic, each.payload, RETAINED * each.retained), each.time)
            for each in islice(self._heard, _STUDIED)
        )
        return Readings.concatenate([*parts, ingest.end_rounds(None)])

    def sentinels(self) -> list[float]:
        """The numbers that stand for no value. Late ones show among each channel's extremes."""
        columns = zip(self.readings().values.T, self.channels.values(), strict=True) if self.channels else ()
        return sorted({x for values, each in columns for x in sentinels_in(np.append(values, [each.low, each.high]))})

    def left_out(self) -> dict[str, list[str]]:
        return left_out(list(islice(self._heard, _STUDIED)), self.settings)

    def rows(self, retained: bool) -> Iterator[Row]:
        """Reads the capture again, as the service would."""
        reader, devices = MessageReader(self.settings, Births()), DeviceRegistry(self.settings.max_devices)
        candidates = Candidates(self.settings)
        self.rejections, self.ignored, self.retained = Counter(), Counter(), 0
        for heard in self._heard:
            self.retained += heard.retained
            if heard.retained and not retained:
                continue
            try:
                refuse_control(parts := reader.read(heard.topic, heard.payload, heard.time, 0))
                rows = [(name, time_of(time, heard.time), candidates.among(flatten(x))) for name, time, x in parts if x]
                if not any(values for *_, values in rows):
                    raise no_numbers(heard.payload)
                for row in filter(lambda row: row[2], rows):
                    devices.index(row[0])
                    yield row
            except BadMessageError as error:
                (self.ignored if error.reason in IGNORED else self.rejections)[error.reason] += 1
                self.examples.setdefault(error.reason, f"{heard.topic.decode(errors='replace')[:200]!r}: {error}")


def survey(heard: Iterable[Heard], asked: PayloadSettings) -> tuple[dict[str, Any], Census]:
    """The settings that read what was heard, and what they find in it. `heard` is gone through several times."""
    found = draft(heard, asked)
    if doubt := ambiguity(heard, asked, found):
        raise UserError(f"{doubt} Then run `inspect` again, with that file as --config.")
    drafted = asked.model_dump(exclude_unset=True) | found
    census = Census(heard, PayloadSettings(**drafted))
    if not asked.missing and (sentinels := census.sentinels()):
        drafted["missing"] = sentinels
        census = Census(heard, PayloadSettings(**drafted))
    # An object that names itself is absent because it has failed, so its values are not held.
    holds = census.settings.join is None and not census.settings.mapping.name_by
    if asked.max_age is None and holds and census.fill < _CHANGES_ONLY:
        drafted["max_age"] = DEFAULT_MAX_AGE
        census = Census(heard, PayloadSettings(**drafted))
    return drafted, census
