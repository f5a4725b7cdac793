"""A gateway between two brokers, to which one thing after another happens while readings flow.

A seed fixes the mishaps and their order, though not the instant at which each strikes. After each round of them the
links are mended and the books are checked.
"""

import random
import shutil
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

from gateway.offline.synthetic import SensorArray
from gateway.store.registry import Registry
from gateway.store.state import Losses
from tests.support.command import run_command
from tests.support.data import fitted
from tests.support.ledger import BOUND_SD, CLOCKS, Ledger, Sensors, events_of
from tests.support.mqtt import Mosquitto, until
from tests.support.proxy import Proxy
from tests.support.service import Service

_QUEUE = 4000  # messages, at the local broker
_ROOMY, _TINY = 256, 0.002  # --outbox-mb
_OF_READINGS = ("outbox_full", "broker_queue", "not_on_disk")  # the losses that count readings, and not occasions
_PATIENCE = 150  # seconds; a broker that hangs up again and again is left alone for a while


class Site:
    """The brokers, the sensors and the gateway, and the check of what they have done."""

    def __init__(self, folder, seed, running):
        self.folder, self.chance, self.story = folder, random.Random(seed), []
        self.broker = running.enter_context(Mosquitto(folder, f"max_queued_messages {_QUEUE}", "sys_interval 1"))
        upstream = running.enter_context(Mosquitto(folder))
        self.local_link, self.uplink = (running.enter_context(Proxy(each.port)) for each in (self.broker, upstream))
        self._publisher, self._local, self._upstream = (
            self.broker.client(),
            self.broker.client("pca/+/alarms/+"),
            upstream.client("pca/#"),
        )
        self._sensors, self.ledger = Sensors(seed), Ledger(self._upstream)
        self.settings = {"id": "gateway", "topic": "sensors/{device}/readings", "encoding": "packed"}
        self.settings |= {"sensitivity": "normal", "flush": 0.1, "outbox-mb": _ROOMY}
        self.registry = Registry(folder / "models")
        self.registry.add(self.new_model(1))
        self.possible = set()  # the causes of loss in this round, and "repeats" if a reading may be scored twice
        self.totals, self.counted = Counter(), Counter()  # for a report; the losses up to this round
        self._published, self._delivered, self._events_checked = Counter(), Counter(), set()  # likewise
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
        self.possible = {"outbox_full"} if self.settings["outbox-mb"] == _TINY else set()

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
            assert counted() == missing().total(), explain()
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
            # Q tells the deciding readings apart where their clocks cannot, unless the device is a steady one.
            causes = Counter(str(event | {"id": ""}) for event in raises if event["kind"] != "silent")
            assert max(causes.values(), default=1) == 1, f"One raise has two ids: {causes.most_common(1)}"
        self.totals.update(raises=len(raises))
        self._events_checked |= local | events.keys()


def kill(site):
    with site.down(kill=True):
        site.linger()


def kill_twice(site):
    """The second time, it is starting or has only just started."""
    site.service.kill()
    site.service.start(*site.flags, ready=False)
    site.service.logs("Live page")
    time.sleep(site.chance.uniform(0, 0.2))
    kill(site)


def restart(site):
    with site.down(kill=False):
        site.linger()


def cut_the_local_link(site):
    site.local_link.mode = site.chance.choice(["deaf", "mute", "dead"])
    site.linger()
    site.local_link.cut(site.chance.choice(["open", "down"]))


def cut_the_uplink(site):
    site.uplink.mode = site.chance.choice(["deaf", "mute", "dead"])
    site.linger()
    site.uplink.cut("down")


def restart_the_broker(site):
    with site.quiet:
        site.broker.stop()
        site.broker.start(f"max_queued_messages {_QUEUE}", "sys_interval 1")


