"""The service's numbers, fed by hand on a clock that the test moves."""

import time
from dataclasses import replace

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from gateway.detect.alarms import Channel, Event
from gateway.engine.stage import Scored
from gateway.offline.synthetic import device_names
from gateway.records import Readings
from gateway.web.board import Board
from gateway.web.metrics import PREFIX, GatewayCollector
from gateway.web.stats import Stats
from tests.support.data import readings_of


class FedStats:
    def __init__(self, model, devices):
        self.model, self.names, self.now = model, [], 1000.0
        self.board = Board(lambda: self.now)
        self.stats = Stats("1.0", time.monotonic(), ready=True, condition="scoring", board=self.board)
        self.grow(devices)

    def grow(self, devices):
        for name in device_names(devices)[len(self.names) :]:
            self.names.append(name)
            self.board.update(name, self.model.ref, "normal", [])

    def commit(self, values, after=0.5):
        """The rows are dealt out to the devices in turn."""
        self.now += after
        dealt, projection = readings_of(values, len(self.names)), self.model.pca.project(values)
        readings = Readings(self.names, dealt.device, dealt.time, values)
        self.stats.count_scored(self.model, Scored(readings, projection.scores, projection.q, projection.t2))
        return projection

    def alarm(self, device, kind="bias", severity="warning", condition="alarm", shelved=False):
        channels = () if kind == "silent" else (Channel(name="ch05", observed=4, expected=1),)
        event = Event(
            id=f"{device} {kind}",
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
        self.board.note(event)
        self.board.update(device, self.model.ref, condition, [event], shelved)
        return event

    def clear(self, event):
        self.board.note(replace(event, state="cleared", reason="recovered", message="Mended."))
        self.board.update(event.device, self.model.ref, "normal", [])

    def scrape(self, most=250):
        return generate_latest(GatewayCollector(self.stats, most)).decode()

    def series(self, name, most=250, by="device"):
        return {
            sample.labels.get(by): sample.value
            for family in text_string_to_metric_families(self.scrape(most))
            for sample in family.samples
            if sample.name == PREFIX + name
        }
