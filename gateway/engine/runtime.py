"""One model at work, from its first message on, whether it is being learned or is scoring.

`process` scores and judges readings, and is all that a file needs. The service calls `receive` with messages, `settle`
before each commit, and its `framer`. `replay.py` stores a runtime and brings it back.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from gateway.detect.monitor import Change, Monitor
from gateway.detect.settings import DetectionSettings, Rule
from gateway.engine.appraisal import Appraisal
from gateway.engine.backlog import Backlog, Kept, as_batches
from gateway.engine.census import ChannelCensus
from gateway.engine.clocks import Clocks
from gateway.engine.framing import Framer, Scored
from gateway.engine.generations import gate_for, generation_for, retuned
from gateway.engine.ingest import Batch, Ingest
from gateway.engine.pending import EVERY_CHANNEL, FORGET, Pending, Settled
from gateway.engine.sample import TrainingSample, stuck_values
from gateway.engine.serials import Serials
from gateway.errors import BadMessageError, UserError
from gateway.fields import measured_rows
from gateway.model import Model
from gateway.pca.projection import Projection
from gateway.provisional import is_provisional
from gateway.records import Bools, Readings
from gateway.wire.messages import Messages
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.decoder import COUNTED, Rejection
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.payloads.settings import PayloadSettings

_SKIMMED = 50  # messages of each batch in which to look for channels that a provisional model lacks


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
        self.sample: TrainingSample | None = None
        self.pending, self.serials = Pending(), Serials()
        self.recorded: list[str] = []  # sensors that the model lacks; they go into the journal, for a later fit
        self.announced: list[str] = []  # those of them that have turned up in this run
        self.unlabelled: list[str] = []  # the channels of journal entries of state format 1, which do not name them
        self._routes: Sequence[PayloadSettings] = ()
        if model and is_provisional(model):
            raise UserError(f"{model.ref} only forwards readings while a model is learned. Wait for that, or fit one.")
        self.monitor.set_rules(rules, 0)
        if model:
            self.switch(model, settings, 0)

    def process(self, readings: Readings, fresh: bool = True) -> Outcome:
        """Scores and judges one reading or more. The alarms do not depend on how a stream is cut into calls.

        Readings that have waited are not `fresh`: their devices were heard, and the rules tested, when they came.
        """
        readings = self.monitor.gate.with_states(readings)
        measured = measured_rows(readings)
        if fresh and len(heard := readings.take(measured)):
            self.monitor.hear(heard.names, heard.device, heard.time)
        projection, gated = self.model.pca.project(readings.values), self.monitor.gate.running(readings)
        running = measured if gated is None else measured & gated
        changes = self.monitor.observe(readings, running, projection.q if self.stage is Stage.SCORING else None, fresh)
        return Outcome(self.model, readings, projection, running, changes)

    def receive(self, batches: Sequence[Batch]) -> list[Rejection]:
        if self.stage is Stage.LISTENING:
            return [rejection for batch in batches for rejection in self._keep(*batch)]
        if self.stage is Stage.SAMPLING:
            self.census.skim(batches, _SKIMMED)
        parts, rejections = self.ingest.take(batches)
        self.take(parts)
        return rejections

    def take(self, parts: list[Readings], fresh: bool = True) -> None:
        """Processes readings, and keeps the result for `settle`."""
        if not any(map(len, parts)):
            return
        readings = Readings.concatenate(parts)
        try:
            outcome = self.process(readings, fresh)
        except Exception as error:  # a fault of the detector's; the broker would bring its cause again at each start
            if half := len(readings) // 2:
                self.take([readings.take(slice(half))], fresh)
                self.take([readings.take(slice(half, None))], fresh)
                return
            self.errors.append(error)
            self.monitor.start_over(int(readings.device[0]))  # its state may be the cause
            outcome = Outcome(self.model, readings, self.model.pca.project(readings.values), np.zeros(1, bool), [])
        self.pending.rows.append(readings := outcome.readings)
        if (measured := measured_rows(readings)).any():
            rows, projection = slice(None) if measured.all() else measured, outcome.projection
            scored = Scored(readings.take(rows), projection.scores[rows], projection.q[rows], projection.t2[rows])
            self.pending.scored.append(scored)
            self.pending.running.append(outcome.running[rows])

    def end_rounds(self, every: bool = False) -> None:
        """Takes the readings that have waited long enough in the join for the rest of their values, or all of them."""
        if self.stage is not Stage.LISTENING:
            self.take([self.ingest.end_rounds(None if every else self.clock)])

    def settle(self, now: int) -> Settled:
        """Does what can wait for a commit."""
        pending, self.pending = self.pending, Pending(len(self.devices.names))
        scored = Scored.concatenate(pending.scored) if pending.scored else None
        if scored:
            self.framer.add(scored)
            self._learn_from(scored, np.concatenate(pending.running), now)
        return Settled(pending, scored, self._tick(pending, now), now)

    def new_sample(self) -> TrainingSample:
        return TrainingSample(len(self.channels), self._learn or 1)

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
            self.pending.orders += [
                (device, FORGET) for device, name in enumerate(self.devices.names) if name not in named
            ]
        else:
            self.census = ChannelCensus(routes)

    def set_rules(self, rules: Sequence[Rule], recorded: Sequence[str], now: int) -> None:
        """Also says which sensors to record. It needs what `switch` needs."""
        before, self.recorded = self.fields, list(recorded)
        self.monitor.set_rules(rules, now)
        if self.fields != before:
            self._bind()

    def catch_up(self) -> list[Rejection]:
        """Scores the backlog, now that there is a model. Call it between two calls of `settle`, with nothing else."""
        parts, rejections = self.ingest.take(as_batches(self.backlog.kept, self._routes))
        self.take(parts, fresh=False)
        self.pending.caught_up, self.backlog = bool(self.backlog.kept), Backlog()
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
        self.monitor.methods.earlier = [retuned(each, settings) for each in self.monitor.methods.earlier]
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
        self.pending.devices_before = len(self.devices.names)  # a dump follows

    def retire(self) -> None:
        """Scores what waits in the join, and clears every alarm, since nothing will watch these devices again."""
        self.end_rounds(every=True)
        self.backlog.dropped += len(self.backlog.kept)
        self.pending.orders += [(device, FORGET) for device in range(len(self.devices.names))]

    @property
    def forgetting(self) -> bool:
        """Whether `drop_forgotten` has work, or will after the next `settle`."""
        return bool(self.monitor.forgotten) or any(order == FORGET for _, order in self.pending.orders)

    def drop_forgotten(self) -> list[str]:
        """Frees what is kept for forgotten devices, and returns their names. It needs what `switch` needs."""
        names, forgotten = self.devices.names, sorted(self.monitor.forgotten)
        kept = np.delete(np.arange(len(names)), forgotten)
        if self.appraisal.shadow:
            self.appraisal.shadow.compare()  # what waits there has the old numbers
        self.serials, self.pending.devices_before = self.serials.keeping(kept, len(names)), len(kept)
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
                self.pending.heard += [(self.devices.index(name), time, *fields) for name, time, fields in heard]
            except BadMessageError as error:
                yield Rejection(topic, error.reason, str(error))
                if self._routes[route].format == "sparkplug":  # its deaths and sequence numbers still matter
                    self.backlog.add(Kept(arrival, flags | COUNTED, packet_id, topic, payload))
            else:
                self.backlog.add(Kept(arrival, flags, packet_id, topic, payload))

    def _learn_from(self, scored: Scored, running: Bools, now: int) -> None:
        """Adds to the sample for a first model, or to the appraisal of the present one."""
        self.clocks.count(scored.readings, now)
        self.fed = True
        if self.sample:
            fields = {name: scored.readings.field_values(name) for name in self.monitor.gate.fields}
            stuck = stuck_values(scored.readings, self.monitor)
            self.sample.add(replace(scored.readings, fields=fields), running, self.clock, stuck)
        else:
            self.appraisal.add(scored, running, self.model, self.monitor)

    def _tick(self, pending: Pending, now: int) -> list[Change]:
        """What waits for a commit: rules while there is no model, silence, the handover, and an operator's orders."""
        changes = []
        if pending.heard:
            table = np.array(pending.heard, np.float64)
            device, time = table[:, :2].T.astype(np.int64)
            heard = Readings(self.devices.names, device, time, table[:, 2:]).split(self.fields)
            self.monitor.hear(heard.names, heard.device, heard.time)
            changes += self.monitor.observe(heard, np.zeros(len(heard), bool))
        changes += self.monitor.tick(self.clock, now, self.devices.known_as(self.births.alive()))
        for device, order in pending.orders:
            if order == FORGET:
                self.monitor.forget(device, now)
            else:
                self.monitor.rebaseline(device, None if order == EVERY_CHANNEL else order, now)
        return changes
