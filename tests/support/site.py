"""Sensors that never pause, two brokers and a gateway between them, and the check that nothing is lost unseen."""

import random
import threading
import time
from collections import Counter
from contextlib import contextmanager

from gateway.offline.synthetic import SensorArray
from gateway.store.registry import Registry
from gateway.store.state import Losses
from tests.support.command import run_command
from tests.support.data import fitted
from tests.support.ledger import BOUND_SD, CLOCKS, Ledger, Sensors, events_of
from tests.support.mqtt import Mosquitto, until
from tests.support.proxy import Proxy
from tests.support.service import Service

QUEUE = 4000  # messages, at the local broker
BROKER_LINES = f"max_queued_messages {QUEUE}", "sys_interval 1"
ROOMY, TINY = 256, 0.002  # --outbox-mb
_OF_READINGS = ("outbox_full", "broker_queue", "not_on_disk")  # the losses that count readings, and not occasions
_OWN_MESSAGES = 20  # the gateway asks the broker for its count of drops, and a full queue drops the answers too
_PATIENCE = 150  # seconds; a broker that hangs up again and again is left alone for a while


class Site:
    def __init__(self, folder, seed, running):
        """`running` is the ExitStack that ends it all."""
        self.folder, self.chance, self.story = folder, random.Random(seed), []
        self.broker = running.enter_context(Mosquitto(folder, *BROKER_LINES))
        upstream = running.enter_context(Mosquitto(folder))
        self.local_link, self.uplink = (running.enter_context(Proxy(each.port)) for each in (self.broker, upstream))
        self._publisher, self._local, self._upstream = (
            self.broker.client(),
            self.broker.client("pca/+/alarms/+"),
            upstream.client("pca/#"),
        )
        self._sensors, self.ledger = Sensors(seed), Ledger(self._upstream)
        self.settings = {"id": "gateway", "topic": "sensors/{device}/readings", "encoding": "packed"}
        self.settings |= {"sensitivity": "normal", "flush": 0.1, "outbox-mb": ROOMY}
        self.registry = Registry(folder / "models")
        self.registry.add(self.new_model(1))
        self.possible = set()  # the causes of loss in this round, and "repeats" if a reading may be scored twice
        self.totals = Counter()  # of readings and raises, for a report
        # As they were at the end of the last round.
        self.counted = Counter()  # the gateway's losses
        self._published, self._delivered, self._events_checked = Counter(), Counter(), set()
        self._overflows = 0
        self.quiet, self._done = threading.RLock(), threading.Event()  # whoever holds the lock stops the sensors
        self.service = running.enter_context(Service(folder, *self.flags, ready=False))
        self.service.flags = ()
        self.service.until_ready()
        feeder = threading.Thread(target=self._feed)
        feeder.start()
        running.callback(feeder.join)
        running.callback(self._done.set)

    def new_model(self, version):
        array = SensorArray(0)
        array.sample(self.chance.randrange(1, 5000))
        return fitted(array.sample(2000), version=version)

    def publish(self, devices):
        with self.quiet:
            readings, payloads = zip(*map(self._sensors.read, devices), strict=True)
            for reading in readings:
                self.ledger.add(reading)
            topics = (self.settings["topic"].format(device=device) for device in devices)
            self._publisher.publish_all(zip(topics, payloads, strict=True))
        return readings

    def linger(self):
        time.sleep(self.chance.uniform(0, 0.4))

    def start(self):
        self.service.start(*self.flags, ready=False)
        self.service.until(lambda: "Scoring with" in self.service.log)

    @contextmanager
    def down(self, kill=None):
        if kill or (kill is None and self.chance.random() < 0.5):
            self.service.kill()
        else:
            self.service.stop()
        yield
        self.start()

    def command(self, *arguments):
        run_command(*arguments, cwd=self.folder)

    def mend(self, *links):
        for link in links:
            if link.mode != "open":
                link.cut()

    def losses(self):
        metrics = self.service.get("/metrics")[1].splitlines()
        lines = [line for line in metrics if line.startswith("pca_gateway_losses_total{")]
        counts = Counter({line.split('"')[1]: round(float(line.split()[-1])) for line in lines})
        assert counts.keys() == Losses.model_fields.keys()
        return counts

    def check(self):
        """Ends a round: each of its readings has been delivered or counted, and each of its alarms has arrived."""
        self.story.append("check")
        with self.quiet:
            self.mend(self.local_link, self.uplink)
            self._drain()
            self._note_overflows()
            self._check_readings()
            self._check_alarms()
        self.possible = {"outbox_full"} if self.settings["outbox-mb"] == TINY else set()

    @property
    def flags(self):
        flags = self.settings | {"broker": self.local_link.url, "upstream": self.uplink.url}
        flags |= {"bound-sd": BOUND_SD} if flags["encoding"] == "packed" else {}
        return [word for name, value in flags.items() for word in (f"--{name}", value)]

    def _feed(self):
        while not self._done.wait(0.04):
            self.publish(list(CLOCKS))

    def _drain(self):
        """Readings keep their order, so when a last one has arrived, the others have or never will."""
        last = []

        def arrived():
            last.extend(self.publish(["sound"]))
            time.sleep(0.1)
            return self.ledger.update().delivered.keys() & last

        self.service.until(arrived, _PATIENCE)
        self.service.until(lambda: self.ledger.update().delivered[last[-1]], _PATIENCE)

    def _note_overflows(self):
        """On a busy machine the queue may fill without a flood. The broker's log tells."""
        before, self._overflows = self._overflows, (self.broker.folder / "log").read_text().count("being dropped")
        if self._overflows > before:
            self.possible.add("broker_queue")

    def _check_readings(self):
        ledger, published = self.ledger, self.ledger.published - self._published

        def missing():
            return published - (ledger.update().delivered - self._delivered)

        def counted():
            return sum((self.losses() - self.counted)[cause] for cause in _OF_READINGS)

        def explain():
            devices = Counter(reading.device for reading in missing().elements())
            return f"{devices.total()} readings are missing ({devices}), and it counted {self.losses() - self.counted}."

        until(lambda: missing().total() <= counted(), 20, explain, pause=0.1)  # the broker is slow to tell of drops
        losses, twice = self.losses(), ledger.delivered - ledger.published - (self._delivered - self._published)
        assert losses >= self.counted, f"The losses went back from {+self.counted} to {+losses}."
        assert (losses - self.counted).keys() <= self.possible, f"It counted {losses - self.counted} without cause."
        assert not ledger.undecoded, f"The model of a frame never came: {ledger.undecoded[0].header}"
        assert not twice or "repeats" in self.possible, f"{twice.total()} came under two ids: {list(twice)[:3]}"
        if self.possible <= {"broker_queue"}:  # otherwise what was given up for lost may have got through
            assert counted() <= missing().total() + _OWN_MESSAGES, explain()
        self.totals.update(published=published.total(), missing=missing().total(), counted=counted())
        self.totals.update(twice=twice.total())
        self._published, self._delivered, self.counted = ledger.published.copy(), ledger.delivered.copy(), losses

    def _check_alarms(self):
        local = events_of(self._local).keys() - self._events_checked
        if "state_damaged" not in self.possible:
            until(
                lambda: local <= events_of(self._upstream).keys(),
                _PATIENCE,
                lambda: f"These events never came upstream: {local - events_of(self._upstream).keys()}",
            )
        events = events_of(self._upstream)
        raises = [event for key, event in events.items() if key[1] == "raised" and key not in self._events_checked]
        if "repeats" not in self.possible:
            causes = Counter(str(event | {"id": ""}) for event in raises if event["kind"] != "silent")
            assert max(causes.values(), default=1) == 1, f"One raise has two ids: {causes.most_common(1)}"
        self.totals.update(raises=len(raises))
        self._events_checked |= local | events.keys()
