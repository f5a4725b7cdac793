"""Sensors with odd clocks, and the account of what they published against what has arrived upstream."""

import json
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from gateway.model import Model
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND
from gateway.wire.frames.codec import parse
from gateway.wire.frames.frame import HASH_DIGITS
from tests.support.data import START

BOUND_SD = 0.05  # so tight that a reading can be told from every other by its values
_TOLERANCE = 0.05
_EPOCH, _YEAR = START // SECOND, 365 * 86_400

# By device, the time that it states in its nth reading.
CLOCKS = {
    "sound": lambda n: _EPOCH + n,
    "stuck": lambda n: _EPOCH,
    "coarse": lambda n: _EPOCH + n // 10,
    "unset": lambda n: n % 200,  # it counts from 1970, and reboots now and then
    "ahead": lambda n: int(time.time()) + _YEAR if n % 90 == 50 else _EPOCH + n,
    "set-back": lambda n: _EPOCH + n - n // 70 * 40,
    "timeless": lambda n: None,
}
_STEADY = ("stuck", "coarse", "timeless")  # these often send the same values again
_INTEGERS = ("coarse", "timeless")


class Reading(NamedTuple):
    device: str
    time: int | None  # None if upstream is to have the time of arrival
    values: tuple[float, ...]


class Sensors:
    """Each has a bias that comes and goes."""

    def __init__(self, seed):
        self._array, self._random = SensorArray(0), np.random.default_rng(seed)
        self._counts, self._values = Counter(), {}

    def read(self, device):
        """The next reading, and its payload. A device that is not in CLOCKS has a sound one."""
        number = self._counts[device]
        self._counts[device] += 1
        if device not in _STEADY or number == 0 or self._random.random() < 0.7:
            values = self._array.sample(1, self._random)[0]
            values[len(device)] += 6 * (number % 150 >= 110)
            self._values[device] = [round(value, None if device in _INTEGERS else 3) for value in values.tolist()]
        stated, values = CLOCKS.get(device, CLOCKS["sound"])(number), self._values[device]
        reading = Reading(device, None if device in ("unset", "timeless") else stated * SECOND, tuple(values))
        return reading, json.dumps(values if stated is None else {"ts": stated, "values": values})


class Ledger:
    """Knows only what a receiver would: the frames, and the models that came with them."""

    def __init__(self, upstream):
        self.published, self.delivered = Counter(), Counter()  # a steady device's readings are equal, so they count
        self._upstream, self._read, self._began = upstream, 0, time.time() * SECOND
        self._candidates = defaultdict(list)  # by device and time
        self._models, self._by_id = {}, {}
        self.undecoded = []  # frames whose model has not come

    def add(self, reading):
        if not self.published[reading]:
            self._candidates[reading[:2]].append(reading)
        self.published[reading] += 1

    def update(self):
        fresh = self._upstream.heard[self._read :]
        self._read += len(fresh)
        for message in fresh:
            if message.topic.endswith("/scores"):
                self.undecoded.append(parse(message.payload))
            elif "/models/" in message.topic:
                model = Model.parse(message.payload, message.topic)
                self._models[model.hash[:HASH_DIGITS]] = model
        frames, self.undecoded = self.undecoded, []
        for frame in frames:
            if model := self._models.get(frame.header.model_hash):
                self._enter(frame, model)
            else:
                self.undecoded.append(frame)
        return self

    def _enter(self, frame, model):
        readings, known = frame.readings(model), {}
        for row, (device, stamp) in enumerate(zip(readings.device, readings.time.tolist(), strict=True)):
            key = readings.names[device], None if self._began < stamp < time.time() * SECOND else stamp
            assert key in self._candidates, f"Nothing was published for {key}."
            if key not in known:
                known[key] = np.array([each.values for each in self._candidates[key]])
                if frame.encoding != "packed":  # it has the scores alone
                    known[key] = model.pca.reconstruct(model.pca.project(known[key]).scores)
            errors = np.abs(known[key] - readings.values[row]).max(axis=1)
            assert errors.min() < _TOLERANCE, f"No reading of {key} had the values {readings.values[row]}."
            reading, place = self._candidates[key][errors.argmin()], (frame.header.stream, frame.header.first + row)
            self.delivered[reading] += place not in self._by_id
            assert self._by_id.setdefault(place, reading) == reading, f"Two readings have the id {place}."


def events_of(client):
    """By id and state, in order of first arrival. Each repeat must be the same event."""
    events = {}
    for event in client.documents("pca/+/alarms/+"):
        first = events.setdefault((event["id"], event["state"]), event)
        assert event["state"] == "cleared" or first == event, f"Two raises have one id: {first} and {event}"
    return events
