"""The service's numbers, fed by hand on a clock that the test moves."""

from dataclasses import replace

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from gateway.detect.alarms import Action, AlarmLog, Channel, Event
from gateway.engine.framing import Scored
from gateway.health import Health
from gateway.offline.synthetic import device_names
from gateway.records import SECOND, Readings
from gateway.web.board import Board
from gateway.web.metrics import PREFIX, GatewayCollector
from gateway.web.stats import Stats
from tests.support.data import readings_of


class FedStats:
    def __init__(self, model, devices):
        self.model, self.names, self.now = model, [], 1000.0
        self.log = AlarmLog(lambda: round(self.now * SECOND))
        self.board = Board(self.log, lambda: self.now)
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
        dealt, projection = readings_of(values, len(self.names)), self.model.pca.project(values)
        readings = Readings(self.names, dealt.device, dealt.time, values)
        self.stats.count_scored(self.model, Scored(readings, projection.scores, projection.q, projection.t2))
        return projection

    def alarm(self, device, kind="bias", severity="warning", condition="alarm", shelved=False, size=None):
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
        event = self.log.raise_alarm(kind, event)
        self.show(device, condition, size=size)
        return event

    def clear(self, event):
        cleared = replace(event, state="cleared", reason="recovered", message="Mended.")
        self.log.clear(self.log.active[event.device][event.kind], cleared)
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
