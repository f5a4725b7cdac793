"""Finds out which channels the devices send, and counts their readings, before a model says what to look for."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import islice

from gateway.engine.ingest import Batch
from gateway.errors import BadMessageError
from gateway.records import MAX_CHANNELS, numbered_channels
from gateway.wire.messages import RETAINED
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.decoder import refuse_unread
from gateway.wire.payloads.named import Candidates, no_numbers
from gateway.wire.payloads.parts import flatten
from gateway.wire.payloads.reader import MessageReader, refuse_control
from gateway.wire.payloads.settings import PayloadSettings

_MOST_NAMES = 8 * MAX_CHANNELS  # a payload may use ever new keys


class ChannelCensus:
    def __init__(self, routes: Sequence[PayloadSettings], chosen: Sequence[str] = ()) -> None:
        """`chosen` are the channels to be learned, if the user has named them."""
        self.births, self._chosen = Births(), list(chosen)
        self._routes, self._readers = routes, [MessageReader(route, self.births) for route in routes]
        self._candidates = [Candidates(route) for route in routes]
        self.readings = 0  # near enough: the join decides in the end
        self.latest: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=32))  # by channel, a few values
        self.flags: dict[str, None] = {}  # the names of true/false values, unless the channels are chosen
        self._rows = 0
        self._lengths: Counter[int] = Counter()  # of the rows whose values are numbered
        self._counts: Counter[str] = Counter()  # by channel, the rows that have it
        self._senders: dict[str, set[str]] = defaultdict(set)  # by channel, the devices that send it
        self._rounds: dict[str, set[str]] = {}  # by device, its channels since its last reading began

    def read(
        self, route: int, topic: bytes, payload: bytes, flags: int, arrival: int, fields: Sequence[str] = ()
    ) -> list[str]:
        """Returns the devices for which the message has a number, or one of the `fields`."""
        refuse_unread(flags, settings := self._routes[route])
        heard, is_known = [], False
        parts = self._readers[route].read(topic, payload, arrival, flags)
        for device, flat in ((device, flatten(given)) for device, _, given in parts if given is not None):
            values, is_known = self._candidates[route].among(flat), device in self._rounds
            if not self._chosen and len(self.flags) < MAX_CHANNELS and bool in map(type, flat.values()):
                self.flags |= dict.fromkeys(self._candidates[route].flags_among(flat))
            if good := {name: value for name, value in values.items() if not math.isnan(value)}:
                if "ch01" in values and list(values) == numbered_channels(len(values)):
                    self._lengths[len(values)] += 1
                self._count_channels(device, good)
                if not flags & RETAINED:
                    self._count_reading(device, set(values))
            if good or any(settings.mapping.channels.get(name, name) in flat for name in fields):
                heard.append(device)
        refuse_control(parts)
        # A known device's message counts even if all its values are bad, since that is worth an alarm.
        if not heard and not is_known:
            raise no_numbers(payload)
        return heard

    def skim(self, batches: Iterable[Batch], most: int | None = None) -> None:
        """Reads up to `most` messages of each batch, and passes over bad ones."""
        for route, messages, arrival in batches:
            for topic, payload, flags, _ in islice(messages.rows(), most):
                with suppress(BadMessageError):
                    self.read(route, topic, payload, flags, arrival)

    def channels(self, devices: int) -> list[str]:
        """Those that most `devices` send; and unless values arrive apart or name themselves, most messages too."""
        apart = any(route.join or route.mapping.name_by for route in self._routes)
        common = (name for name in self._counts if 2 * len(self._senders[name]) >= devices)
        return [name for name in common if apart or 2 * self._counts[name] > self._rows]

    def likely_channels(self) -> list[str]:
        """Those that a model would have now. Until a number has come it is a nameless one, so that flags make rows."""
        return self._chosen or (self.positions() or self.channels(len(self.devices)))[:MAX_CHANNELS] or [""]

    @property
    def devices(self) -> Collection[str]:
        return self._rounds.keys()

    def positions(self) -> list[str]:
        """The channels of the list of values that most messages are, if they are."""
        return next((numbered_channels(n) for n, rows in self._lengths.items() if 2 * rows > self._rows), [])

    def _count_channels(self, device: str, values: dict[str, float]) -> None:
        self._rows += 1
        for name, value in values.items():
            if name in self._counts or len(self._counts) < _MOST_NAMES:
                self._counts[name] += 1
                self.latest[name].append(value)
                if len(self._senders[name]) < self._routes[0].max_devices:
                    self._senders[name].add(device)

    def _count_reading(self, device: str, names: set[str]) -> None:
        """A device's next reading begins when it sends a channel again."""
        seen = self._rounds.get(device)
        if seen is not None and seen.isdisjoint(names) and len(seen) <= MAX_CHANNELS:
            seen |= names
        elif seen is not None or len(self._rounds) < self._routes[0].max_devices:
            self._rounds[device] = names
            self.readings += 1
