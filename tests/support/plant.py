"""The fleet of docs/fleet.md, and a gateway that watches it through the real commands and a broker."""

import json

import numpy as np

from gateway.fitting import Training, fit_model
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND, Readings, numbered_channels
from gateway.store.registry import Registry
from gateway.wire.frames.codec import FrameEncoder, decode, read_header
from tests.support.command import run_command
from tests.support.data import START

CONFIG = """
learn = 2400
flush = 0.3

[[route]]
topic = "plant/feed/{device}"
model = "feed"
running = "speed > 500"
settle = 1000

[[route]]
topic = "plant/cooling/{device}"
model = "cooling"

[[route]]
topic = "plant/booster/{device}"
model = "booster"
"""
CHANNELS = ["speed", *numbered_channels(8)[1:]]
PERIOD = 300  # seconds; a week is about 2,000 readings of each pump


class Plant:
    """Three types of pump, each pump with offsets of its own."""

    def __init__(self):
        self._random = np.random.default_rng(7)
        self.types = {kind: SensorArray(seed, 8) for seed, kind in enumerate(("feed", "cooling", "booster"), 1)}
        self.offsets, self.off = {}, set()
        self.step, self.warmth = 0, 0.0
        for kind in self.types:
            for number in (1, 2, 3):
                self.install(f"{kind}-{number}")

    def install(self, pump):
        self.offsets[pump] = self._random.normal(0, 0.3, 8) + np.eye(8)[0] * 1000

    @property
    def now(self):
        return START + self.step * PERIOD * SECOND

    def run(self, steps, season=0.0):
        """Values by pump and time. The cooling pumps feel the weather; `season` is how much warmer it gets."""
        readings = {}
        for _ in range(steps):
            self.warmth += season / steps
            weather = (self.warmth + 0.4 * np.sin(self.step * PERIOD / 86_400 * 2 * np.pi)) * np.resize([1, -1, 0.5], 8)
            for pump, offset in self.offsets.items():
                kind = pump.partition("-")[0]
                values = self.types[kind].sample(1)[0] + offset + (kind == "cooling") * weather
                readings[pump, self.now] = values * (pump not in self.off)
            self.step += 1
        return readings

    def fit(self, registry):
        """Adds the models that the first week would have learned."""
        readings = self.run(800)
        for kind in self.types:
            names = [pump for pump in self.offsets if pump.startswith(kind)]
            rows = [(names.index(pump), time, values) for (pump, time), values in readings.items() if pump in names]
            running = ("speed > 500", 1000) if kind == "feed" else ()
            training = Training(Readings(names, *map(np.array, zip(*rows, strict=True))), CHANNELS, "", True, *running)
            registry.add(fit_model(training, kind, 1, START).model)


class Site:
    def __init__(self, folder, broker, start_service, fitted):
        (folder / "gateway.toml").write_text(CONFIG)
        (folder / "models").mkdir()
        self._folder, self._sensors, self.sent = folder, broker.client(), {}
        self.plant, self.registry, self.client = Plant(), Registry(folder / "models"), broker.client("pca/#")
        if fitted:
            self.plant.fit(self.registry)
        self.service = start_service("--broker", broker.url, "--config", "gateway.toml")

    def send(self, steps, **options):
        self.sent |= (readings := self.plant.run(steps, **options))
        messages = []
        for (pump, time), values in readings.items():
            reading = {"ts": time // SECOND, "hours": (time - START) / SECOND / 3600}
            reading |= dict(zip(CHANNELS, values, strict=True))
            messages.append((f"plant/{pump.partition('-')[0]}/{pump}", json.dumps(reading)))
        self._sensors.publish_all(messages)

    def run(self, steps, **options):
        """Returns when all of it, and its alarms, have come upstream."""
        self.send(steps, **options)
        self.service.until(lambda: self._received() == len(self.sent) and not self.service.metric("outbox_alarms"), 120)

    def crash(self):
        self.service.kill()
        self.service.start()

    def command(self, *arguments):
        return run_command(*arguments, cwd=self._folder).stdout

    def state(self, pump):
        return self.client.latest(f"pca/gateway/state/{pump}")

    def status(self, name):
        models = self.client.latest("pca/gateway/status").get("models", [])
        return next((each for each in models if each["model"].startswith(name)), {})

    def alarms(self):
        events = {(e["id"], e["state"]): e for e in self.client.documents("pca/gateway/alarms/#")}.values()
        return [(e["device"], e.get("reason", e["kind"])) for e in events if e["severity"] != "advisory"]

    def assert_all_came_upstream(self):
        """Every frame decodes with the model that it names, within that model's bound."""
        self.service.stop()
        found = {}
        for payload in self.client.payloads("pca/gateway/scores"):
            model = self.registry.load(read_header(payload).model_ref)
            readings, bounds = decode(payload, model).readings, FrameEncoder(model, "packed").bounds
            for device, time, values in zip(readings.device, readings.time.tolist(), readings.values, strict=True):
                found[key := (readings.names[device], time)] = values
                assert not (np.abs(values - self.sent[key]) > bounds).any()
        assert found.keys() == self.sent.keys()

    def _received(self):
        headers = map(read_header, self.client.payloads("pca/gateway/scores"))
        return len({(each.stream, each.first + row) for each in headers for row in range(each.count)})
