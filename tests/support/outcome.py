"""What reached a subscriber, with repeats dropped by their ids, against what an undisturbed run gives."""

import json

import numpy as np

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.wire.frames.codec import FrameEncoder, decode
from tests.support.data import readings_of


def eventful(array, count, devices=4):
    """Readings in which each device has a bias that comes and goes."""
    readings = readings_of(array.sample(count), devices)
    step = np.arange(count) // devices
    rows = np.flatnonzero((step + 37 * readings.device) % 500 >= 400)
    readings.values[rows, 1 + readings.device[rows] % 8] += 4
    return readings


class Heard:
    def __init__(self, client, model):
        self._client, self._model, self._read = client, model, 0
        self.readings = {}  # (device, time, values) by id
        self.events = {}  # by id and state, in order of first arrival

    def update(self):
        fresh = self._client.heard[self._read :]
        self._read += len(fresh)
        for message in fresh:
            if message.topic.endswith("/scores"):
                frame = decode(message.payload, self._model)
                header, readings = frame.header, frame.readings
                for row, values in enumerate(readings.values.tolist()):
                    reading = (readings.names[readings.device[row]], int(readings.time[row]), values)
                    assert self.readings.setdefault((header.stream, header.first + row), reading) == reading
            elif "/alarms/" in message.topic and (event := json.loads(message.payload))["kind"] != "silent":
                assert self.events.setdefault((event["id"], event["state"]), event) == event
        return self


def undisturbed_events(model, readings):
    changes = Runtime(model, DetectionSettings()).process(readings).changes
    return [(c.event.id, c.event.state, c.event.device, c.event.time, c.event.message) for c in changes]


def assert_same_events(heard, expected):
    found = [(e["id"], e["state"], e["device"], e["time"], e["message"]) for e in heard.events.values()]
    # Order is promised for each device, not between devices.
    assert sorted(found, key=lambda event: event[2]) == sorted(expected, key=lambda event: event[2])


def assert_undisturbed(service, client, model, readings):
    """Waits for the output of `readings`, then checks that each came once, in order and within its bound."""
    heard, events = Heard(client, model), undisturbed_events(model, readings)
    assert events
    service.until(lambda: len(heard.update().readings) >= len(readings) and len(heard.events) >= len(events), 150)
    service.until(lambda: service.metric("outbox_frames") + service.metric("outbox_alarms") == 0)
    assert_same_events(heard.update(), events)
    assert [index for _, index in sorted(heard.readings)] == list(range(len(readings)))
    devices, times, values = zip(*(heard.readings[key] for key in sorted(heard.readings)), strict=True)
    assert list(devices) == [readings.names[device] for device in readings.device]
    assert list(times) == readings.time.tolist()
    assert (np.abs(np.array(values) - readings.values) <= FrameEncoder(model, "packed").bounds).all()
    return heard
