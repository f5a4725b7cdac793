"""A fleet of simulated devices, and its readings on their way to a broker."""

import time
from collections.abc import Callable, Sequence

import numpy as np
from pydantic_core import to_json

from gateway.errors import UserError
from gateway.mqtt.link import Link, wait
from gateway.offline.synthetic import SensorArray, SensorFault, device_names
from gateway.records import SECOND, Readings
from gateway.wire.messages import Messages

_WINDOW = 100  # messages awaiting the broker's receipt
_DECIMALS = 4


class SimulatedFleet:
    """Devices that take turns, so that their readings are evenly spread in time."""

    def __init__(
        self, array: SensorArray, devices: int, rate: float, start: int, faults: Sequence[SensorFault], seed: int | None
    ) -> None:
        self.names = device_names(devices)
        self.rate = rate * devices  # readings a second, in all
        self.made = 0
        self._array, self._start, self._faults = array, start, faults
        # Separate streams, so that a fault changes nothing but its own cells.
        self._healthy, self._faulty = np.random.default_rng(seed).spawn(2)

    def next(self, count: int) -> Readings:
        rows = np.arange(self.made, self.made + count)
        self.made += count
        step, device = np.divmod(rows, len(self.names))
        values = self._array.sample(count, self._healthy)
        for fault in self._faults:
            fault.apply(values, device, step, self._faulty)
        times = self._start + np.round(rows * SECOND / self.rate).astype(np.int64)
        return Readings(self.names, device, times, values.round(_DECIMALS))


def publish(
    fleet: SimulatedFleet,
    link: Link,
    topic: str,
    format_name: str,
    total: float,
    carry_on: Callable[[Messages], bool],
) -> None:
    """Publishes `total` readings in real time at QoS 1. `carry_on` sees what the link receives, and can end it."""
    while not link.ready and carry_on(link.step()):
        if link.problem:
            raise UserError(link.problem)
        wait([link], 0.1)
    began, flying, current = time.monotonic(), 0, link.connection
    while (fleet.made < total or flying) and carry_on(link.step()):
        connection = link.connection
        if connection is not current:
            flying, current = 0, connection
        due = (time.monotonic() - began) * fleet.rate + 1
        if connection:
            connection.acknowledge()
            flying -= len(connection.receipts)
            if refusal := next((code for _, code in connection.receipts if code.is_failure), None):
                raise UserError(f"{link.endpoint} refuses {topic}: {refusal}. Check its access list.")
            connection.receipts.clear()
            room = min(_WINDOW, connection.max_in_flight) - flying
            readings = fleet.next(max(int(min(due - fleet.made, total - fleet.made, room)), 0))
            for device, payload in zip(readings.device, payloads(readings, format_name), strict=True):
                connection.publish(topic.replace("{device}", fleet.names[device]), payload, qos=1)
            flying += len(readings)
        early = (fleet.made + 1 - due) / fleet.rate
        wait([link], min(early, 0.1) if early > 0 else 0.01)
    link.close()


def payloads(readings: Readings, format_name: str) -> list[bytes]:
    if format_name == "float32":
        return [row.tobytes() for row in readings.values.astype("<f4")]
    rows = zip((readings.time / SECOND).tolist(), readings.values.tolist(), strict=True)
    return [to_json({"ts": stamp, "values": values}, inf_nan_mode="null") for stamp, values in rows]
