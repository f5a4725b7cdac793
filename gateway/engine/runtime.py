"""One model at work, from its first message on, whether it is being learned or is scoring.

`process` judges readings, and is all that a file needs. The service calls `receive` with messages, `settle` before
each commit, and its `framer`. The whole state follows from a `dump` and the journal entries that `settle` has returned
since, so the service recovers from a crash without writing every device's state at each commit.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from gateway.detect.alarms import AlarmLog
from gateway.detect.monitor import Change, Monitor
from gateway.detect.running import Gate
from gateway.detect.settings import DetectionSettings
from gateway.engine.appraisal import Appraisal
from gateway.engine.backlog import Backlog, Kept, as_batches
from gateway.engine.census import ChannelCensus
from gateway.engine.clocks import Clocks
from gateway.engine.framing import Framer, Scored
from gateway.engine.generations import gate_for, generation_for, parse_label
from gateway.engine.ingest import Batch, Ingest
from gateway.engine.sample import Sample, stuck_values
from gateway.engine.serials import Serials
from gateway.errors import BadMessageError, UserError
from gateway.model import Model
from gateway.pca.projection import Projection
from gateway.provisional import is_provisional
from gateway.records import Arrays, Bools, Readings, nest, pack_texts, part, unpack_texts
from gateway.wire.messages import Messages
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.decoder import COUNTED, Rejection
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings

EVERY_CHANNEL, FORGET = -1, -2  # orders, besides the number of a channel to rebaseline
_SKIMMED = 50  # messages of each batch in which to look for channels that a provisional model lacks


class Stage(Enum):
    LISTENING = auto()  # no model: messages wait in the backlog, and only silence is noticed
    SAMPLING = auto()  # a provisional model: readings go upstream, and into the sample
    SCORING = auto()


@dataclass(frozen=True)
class Outcome:
    """What a model made of some readings."""

    model: Model
    readings: Readings
    projection: Projection  # their scores, Q and T²
    running: Bools  # which of them were judged: those of running, settled machines
    changes: list[Change]


class Runtime:
    model: Model  # from the end of the stage LISTENING

    def __init__(
        self,
        model: Model | None,
        settings: DetectionSettings,
        units: Mapping[str, str] | None = None,
        *,
        name: str = "",
        stream: int = 0,
        devices: DeviceRegistry | None = None,
        learn: int | str | None = None,
    ) -> None:
        """The keywords are for the service. `name` stands for the model until there is a real one."""
        self.name, self.settings, self._learn = name, settings, learn
        self.key = stream  # in the journal; it stays when a new stream begins
        self.stage = Stage.LISTENING
        self.errors: list[Exception] = []  # one for each reading that could not be judged; the service empties it
        self.clock = 0.0  # seconds spent listening
        self.fed = False  # whether it has had a reading in this run
        self.devices = DeviceRegistry(0) if devices is None else devices
        self.ingest, self.clocks = Ingest((), self.devices), Clocks()
        self.monitor, self.appraisal, self.framer = Monitor(name, units or {}), Appraisal(), Framer(stream)
        self.backlog, self.census = Backlog(), ChannelCensus(())
        self.sample: Sample | None = None
        self.orders: list[tuple[int, int]] = []  # an operator's, by device; `settle` journals them and carries them out
        self._routes: Sequence[PayloadSettings] = ()
        self._unsettled: list[tuple[Scored, Bools]] = []  # with which of them were running
        self._heard: list[tuple[int, int]] = []  # the device and the time of what has gone into the backlog
        self._caught_up = False  # whether the unsettled readings are the backlog's
        self._serials = Serials()
        self._named = 0  # devices whose names are in the journal or the dump
        if model and is_provisional(model):
            raise UserError(f"{model.ref} only forwards readings while a model is learned. Wait for that, or fit one.")
        if model:
            self.switch(model, settings, 0)

    def process(self, readings: Readings, fresh: bool = True) -> Outcome:
        """Scores and judges one reading or more. The alarms do not depend on how a stream is cut into calls.

        Readings that have waited are not `fresh`, and do not show that their device is still reporting.
        """
        if fresh:
            self.monitor.hear(readings.names, readings.device, readings.time)
        projection, gated = self.model.pca.project(readings.values), self.monitor.gate.running(readings)
        running = np.ones(len(readings), bool) if gated is None else gated
        changes = self.monitor.observe(readings, running, projection.q if self.stage is Stage.SCORING else None)
        return Outcome(self.model, readings, projection, running, changes)

    def new_gate(self) -> Gate:
        return gate_for(self.model, self.settings)

    def new_sample(self) -> Sample:
        return Sample(len(self.channels), self._learn or 1)

    @property
    def channels(self) -> list[str]:
        return [] if self.stage is Stage.LISTENING else self.model.channels

    @property
    def taken(self) -> int:
        """Readings so far, counting each message in the backlog as one."""
        return self.framer.scored + len(self.backlog.kept)

    @property
    def births(self) -> Births:
        """What Sparkplug nodes have declared, as whatever now reads the messages has it."""
        return self.census.births if self.stage is Stage.LISTENING else self.ingest.births

    def open(self, routes: Sequence[PayloadSettings]) -> None:
        """Says how messages are to be read."""
        self._routes, self.census = routes, ChannelCensus(routes)
        if self.stage is Stage.LISTENING:
            self.census.skim(as_batches(self.backlog.kept, routes))
            # Other settings may name the devices otherwise, and the old names must not fall silent.
            named = set(self.devices.known_as(self.census.devices))
            self.orders += [(device, FORGET) for device, name in enumerate(self.devices.names) if name not in named]
        else:
            self.ingest.open(routes)

    def receive(self, batches: Sequence[Batch]) -> list[Rejection]:
        if self.stage is Stage.LISTENING:
            return [rejection for batch in batches for rejection in self._keep(*batch)]
        if self.stage is Stage.SAMPLING:
            self.census.skim(batches, _SKIMMED)
        parts, rejections = self.ingest.take(batches)
        self._take(parts)
        return rejections

    def settle(self, now: int) -> tuple[Arrays, Scored | None]:
        """Does what can wait for a commit. Returns the journal's entry, which may be empty, and the scores."""
        if self.stage is not Stage.LISTENING:
            self._take([self.ingest.end_rounds(self.clock)])
        scored = self._pass_on(now)
        entry = self._entry(scored)
        if self._tick(now) or entry:
            entry["clocks"] = np.array([self.clock, now], np.float64)
        return entry, scored

    def catch_up(self) -> list[Rejection]:
        """Scores the backlog, now that there is a model. Call it between two calls of `settle`, with nothing else."""
        parts, rejections = self.ingest.take(as_batches(self.backlog.kept, self._routes))
        self._take(parts, fresh=False)
        self._caught_up, self.backlog = bool(self.backlog.kept), Backlog()
        return rejections

    def switch(self, model: Model, settings: DetectionSettings, now: int) -> list[Change]:
        """Goes on with another model or other settings. Settle and frame everything first, and dump afterwards."""
        if self.channels and (model.ref, model.hash, settings) == (self.model.ref, self.model.hash, self.settings):
            return []
        provisional, known = is_provisional(model), self.channels
        generation, gate = generation_for(model, settings), gate_for(model, settings)
        changes = self.monitor.switch(self.name if provisional else model.ref, model.channels, generation, gate, now)
        self.model, self.settings, self.appraisal = model, settings, Appraisal()
        self.stage = Stage.SAMPLING if provisional else Stage.SCORING
        if model.channels != known:
            columns = [known.index(name) if name in known else -1 for name in model.channels]
            self.ingest.change_channels(model.channels, columns)
            self.ingest.open(self._routes)
            if self.sample:
                self.sample.change_channels(columns)
        if provisional:
            self.sample = self.sample or self.new_sample()
        elif self.sample:
            changes += [change for later in self.sample.later for change in self.process(later, False).changes]
            self.sample = None
        return changes

    def retire(self) -> None:
        """Scores what waits in the join, and clears every alarm, since nothing will watch these devices again."""
        if self.stage is not Stage.LISTENING:
            self._take([self.ingest.end_rounds(None)])
        self.backlog.dropped += len(self.backlog.kept)
        self.orders += [(device, FORGET) for device in range(len(self.devices.names))]

    @property
    def forgetting(self) -> bool:
        """Whether `drop_forgotten` has work, or will after the next `settle`."""
        return bool(self.monitor.forgotten) or any(order == FORGET for _, order in self.orders)

    def drop_forgotten(self) -> list[str]:
        """Frees what is kept for forgotten devices, and returns their names. It needs what `switch` needs."""
        names, forgotten = self.devices.names, sorted(self.monitor.forgotten)
        kept = np.delete(np.arange(len(names)), forgotten)
        if self.appraisal.shadow:
            self.appraisal.shadow.compare()  # what waits there has the old numbers
        self._serials, self._named = self._serials.keeping(kept, len(names)), len(kept)
        self.devices.keep(kept.tolist())
        self.monitor.keep(kept, self.devices.names)
        self.clocks.keep(kept)
        if self.sample:
            self.sample.keep(kept, self.devices.names)
        if self.stage is not Stage.LISTENING:
            self.ingest.keep(kept.tolist())
            self.ingest.open(self._routes)
        return [names[device] for device in forgotten]

    @property
    def lineage(self) -> list[str]:
        """The models and settings that still watch a device, oldest first and ending with the present ones."""
        methods = self.monitor.methods
        return [generation.label for generation in (*methods.earlier, methods.current) if generation.label]

    def dump(self) -> Arrays:
        """Call when everything is settled and framed."""
        own = {"names": pack_texts(self.devices.names), "clock": np.array(self.clock)}
        own |= {"stream": np.array(self.framer.stream), "scored": np.array(self.framer.scored)}
        parts = nest(monitor=self.monitor.dump(), sample=self.sample.dump() if self.sample else {})
        decoding = {} if self.stage is Stage.LISTENING else self.ingest.dump()
        return own | parts | decoding | self.backlog.dump() | self._serials.dump()

    def recover(self, lineage: Sequence[str], dump: Arrays) -> None:
        """Takes a blank runtime to the state of a dump. Then `replay` the entries after it, and `resume`."""
        if lineage:
            self.switch(*parse_label(lineage[-1]), 0)
            self.monitor.methods.earlier = [generation_for(*parse_label(label)) for label in lineage[:-1]]
            self.ingest.load(dump)
            self.framer.scored = int(dump["scored"])
        self.framer.stream, self._serials = int(dump.get("stream", self.key)), Serials.load(dump)
        self.devices.restore(unpack_texts(dump["names"]))
        self._named, self.clock = len(self.devices.names), float(dump["clock"])
        self.monitor.load(part(dump, "monitor"), self.devices.names)
        self.backlog.load(dump)
        if self.sample:
            self.sample.load(part(dump, "sample"), self.devices.names)

    def replay(self, entry: Arrays) -> None:
        """Repeats a journal entry. Its alarms go to the monitor's own log, since the service's has them already."""
        if "names" in entry:
            self.devices.restore(unpack_texts(entry["names"]))
            self._named = len(self.devices.names)
        self.clock, now = entry["clocks"].tolist()
        self.orders = [(device, order) for device, order in entry.get("orders", np.zeros(0)).tolist()]
        self._heard = [(device, time) for device, time in entry.get("heard", np.zeros(0)).tolist()]
        self.backlog = Backlog() if "caught_up" in entry else self.backlog
        self.backlog.load(entry)
        self.ingest.load(entry)
        if "values" in entry:
            numbered = entry | {"device": self._serials.find(entry["device"])}
            self._take([Readings.of_arrays(numbered, self.devices.names)], fresh="caught_up" not in entry)
        self._pass_on(int(now))
        self._tick(int(now))

    def resume(self, log: AlarmLog, now: int) -> None:
        """Goes live. Where a replay has come to other alarms than the log has, the log is right."""
        self.monitor.align(log, now)
        self.clocks, self.fed, self.errors = Clocks(), False, []  # the replayed readings were counted in their own run

    def _keep(self, route: int, messages: Messages, arrival: int) -> Iterable[Rejection]:
        for topic, payload, flags, packet_id in messages.rows():
            try:
                heard = self.census.read(route, topic, payload, flags, arrival)
                self._heard += [(self.devices.index(name), time) for name, time in heard]
            except BadMessageError as error:
                yield Rejection(topic, error.reason, str(error))
                if self._routes[route].format == "sparkplug":  # its deaths and sequence numbers still matter
                    self.backlog.add(Kept(arrival, flags | COUNTED, packet_id, topic, payload))
            else:
                self.backlog.add(Kept(arrival, flags, packet_id, topic, payload))

    def _take(self, parts: list[Readings], fresh: bool = True) -> None:
        if not any(map(len, parts)):
            return
        readings = Readings.concatenate(parts)
        try:
            outcome = self.process(readings, fresh)
        except Exception as error:  # a fault of the detector's; the broker would bring its cause again at each start
            if half := len(readings) // 2:
                self._take([readings.take(slice(half))], fresh)
                self._take([readings.take(slice(half, None))], fresh)
                return
            self.errors.append(error)
            self.monitor.start_over(int(readings.device[0]))  # its state may be the cause
            outcome = Outcome(self.model, readings, self.model.pca.project(readings.values), np.zeros(1, bool), [])
        scores, q, t2 = outcome.projection.scores, outcome.projection.q, outcome.projection.t2
        self._unsettled.append((Scored(readings, scores, q, t2), outcome.running))

    def _pass_on(self, now: int) -> Scored | None:
        """Gives the readings since the last commit to the framer, and to what learns from them."""
        if not self._unsettled:
            return None
        batches, running = zip(*self._unsettled, strict=True)
        scored, judged, self._unsettled = Scored.concatenate(batches), np.concatenate(running), []
        self.framer.add(scored)
        self.clocks.count(scored.readings, now)
        self.fed = True
        if self.sample:
            self.sample.add(scored.readings, judged, self.clock, stuck_values(scored.readings, self.monitor))
        else:
            self.appraisal.add(scored, judged, self.model, self.monitor)
        return scored

    def _entry(self, scored: Scored | None) -> Arrays:
        """All that `replay` needs to repeat what has happened since the last entry."""
        entry = self.ingest.news() | self.backlog.news()
        if scored:
            entry |= replace(scored.readings, device=self._serials.of(scored.readings.device)).arrays()
            if self.stage is Stage.SAMPLING:  # the history must know whose these are, as the real model's may differ
                entry["channels"] = pack_texts(self.model.channels)
        if self._caught_up:
            entry["caught_up"], self._caught_up = np.array(True), False
        if self._heard:
            entry["heard"] = np.array(self._heard, np.int64)
        if self.orders:
            entry["orders"] = np.array(self.orders)
        if names := self.devices.names[self._named :]:
            entry["names"], self._named = pack_texts(names), len(self.devices.names)
        return entry

    def _tick(self, now: int) -> list[Change]:
        """What no reading causes: silence, the handover to a new model, and an operator's orders."""
        if self._heard:
            self.monitor.hear(self.devices.names, *np.array(self._heard, np.int64).T)
        changes = self.monitor.tick(self.clock, now, self.devices.known_as(self.births.alive()))
        for device, order in self.orders:
            if order == FORGET:
                self.monitor.forget(device, now)
            else:
                self.monitor.rebaseline(device, None if order == EVERY_CHANNEL else order, now)
        self._heard, self.orders = [], []
        return changes
