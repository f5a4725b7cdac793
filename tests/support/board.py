"""The service's numbers, fed by hand on a clock that the test moves."""

from contextlib import closing
from dataclasses import replace

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from gateway.detect.alarms import Action, AlarmLog, Channel, Event
from gateway.detect.findings import Judged
from gateway.detect.textbook import Textbook
from gateway.engine.framing import Scored
from gateway.health import Health
from gateway.offline.synthetic import device_names
from gateway.records import SECOND, Readings
from gateway.store.alarms import mark_saved, write_log
from gateway.store.database import DATABASE, connect
from gateway.web.board import Board
from gateway.web.history.buffer import Scoring
from gateway.web.history.store import History
from gateway.web.metrics import PREFIX, GatewayCollector
from gateway.web.stats import Stats
from tests.support.data import readings_of


class FedStats:
    def __init__(self, model, devices, folder=None, quota=256_000_000):
        """With a state `folder` it has a history, and `save_log` puts the alarms there."""
        self.model, self.names, self.now, self.folder = model, [], 1000.0, folder
        self.history = History(folder, quota) if folder else None
        self.detector = Textbook(model.pca)  # which expects the same of a reading whatever came before
        self.log = AlarmLog(lambda: round(self.now * SECOND))
        self.board = Board(self.log, lambda: self.now, self.history)
        self.stats, self.health = Stats("1.0", board=self.board), Health("scoring", ready=True)
        self.grow(devices)

    def grow(self, devices):
        for name in device_names(devices)[len(self.names) :]:
            self.names.append(name)
            self.show(name, "normal")

    def show(self, device, condition, model=None, size=None):
        sizes = {alarm.raised.id: {"text": size} for alarm in self.log.of(device) if size}
        ref = self.model.ref if model is None else model
        self.board.show(device, {"model": ref, "condition": condition, "sizes": sizes})

    def commit(self, values, after=0.5):
        """The rows are dealt out to the devices in turn."""
        self.now += after
        dealt = readings_of(values, len(self.names))
        return self.feed(Readings(self.names, dealt.device, dealt.time, values))

    def feed(self, readings):
        projection = self.model.pca.project(readings.values)
        scored = Scored(readings, projection.scores, projection.q, projection.t2)
        self.stats.count_scored(self.model, scored)
        self.board.remember(Scoring(self.model, False, scored, [Judged(readings, self.detector.band(readings))]))
        return projection

    def save_log(self):
        with closing(connect(self.folder / DATABASE)) as database, database:
            write_log(database, self.log)
        mark_saved(self.log)
        self.board.revision += 1

    def alarm(self, device, kind="bias", severity="warning", condition="alarm", shelved=False, size=None, **more):
        channels = () if kind == "silent" else (Channel(name="ch05", observed=4, expected=1),)
        event = Event(
            device=device,
            kind=kind,
            severity=severity,
            channels=channels,
            time="2026-03-10T08:00:00Z",
            model=self.model.ref,
            q=1,
            q_limit=1,
            message=f"{device} has a {kind} fault.",
        )
        if shelved:
            self.log.note(device, Action("shelve", "ann", 0, until=1 << 60))
        event = self.log.raise_alarm(
            f"{kind}{severity}", replace(event, **more), worse=kind == "bias" and severity == "critical"
        )
        self.show(device, condition, size=size)
        return event

    def clear(self, event, **more):
        cleared = replace(event, state="cleared", reason="recovered", message="Mended.", **more)
        self.log.clear(self.log.active[event.device][f"{event.kind}{event.severity}"], cleared)
        self.show(event.device, "normal")

    def scrape(self, most=250):
        return generate_latest(GatewayCollector(self.stats, self.health, most)).decode()

    def series(self, name, most=250, by="device"):
        return {
            sample.labels.get(by): sample.value
            for family in text_string_to_metric_families(self.scrape(most))
            for sample in family.samples
            if sample.name == PREFIX + name
        }
