"""The demo's script: which faults happen when, and the commentary in the terminal."""

import json
import logging
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from gateway.clock import wall_time
from gateway.demo.broker import embedded_broker
from gateway.durations import DAY, HOUR, MINUTE
from gateway.fitting import Training, fit_model
from gateway.live.serve import Gateway
from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link
from gateway.offline.pump import CHANNELS, FIRST_TIME, UNITS, Pumps, SlowFault, SlowFaultKind
from gateway.offline.simulate import SimulatedFleet, json_payloads, publish
from gateway.settings import Settings
from gateway.store.registry import Registry
from gateway.wire import topics
from gateway.wire.messages import Messages

_PUMPS, _SEED = 3, 5
# In seconds of simulated time.
_PERIOD, _HISTORY = MINUTE, 14 * DAY
_FIRST_AT, _LASTS, _EVERY = 2 * DAY, 36 * HOUR, 3 * DAY
_SPEED_UP = 4 * HOUR  # pass in each real second
# Each fault, its growth in a day, and what to say of it. They are faster than real ones, so that nobody waits long.
_SCRIPT: list[tuple[SlowFaultKind, float, str]] = [
    ("bearing", 6, "the inboard bearing of {pump} begins to warm, by {growth} °C a day at full speed"),
    ("transmitter", 0.2, "the discharge transmitter of {pump} begins to drift, by {growth} bar a day"),
    ("wear", 4, "the impeller of {pump} begins to wear, and loses {growth}% of its head a day"),
]


def play(duration: float | None, http: str, stop: threading.Event) -> None:
    logging.getLogger("gateway").setLevel(logging.ERROR)  # the commentary shows the alarms, as a subscriber gets them
    faults: list[SlowFault] = []  # the commentary adds to them as time passes
    fleet = SimulatedFleet(Pumps(_PUMPS, _PERIOD, _SEED, faults).sample, _PUMPS, _PERIOD, FIRST_TIME, [], _SEED)
    history = fleet.next(_PUMPS * _HISTORY // _PERIOD)
    model = fit_model(Training(history, CHANNELS, "simulated history", timed=True), "demo", 1, wall_time()).model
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
            unit=UNITS,
        )
        Registry(settings.models).add(model)
        gateway = Gateway(settings)
        serving = pool.submit(gateway.serve, stop)
        try:
            while not (gateway.health.ready or serving.done() or stop.wait(0.02)):
                pass
            if gateway.health.ready:
                commentary = _Commentary(gateway, fleet, faults, url)
                alarms = topics.prefix(settings.id) + "alarms/#"
                link = Link(Endpoint.of(settings), Session("demo-devices", persistent=False), [alarms])

                def carry_on(messages: Messages) -> bool:
                    commentary.follow(messages)
                    return not (stop.is_set() or serving.done())

                total = (duration or math.inf) * _SPEED_UP * fleet.rate
                publish(
                    fleet, link, settings.topic, partial(json_payloads, channels=CHANNELS), total, carry_on, _SPEED_UP
                )
        finally:
            stop.set()
        serving.result()
        if gateway.stats.scored:
            commentary.savings()


class _Commentary:
    def __init__(self, gateway: Gateway, fleet: SimulatedFleet, faults: list[SlowFault], broker: str) -> None:
        self._stats, self._fleet, self._faults = gateway.stats, fleet, faults
        self._console = Console(markup=False, highlight=False, soft_wrap=True)
        self._round = 0
        self._console.print(
            f"{_PUMPS} simulated pumps start, stop and change speed. Each sends {len(CHANNELS)} channels a minute, and "
            f"{_SPEED_UP // HOUR} hours pass in a second.\n"
            f"The gateway has a model of their last {_HISTORY // DAY} days.\n"
            f"Broker     {broker} (MQTT 3.1.1)\nLive page  {gateway.url}/\nCtrl-C stops the demo.\n"
        )
        self._say(
            f"The pumps are healthy for {_FIRST_AT // DAY} days, while the gateway learns how they differ.", "cyan"
        )

    def follow(self, messages: Messages) -> None:
        self._direct()
        for event in map(json.loads, messages.payloads):
            raised = event["state"] == "raised"
            if not raised and event.get("escalates"):
                continue  # it clears together with the fault's first alarm, and in the same words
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

    @property
    def _elapsed(self) -> float:
        """Simulated seconds since the history ended."""
        return self._fleet.made / self._fleet.rate - _HISTORY

    def _direct(self) -> None:
        """Starts and mends the script's faults, on each pump in turn."""
        kind, growth, text = _SCRIPT[self._round % len(_SCRIPT)]
        device, begin = self._round % _PUMPS, _FIRST_AT + self._round * _EVERY
        pump = self._fleet.names[device]
        if not self._faults and self._elapsed >= begin:
            self._faults.append(SlowFault(kind, _HISTORY + begin, _LASTS, growth, device))
            self._say(f"Injecting a fault: {text.format(pump=pump, growth=growth)}.", "yellow")
        elif self._faults and self._elapsed >= begin + _LASTS:
            self._faults.clear()
            self._round += 1
            self._say(f"Mending {pump}.", "yellow")

    def _say(self, text: str, style: str) -> None:
        days, minutes = divmod(int(self._elapsed // MINUTE), DAY // MINUTE)
        self._console.print(f"Day {days + 1} {minutes // 60:02}:{minutes % 60:02}  {text}", style=style)
