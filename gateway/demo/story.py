"""The demo's script: which faults happen when, and the commentary in the terminal."""

import json
import logging
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from gateway.clock import wall_time
from gateway.demo.broker import embedded_broker
from gateway.fitting import Training, fit_model
from gateway.live.serve import Gateway
from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link
from gateway.offline.simulate import SimulatedFleet, array_sampler, json_payloads, publish
from gateway.offline.synthetic import FaultKind, SensorArray, SensorFault
from gateway.records import numbered_channels
from gateway.settings import Settings
from gateway.store.registry import Registry
from gateway.wire import topics
from gateway.wire.messages import Messages

_DEVICES, _RATE = 4, 20  # readings a second from each
_CHANNELS = numbered_channels(16)
_FIRST_AT, _LASTS, _EVERY = 4, 6, 16  # seconds
_SCRIPT: list[tuple[FaultKind, int, str]] = [
    ("bias", 4, "now reads 3.0 too high"),
    ("stuck", 10, "is now stuck"),
    ("noise", 1, "is now noisy"),
    ("dropout", 7, "now sends no value"),
]


def play(duration: float | None, http: str, stop: threading.Event) -> None:
    logging.getLogger("gateway").setLevel(logging.ERROR)  # the commentary shows the alarms, as a subscriber gets them
    array, now = SensorArray(), wall_time()
    history = SimulatedFleet(array_sampler(array, 1), 1, 1 / _RATE, now, [], seed=1).next(2000)
    model = fit_model(Training(history, _CHANNELS, "simulated history", timed=True), "demo", 1, now).model
    with embedded_broker() as url, TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        # Built without the environment, so that a real gateway's settings cannot point the demo at a real broker.
        settings = Settings.model_construct(
            broker=url,
            mqtt_version="3.1.1",
            id="demo",
            state=Path(folder, "state"),
            models=Path(folder),
            http=http,
            flush=2,
        )
        Registry(settings.models).add(model)
        gateway = Gateway(settings)
        serving = pool.submit(gateway.serve, stop)
        try:
            while not (gateway.health.ready or serving.done() or stop.wait(0.02)):
                pass
            if gateway.health.ready:
                faults: list[SensorFault] = []
                fleet = SimulatedFleet(array_sampler(array, 2), _DEVICES, 1 / _RATE, wall_time(), faults, seed=2)
                commentary = _Commentary(gateway, fleet, faults, url)
                alarms = topics.prefix(settings.id) + "alarms/#"
                link = Link(Endpoint.of(settings), Session("demo-devices", persistent=False), [alarms])

                def carry_on(messages: Messages) -> bool:
                    commentary.follow(messages)
                    return not (stop.is_set() or serving.done())

                publish(fleet, link, settings.topic, json_payloads, (duration or math.inf) * fleet.rate, carry_on)
        finally:
            stop.set()
        serving.result()
        if gateway.stats.scored:
            commentary.savings()


class _Commentary:
    def __init__(self, gateway: Gateway, fleet: SimulatedFleet, faults: list[SensorFault], broker: str) -> None:
        self._stats, self._fleet, self._faults = gateway.stats, fleet, faults
        self._console = Console(markup=False, highlight=False, soft_wrap=True)
        self._round = 0
        self._console.print(
            f"{_DEVICES} simulated devices send {len(_CHANNELS)} channels {_RATE} times a second; the gateway forwards "
            f"3 scores.\nBroker     {broker} (MQTT 3.1.1)\nLive page  {gateway.url}/\nCtrl-C stops the demo.\n"
        )

    def follow(self, messages: Messages) -> None:
        self._direct()
        for event in map(json.loads, messages.payloads):
            raised = event["state"] == "raised"
            label = "Advisory" if event["severity"] == "advisory" else "ALARM"
            self._say(f"{label} {event['state']} ({event['kind']}). {event['message']}", "red" if raised else "green")
            if raised and self._stats.readings_sent:
                self.savings()

    def savings(self) -> None:
        stats = self._stats
        received, sent = stats.bytes_replaced, stats.frame_bytes_sent
        self._say(
            f"{stats.readings_sent:,} readings: {received:,} bytes in, {sent:,} out. "
            f"{received - sent:,} bytes saved ({received / max(sent, 1):.1f}x fewer).",
            "cyan",
        )

    def _direct(self) -> None:
        step = self._fleet.made // _DEVICES
        kind, channel, text = _SCRIPT[self._round % len(_SCRIPT)]
        device = self._round % _DEVICES
        subject = f"{_CHANNELS[channel]} of {self._fleet.names[device]}"
        begin = (_FIRST_AT + self._round * _EVERY) * _RATE
        if not self._faults and step >= begin:
            self._faults.append(SensorFault(kind, channel, start=0, device=device))
            self._say(f"Injecting a fault: {subject} {text}.", "yellow")
        elif self._faults and step >= begin + _LASTS * _RATE:
            self._faults.clear()
            self._round += 1
            self._say(f"Mending {subject}.", "yellow")

    def _say(self, text: str, style: str) -> None:
        self._console.print(f"{self._fleet.made / self._fleet.rate:5.1f} s  {text}", style=style)
