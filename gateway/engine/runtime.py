"""One model at work, from its first message on, whether it is being learned or is scoring.

`process` judges readings, and is all that a file needs. The service calls `receive` with messages, `settle` before
each commit, and its `framer`. The whole state follows from a `dump` and the journal entries that `settle` has returned
since, so the service recovers from a crash without writing every device's state at each commit.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from pydantic import TypeAdapter

from gateway.detect.alarms import AlarmLog
from gateway.detect.monitor import Change, Monitor
from gateway.detect.running import Gate
from gateway.detect.settings import DetectionSettings, Rule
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
_RulesJson = TypeAdapter(list[Rule])


class Stage(Enum):
    LISTENING = auto()  # no model: messages wait in the backlog, and only silence and rules are watched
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
        rules: Sequence[Rule] = (),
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
        self.recorded: list[str] = []  # sensors that the model lacks; they go into the journal, for a later fit
        self._routes: Sequence[PayloadSettings] = ()
        self._unsettled: list[tuple[Scored, Bools]] = []  # with which of them were running
        self._taken: list[Readings] = []  # the same, with the rows that have only fields
        self._heard: list[Sequence[float]] = []  # of what has gone into the backlog: device, time, and the fields
        self._caught_up = False  # whether the unsettled readings are the backlog's
        self._serials = Serials()
        self._unlabelled: list[str] = []  # the channels of journal entries of state format 1, which do not name them
        self._named = 0  # devices whose names are in the journal or the dump
        if model and is_provisional(model):
            raise UserError(f"{model.ref} only forwards readings while a model is learned. Wait for that, or fit one.")
        self.monitor.set_rules(rules, 0)
        if model:
            self.switch(model, settings, 0)

    def process(self, readings: Readings, fresh: bool = True) -> Outcome:
        """Scores and judges one reading or more. The alarms do not depend on how a stream is cut into calls.

        Readings that have waited are not `fresh`: their devices were heard, and the rules tested, when they came.
        """
        measured = _measured(readings)
        if fresh and len(heard := readings.take(measured)):
            self.monitor.hear(heard.names, heard.device, heard.time)
        projection, gated = self.model.pca.project(readings.values), self.monitor.gate.running(readings)
        running = measured if gated is None else measured & gated
        changes = self.monitor.observe(readings, running, projection.q if self.stage is Stage.SCORING else None, fresh)
        return Outcome(self.model, readings, projection, running, changes)

    def new_gate(self) -> Gate:
        return gate_for(self.model, self.settings)

    def new_sample(self) -> Sample:
        return Sample(len(self.channels), self._learn or 1)

    @property
    def channels(self) -> list[str]:
        return [] if self.stage is Stage.LISTENING else self.model.channels

    @property
    def fields(self) -> list[str]:
        """What it needs of a reading besides the channels."""
        wanted = (*self.monitor.gate.fields, *self.monitor.rules.fields, *self.recorded)
        return [name for name in dict.fromkeys(wanted) if name not in self.channels]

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
        self._routes = routes
        self._bind()
        if self.stage is Stage.LISTENING:
            # Other settings may name the devices otherwise, and the old names must not fall silent.
            named = set(self.devices.known_as(self.census.devices))
            self.orders += [(device, FORGET) for device, name in enumerate(self.devices.names) if name not in named]
        else:
            self.census = ChannelCensus(routes)

    def set_rules(self, rules: Sequence[Rule], recorded: Sequence[str], now: int) -> None:
        """Also says which sensors to record. It needs what `switch` needs."""
        before, self.recorded = self.fields, list(recorded)
        self.monitor.set_rules(rules, now)
        if self.fields != before:
            self._bind()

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
        if self.stage is Stage.SCORING and self.model.hash == model.hash and self.settings.judges_like(settings):
            changes = self.monitor.retune(generation, gate)
        else:
            ref = self.name if provisional else model.ref
            changes = self.monitor.switch(ref, model.channels, generation, gate, now)
        self.model, self.settings, self.appraisal = model, settings, Appraisal()
        self.stage = Stage.SAMPLING if provisional else Stage.SCORING
        self._bind()
        if self.sample and model.channels != known:
            self.sample.change_channels([known.index(name) if name in known else -1 for name in model.channels])
        if provisional:
            self.sample = self.sample or self.new_sample()
        elif self.sample:
            changes += [change for later in self.sample.later for change in self.process(later, False).changes]
            self.sample = None
        return changes

    def adopt(self, names: Iterable[str], now: int) -> None:
        """Watches for the end of alarms that the log has for devices of which all else has been lost."""
        self.devices.restore(names)
        self.monitor.meet(self.devices.names, len(self.devices.names))
        self.monitor.align(self.monitor.log, now)
        self._named = len(self.devices.names)  # a dump follows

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
        own |= {"rules": np.frombuffer(_RulesJson.dump_json(self.monitor.rules.rules), np.uint8)}
        own |= {"recorded": pack_texts(self.recorded), "unlabelled": pack_texts(self._unlabelled)}
        parts = nest(monitor=self.monitor.dump(), sample=self.sample.dump() if self.sample else {})
        decoding = {} if self.stage is Stage.LISTENING else self.ingest.dump()
        return own | parts | decoding | self.backlog.dump() | self._serials.dump()

    def recover(self, lineage: Sequence[str], dump: Arrays) -> None:
        """Takes a blank runtime to the state of a dump. Then `replay` the entries after it, and `resume`."""
        if "rules" in dump:
            self.set_rules(_RulesJson.validate_json(dump["rules"].tobytes()), unpack_texts(dump["recorded"]), 0)
        if lineage:
            self.switch(*parse_label(lineage[-1]), 0)
            self.monitor.methods.earlier = [generation_for(*parse_label(label)) for label in lineage[:-1]]
            self.ingest.load(dump)
            self.framer.scored = int(dump["scored"])
        self.framer.stream, self._serials = int(dump.get("stream", self.key)), Serials.load(dump)
        self._unlabelled = unpack_texts(dump["unlabelled"]) if "unlabelled" in dump else self.channels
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
        self._heard = entry.get("heard", np.zeros(0)).tolist()
        self.backlog = Backlog() if "caught_up" in entry else self.backlog
        self.backlog.load(entry)
        self.ingest.load(entry)
        if "values" in entry:
            numbered = entry | {"device": self._serials.find(entry["device"])}
            readings = Readings.of_arrays(numbered, self.devices.names)
            self._take([readings], fresh="caught_up" not in entry)
            if "repeats.prints" in entry:
                self.ingest.remember(readings)
        self._taken = []
        self._pass_on(int(now))
        self._tick(int(now))

    def resume(self, log: AlarmLog, now: int) -> None:
        """Goes live. Where a replay has come to other alarms than the log has, the log is right."""
        self.monitor.align(log, now)
        self.clocks, self.fed, self.errors = Clocks(), False, []  # the replayed readings were counted in their own run

    def _bind(self) -> None:
        """Has the messages read for the present channels and fields."""
        if self.stage is Stage.LISTENING:
            self.census = ChannelCensus(self._routes, self.fields)
            self.census.skim(as_batches(self.backlog.kept, self._routes) if self._routes else ())
        else:
            self.ingest.read(self.channels, self.fields)
            self.ingest.open(self._routes)

    def _keep(self, route: int, messages: Messages, arrival: int) -> Iterable[Rejection]:
        for topic, payload, flags, packet_id in messages.rows():
            try:
                heard = self.census.read_rows(route, topic, payload, flags, arrival)
                self._heard += [(self.devices.index(name), time, *fields) for name, time, fields in heard]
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
        self._taken.append(readings)
        if (measured := _measured(readings)).any():
            rows, projection = slice(None) if measured.all() else measured, outcome.projection
            scored = Scored(readings.take(rows), projection.scores[rows], projection.q[rows], projection.t2[rows])
            self._unsettled.append((scored, outcome.running[rows]))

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
            fields = {name: scored.readings.field_values(name) for name in self.monitor.gate.fields}
            stuck = stuck_values(scored.readings, self.monitor)
            self.sample.add(replace(scored.readings, fields=fields), judged, self.clock, stuck)
        else:
            self.appraisal.add(scored, judged, self.model, self.monitor)
        return scored

    def _entry(self, scored: Scored | None) -> Arrays:
        """All that `replay` needs to repeat what has happened since the last entry."""
        entry = self.ingest.news() | self.backlog.news()
        if self._taken:
            whole = scored and len(scored.readings) == sum(map(len, self._taken))
            readings, self._taken = scored.readings if scored and whole else Readings.concatenate(self._taken), []
            entry |= replace(readings, device=self._serials.of(readings.device)).arrays()
            entry["channels"] = pack_texts(self.channels)  # for the history, since a later model may have others
        if self._caught_up:
            entry["caught_up"], self._caught_up = np.array(True), False
        if self._heard:
            entry["heard"] = np.array(self._heard, np.float64)  # exact for times up to the year 2255
        if self.orders:
            entry["orders"] = np.array(self.orders)
        if names := self.devices.names[self._named :]:
            entry["names"], self._named = pack_texts(names), len(self.devices.names)
        return entry

    def _tick(self, now: int) -> list[Change]:
        """What waits for a commit: rules while there is no model, silence, the handover, and an operator's orders."""
        changes = []
        if self._heard:
            table = np.array(self._heard, np.float64)
            device, time = table[:, :2].T.astype(np.int64)
            heard = Readings(self.devices.names, device, time, table[:, 2:]).split(self.fields)
            self.monitor.hear(heard.names, heard.device, heard.time)
            changes += self.monitor.observe(heard, np.zeros(len(heard), bool))
        changes += self.monitor.tick(self.clock, now, self.devices.known_as(self.births.alive()))
        for device, order in self.orders:
            if order == FORGET:
                self.monitor.forget(device, now)
            else:
                self.monitor.rebaseline(device, None if order == EVERY_CHANNEL else order, now)
        self._heard, self.orders = [], []
        return changes


def _measured(readings: Readings) -> Bools:
    """False for a row that only brings a field. The rules see it, but it is no reading of the model's."""
    if readings.held is None or not readings.fields:
        return np.ones(len(readings), bool)
    measured: Bools = np.count_nonzero(readings.held, axis=1) < readings.held.shape[1]
    return measured
