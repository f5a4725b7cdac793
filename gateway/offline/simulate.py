"""A fleet of simulated devices, and its readings on their way to a broker."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from pydantic_core import to_json

from gateway.errors import UserError
from gateway.mqtt.link import Link, wait
from gateway.offline.synthetic import SensorArray, SensorFault, device_names
from gateway.records import SECOND, Floats, Readings
from gateway.wire.messages import Messages

_WINDOW = 100  # messages awaiting the broker's receipt
_DECIMALS = 4

# Gives a fleet's next healthy readings (rows, channels), with its devices taking turns.
Sampler = Callable[[int], Floats]


def array_sampler(array: SensorArray, seed: int | None) -> Sampler:
    (random,) = np.random.default_rng(seed).spawn(1)
    return partial(array.sample, random=random)


class SimulatedFleet:
    """Devices that take turns, so that their readings are evenly spread in time."""

    def __init__(
        self, sample: Sampler, devices: int, period: float, start: int, faults: Sequence[SensorFault], seed: int | None
    ) -> None:
        self.names = device_names(devices)
        self.rate = devices / period  # readings a second, in all
        self.made = 0
        self._sample, self._start, self._faults = sample, start, faults
        # A stream apart from the sampler's, so that a fault changes nothing but its own cells.
        self._fault_noise = np.random.default_rng(seed).spawn(2)[1]

    def next(self, count: int) -> Readings:
        rows = np.arange(self.made, self.made + count)
        self.made += count
        step, device = np.divmod(rows, len(self.names))
        values = self._sample(count)
        for fault in self._faults:
            fault.apply(values, device, step, self._fault_noise)
        times = self._start + np.round(rows * SECOND / self.rate).astype(np.int64)
        return Readings(self.names, device, times, values.round(_DECIMALS))


def publish(
    fleet: SimulatedFleet,
    link: Link,
    topic: str,
    encode: Callable[[Readings], list[bytes]],
    total: float,
    carry_on: Callable[[Messages], bool],
    speed_up: float = 1,
    overdue: float = 0,
) -> None:
    """Publishes `total` more readings at QoS 1, `speed_up` times as fast as they are dated.

    The first `overdue` go as fast as the broker takes them. `carry_on` sees what the link receives, and can end it.
    """
    rate, before = fleet.rate * speed_up, fleet.made
    total += before
    while not link.ready and carry_on(link.step()):
        if link.problem:
            raise UserError(link.problem)
        wait([link], 0.1)
    began, flying, current = time.monotonic(), 0, link.connection
    while (fleet.made < total or flying) and carry_on(link.step()):
        connection = link.connection
        if connection is not current:
            flying, current = 0, connection
        due = before + overdue + (time.monotonic() - began) * rate + 1
        if connection:
            connection.acknowledge()
            flying -= len(connection.receipts)
            if refusal := next((code for _, code in connection.receipts if code.is_failure), None):
                raise UserError(f"{link.endpoint} refuses {topic}: {refusal}. Check its access list.")
            connection.receipts.clear()
            room = min(_WINDOW, connection.max_in_flight) - flying
            readings = fleet.next(max(int(min(due - fleet.made, total - fleet.made, room)), 0))
            for device, payload in zip(readings.device, encode(readings), strict=True):
                connection.publish(topic.replace("{device}", fleet.names[device]), payload, qos=1)
            flying += len(readings)
        early = (fleet.made + 1 - due) / rate
        wait([link], min(early, 0.1) if early > 0 else 0.01)
    link.close()


def float32_payloads(readings: Readings) -> list[bytes]:
    return [row.tobytes() for row in readings.values.astype("<f4")]


def json_payloads(readings: Readings, channels: Sequence[str] | None = None) -> list[bytes]:
    """With `channels` each value has its name; without, the values are a list."""
    payloads = []
    for stamp, values in zip((readings.time / SECOND).tolist(), readings.values.tolist(), strict=True):
        fields = dict(zip(channels, values, strict=True)) if channels else {"values": values}
        payloads.append(to_json({"ts": stamp, **fields}, inf_nan_mode="null"))
    return payloads
