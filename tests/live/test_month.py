"""A month in the life of a fleet, compressed: the story of docs/fleet.md, through the real commands and a broker."""

import json

import numpy as np
import pytest

from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND, numbered_channels, rfc3339
from gateway.store.registry import Registry
from gateway.wire.frames.codec import decode, read_header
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

    def __init__(self, client):
        self._client, self._random = client, np.random.default_rng(7)
        self._types = {kind: SensorArray(seed, 8) for seed, kind in enumerate(("feed", "cooling", "booster"), 1)}
        self.offsets, self.off = {}, set()
        self.step, self.warmth, self.sent = 0, 0.0, {}
        for kind in self._types:
            for number in (1, 2, 3):
                self.install(f"{kind}-{number}")

    def install(self, pump):
        self.offsets[pump] = self._random.normal(0, 0.3, 8) + np.eye(8)[0] * 1000

    @property
    def now(self):
        return START + self.step * PERIOD * SECOND

    def run(self, steps, season=0.0):
        """The cooling pumps feel the weather, by day and night; `season` is how much warmer it gets meanwhile."""
        messages = []
        for _ in range(steps):
            self.warmth += season / steps
            weather = (self.warmth + 0.4 * np.sin(self.step * PERIOD / 86_400 * 2 * np.pi)) * np.resize([1, -1, 0.5], 8)
            for pump, offset in self.offsets.items():
                kind = pump.partition("-")[0]
                values = (self._types[kind].sample(1)[0] + offset + (kind == "cooling") * weather) * (
                    pump not in self.off
                )
                self.sent[pump, self.now] = values
                reading = {"ts": self.now // SECOND, "hours": self.step / 12} | dict(zip(CHANNELS, values, strict=True))
                messages.append((f"plant/{kind}/{pump}", json.dumps(reading)))
            self.step += 1
        self._client.publish_all(messages)


@pytest.mark.timeout(400)
def test_a_month(broker, start_service, tmp_path):
    (tmp_path / "gateway.toml").write_text(CONFIG)
    (tmp_path / "models").mkdir()
    client, plant = broker.client("pca/#"), Plant(broker.client())
    service = start_service("--broker", broker.url, "--config", "gateway.toml")

    def command(*arguments, **options):
        return run_command(*arguments, cwd=tmp_path, **options)

    def state(pump):
        return client.latest(f"pca/gateway/state/{pump}")

    def status(name):
        models = client.latest("pca/gateway/status").get("models", [])
        return next((each for each in models if each["model"].startswith(name)), {})

    def run(steps, **options):
        plant.run(steps, **options)
        service.until(lambda: len(received()) == len(plant.sent) and not service.metric("outbox_alarms"), 120)

    def received():
        headers = map(read_header, client.payloads("pca/gateway/scores"))
        return {(each.stream, each.first + row) for each in headers for row in range(each.count)}

    def alarms():
        events = {(e["id"], e["state"]): e for e in client.documents("pca/gateway/alarms/#")}.values()
        return [(e["device"], e.get("reason", e["kind"])) for e in events if e["severity"] != "advisory"]

    # Week one: no model. Learning shows its progress and survives a crash.
    plant.run(400)
    service.until(lambda: status("booster").get("learned") == 0.5)
    assert (state("feed-1")["condition"], client.latest("pca/gateway/status")["condition"]) == ("learning", "learning")
    service.kill()
    service.start()
    assert "feed: learning, 1,200 of 2,400 readings" in command("status").stdout
    run(1200)
    registry = Registry(tmp_path / "models")
    assert [registry.load(name).channels for name in registry.names()] == [CHANNELS] * 3  # without the counter
    service.reaches("devices", 9, condition="normal")

    # Week two: a pump stops and starts, and a new one joins.
    plant.off.add("feed-2")
    plant.install("booster-4")
    run(100)
    service.until(lambda: [state(pump).get("condition") for pump in ("feed-2", "booster-4")] == ["stopped", "learning"])
    plant.off.clear()
    run(700)
    service.reaches("devices", 10, condition="normal")
    assert alarms() == []

    # Week three: a sensor fails, and is replaced by one with another offset.
    failed = plant.now
    plant.offsets["feed-1"][4] += 3
    run(100)
    assert alarms() == [("feed-1", "bias")]
    assert "feed-1 (feed@v1): alarm" in command("status").stdout
    command("shelve", "feed-1", "--for", "8h")
    whole = plant.offsets["feed-1"].copy()
    plant.offsets["feed-1"][6] = np.nan  # unplugged during the work
    service.kill()
    service.start()
    run(100)
    assert ("feed-1", "missing") not in alarms()
    plant.offsets["feed-1"] = whole - 5 * np.eye(8)[4]
    run(100)
    command("rebaseline", "feed-1", "--channel", "ch05")
    service.kill()
    service.start()
    command("shelve", "feed-1", "--for", "0")
    mended = plant.now
    run(300)
    assert (state("feed-1")["condition"], state("feed-1")["alarms"]) == ("normal", [])
    assert [pump for pump, _ in alarms()] == ["feed-1"] * 2

    # Week four: the season turns. The gateway fits a candidate, and a person promotes it.
    run(2000, season=1.5)
    run(1500)
    service.until(lambda: status("cooling")["candidate"] == "cooling@v2")
    assert (status("cooling")["stale"], status("feed")["stale"]) == (True, False)
    run(100)
    service.until(lambda: service.metric("shadow_reading_bytes", version="cooling@v2"))
    active, candidate = json.loads(command("status", "--json").stdout)["models"][1]["shadow"]
    assert candidate["over_limit"] < active["over_limit"] / 5
    assert candidate["error"] < 0.7 * active["error"]
    # This season stays mostly within the bounds, so it costs the old model hardly a byte.
    assert 0.8 < candidate["bytes_per_reading"] / active["bytes_per_reading"] < 1.15
    before = alarms()
    assert len(before) == 2
    command("models", "promote", "cooling", "v2")
    service.until(lambda: status("cooling")["model"] == "cooling@v2")
    run(700)
    assert alarms() == before
    assert not status("cooling")["stale"]

    # The history serves a refit, without the days of the bad sensor.
    fit = command(
        "fit",
        "state",
        "--name",
        "feed",
        "--config",
        "gateway.toml",
        "--without",
        f"{rfc3339(failed)}..{rfc3339(mended)}",
    )
    assert f"The history has {3 * plant.step:,} readings" in fit.stdout
    origin = registry.load("feed@v2").fitted_on
    assert (origin.rows + origin.rows_set_aside, origin.running) == (3 * (plant.step - 300), "speed > 500")

    # Every reading of the month came upstream, and old frames still decode.
    service.stop()
    found = {}
    for payload in client.payloads("pca/gateway/scores"):
        model = registry.load(read_header(payload).model_ref)
        readings = decode(payload, model).readings
        for device, time, values in zip(readings.device, readings.time.tolist(), readings.values, strict=True):
            found[key := (readings.names[device], time)] = values
            assert not (np.abs(values - plant.sent[key]) > 5 * model.pca.residual_sd).any()
    assert found.keys() == plant.sent.keys()
