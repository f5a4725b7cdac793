"""A QoS 1 publisher on a bare socket, cheap enough to leave the cores to the broker and its subscriber."""

import select
import socket
import time

import numpy as np
from paho.mqtt.properties import VariableByteIntegers
from pydantic_core import to_json

from gateway.fitting import Training, fit_model
from gateway.offline.pump import CHANNELS, FIRST_TIME, Pumps, pump_history
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND, Readings
from tests.support.data import START, fitted

_CONNECT = b"\x10\x10\x00\x04MQTT\x04\x02\x00\x00\x00\x04load"
_WINDOW = 2000  # messages
_CHUNK = 20_000


def packet(topic, payload, number):
    body = len(topic).to_bytes(2) + topic + (number % 65_535 + 1).to_bytes(2) + payload
    return b"\x32" + VariableByteIntegers.encode(len(body)) + body


class Source:
    """Devices that take turns. `change(values, device, step)` may alter each chunk."""

    def __init__(self, devices=100, channels=16, form="json", change=None, seed=1, root="sensors"):
        self.devices, self.channels, self._form, self._change = devices, channels, form, change
        self._array, self._random = SensorArray(0, channels), np.random.default_rng(seed)
        self._root, self._made = root.encode(), 0

    def values(self, count):
        step, device = np.divmod(np.arange(self._made, self._made + count), self.devices)
        self._made += count
        values = self._array.sample(count, self._random)
        if self._change:
            self._change(values, device, step)
        return device.tolist(), values.round(4)

    def model(self):
        """Fitted on its next readings."""
        return fitted(self.values(4000)[1])

    def packets(self, count, start, rate):
        """The packets of each reading, whose times run from `start` at `rate` a second."""
        for first in range(0, count, _CHUNK):
            devices, values = self.values(min(_CHUNK, count - first))
            texts = to_json(values.tolist())[2:-2].split(b"],[")
            for row, (device, text) in enumerate(zip(devices, texts, strict=True)):
                stamp, topic = start + (first + row) / rate, b"%b/d%d/readings" % (self._root, device)
                if self._form == "json":
                    yield [(topic, b'{"ts":%.3f,"values":[%b]}' % (stamp, text))]
                elif self._form == "float32":
                    yield [(topic, values[row].astype("<f4").tobytes())]
                else:
                    cells = enumerate(text.split(b","), 1)
                    yield [
                        (b"%b/ch%02d" % (topic, at), b'{"ts":%.3f,"value":%b}' % (stamp, cell)) for at, cell in cells
                    ]


class PumpSource:
    """Pumps that start and stop, with named channels. Each states a time 10 seconds on, however fast it is sent."""

    _PERIOD = 10

    def __init__(self, devices=100, root="sensors"):
        self.devices, self._root, self._made = devices, root.encode(), 0
        self._pumps = Pumps(devices, self._PERIOD, seed=1)

    def model(self):
        """Fitted on two weeks of another pump of the type."""
        times, values = pump_history(0, 14, self._PERIOD)
        readings = Readings(["pump"], np.zeros(len(times), np.int64), times, values)
        return fit_model(Training(readings, CHANNELS, "simulated", timed=True), "pump", 1, START).model

    def packets(self, count, *_):
        for values in self._pumps.sample(count).tolist():
            step, device = divmod(self._made, self.devices)
            self._made += 1
            reading = {"ts": FIRST_TIME // SECOND + step * self._PERIOD} | dict(zip(CHANNELS, values, strict=True))
            yield [(b"%b/d%d/readings" % (self._root, device), to_json(reading))]


def encoded(readings):
    return (packet(*message, number) for number, message in enumerate(each for parts in readings for each in parts))


def publish(port, packets, rate=None, begin=None):
    """Sends `rate` packets a second, evenly, or else as fast as the broker confirms them."""
    packets = iter(packets)
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.sendall(_CONNECT)
        link.recv(4)
        begin, sent, confirmed, more = begin or time.time(), 0, 0, True
        while more or confirmed < 4 * sent:
            due = (time.time() - begin) * rate + 1 if rate else np.inf
            room = int(min(due, confirmed // 4 + _WINDOW)) - sent
            batch = [each for _, each in zip(range(room), packets, strict=False)]
            more = more and len(batch) >= room
            link.sendall(b"".join(batch))
            sent += len(batch)
            if rate:
                time.sleep(0.001)
            if select.select([link], [], [], 0 if rate else 0.01)[0]:
                confirmed += len(link.recv(1 << 16))