def flood_the_broker(site):
    site.possible.add("broker_queue")
    with site.down():
        site.publish(list(CLOCKS) * (_QUEUE // len(CLOCKS) + 30))


def change_the_id(site):
    site.possible.add("repeats")  # for a moment both sessions are subscribed, so that nothing falls between them
    site.mend(site.local_link)
    with site.down():
        site.linger()
        _change(site, "id", ["gateway", "north", "south"])


def change_the_topic(site):
    """The sensors move to the new topic once the gateway has subscribed to it."""
    site.mend(site.local_link)
    with ExitStack() as moving:
        with site.down():
            site.linger()
            moving.enter_context(site.quiet)
            _change(site, "topic", ["sensors/{device}/readings", "plant/{device}", "hall/{device}/data"])
        site.service.until_ready()


def change_settings(site):
    with site.down():
        _change(site, "sensitivity", ["low", "normal", "high"])
        _change(site, "encoding", ["packed", "float32", "json"])
        site.settings["flush"] = site.chance.choice([0.1, 0.1, 2])


def shrink_the_outbox(site):
    site.possible.add("outbox_full")
    site.uplink.cut("down")
    with site.down():
        site.settings["outbox-mb"] = _TINY
    time.sleep(0.5)
    with site.down():
        site.settings["outbox-mb"] = _ROOMY


def promote_a_model(site):
    version = site.registry.next_version("pump")
    site.registry.add(site.new_model(version))
    site.registry.promote("pump", version)


def refit_the_model(site):
    """Another model under the same name and version, while frames of the first wait."""
    site.uplink.cut("down")
    site.linger()
    with site.down():
        shutil.rmtree(site.registry.folder)
        site.registry.add(site.new_model(1))


def forget_devices(site):
    site.possible.add("repeats")  # it forgets which readings it has had, too
    site.mend(site.local_link)
    [stray] = site.publish([f"tmp-{len(site.story)}"])
    site.service.until(lambda: stray.device in run_command("status", "--json", cwd=site.folder).stdout)
    site.command("forget", site.chance.choice(["tmp-*", "[st]*", "*"]))


def move_to_another_box(site):
    with site.down():
        site.command("backup", "copy.zip")
        _restore(site)


def restore_an_old_backup(site):
    """What had not been sent would go with the state that is thrown away, so everything is sent first."""
    site.command("backup", "copy.zip")
    site.linger()
    with site.quiet:
        site.check()
        with site.down():
            _restore(site)
        site.counted = site.service.until(lambda: site.service.get("/readyz")[0] == 200 and site.losses())
    site.possible.add("repeats")


def damage_the_log(site):
    _damage(site, "gateway.db-wal")


def damage_the_snapshot(site):
    _damage(site, "snapshot.npz")


def damage_the_database(site):
    _damage(site, "gateway.db")


def _change(site, name, choices):
    site.settings[name] = site.chance.choice([each for each in choices if each != site.settings[name]])


def _restore(site):
    for name in ("state", "models"):
        shutil.rmtree(site.folder / name)
    site.command("restore", "copy.zip")


def _damage(site, name):
    site.possible |= {"state_damaged", "not_on_disk", "repeats"}
    if site.chance.random() < 0.7:
        site.uplink.cut("down")
    time.sleep(0.6)
    with site.down(kill=True):
        path, how = site.folder / "state" / name, site.chance.choice(["flip", "zero", "cut", "delete"])
        content = bytearray(path.read_bytes())
        at = int(site.chance.random() * len(content))
        site.story.append(f"({how} at {at} of {len(content)})")
        match how:
            case "flip":
                content[at : at + 1] = bytes(byte ^ 0xFF for byte in content[at : at + 1])
            case "zero":
                content[at : at + 4096] = bytes(len(content[at : at + 4096]))
            case "cut":
                del content[at:]
        path.write_bytes(content)
        if how == "delete":
            path.unlink()


MISHAPS = [
    *(kill, kill_twice, restart, cut_the_local_link, cut_the_uplink, restart_the_broker, flood_the_broker),
    *(change_the_id, change_the_topic, change_settings, shrink_the_outbox, promote_a_model, refit_the_model),
    *(forget_devices, move_to_another_box, restore_an_old_backup),
    *(damage_the_log, damage_the_snapshot, damage_the_database),
]


def run_mishaps(folder, seed, count, mishaps=MISHAPS):
    """Deals `count` mishaps from a shuffled pack. Returns the totals of readings and raises."""
    with ExitStack() as running:
        site, pack = Site(folder, seed, running), []
        try:
            for left in reversed(range(count)):
                pack = pack or site.chance.sample(mishaps, len(mishaps))
                site.linger()
                site.story.append((mishap := pack.pop()).__name__)
                mishap(site)
                if not left or site.chance.random() < 0.3:
                    site.check()
            site.service.stop()
        except AssertionError as error:
            error.add_note(f"Seed {seed}: {', '.join(site.story)}")
            raise
        return site.totals
