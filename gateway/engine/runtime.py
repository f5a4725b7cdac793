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
from gateway.fields import measured_rows, with_channels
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
    LISTENING = auto()  # no model: messages wait in the backlog, and are watched only for silence and rules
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
        self.ingest, self.clocks = Ingest(self.devices), Clocks()
        self.monitor, self.appraisal, self.framer = Monitor(name, units or {}), Appraisal(), Framer(stream)
        self.backlog, self.census = Backlog(), ChannelCensus(())
        self.sample: TrainingSample | None = None
        self.pending, self.serials = Pending(), Serials()
        self.recorded: list[str] = []  # sensors that the model lacks; they go into the journal, for a later fit
        self.announced: list[str] = []  # those of them that have turned up in this run
        self.unlabelled: list[str] = []  # the channels of journal entries of state format 1, which do not name them
        if model and is_provisional(model):
            raise UserError(f"{model.ref} only forwards readings while a model is learned. Wait for that, or fit one.")
        self.monitor.set_rules(rules, 0)
        if model:
            self.switch(model, settings, 0)
        else:
            self.listen_for(self.census.likely_channels())

    def process(self, readings: Readings, fresh: bool = True) -> Outcome:
        """Scores and judges one reading or more. The alarms do not depend on how a stream is cut into calls.

        Readings that have waited for the model are not `fresh`.
        """
        readings, measured = self.monitor.gate.with_states(readings), measured_rows(readings)
        projection, gated = self.model.pca.project(readings.values), self.monitor.gate.running(readings)
        running = measured if gated is None else measured & gated
        changes = self.monitor.observe(readings, running, projection.q if self.stage is Stage.SCORING else None, fresh)
        return Outcome(self.model, readings, projection, running, changes)

    def receive(self, batches: Sequence[Batch]) -> list[Rejection]:
        if self.stage is Stage.LISTENING:
            rejections = [rejection for batch in batches for rejection in self._keep(*batch)]
            self.listen_for(self.census.likely_channels())
            self.take(self.ingest.decode(batches)[0])  # what it rejects may yet suit the model
            return rejections
        if self.stage is Stage.SAMPLING:
            self.census.skim(batches, _SKIMMED)
        parts, rejections = self.ingest.decode(batches)
        self.take(parts)
        return rejections

    def take(self, parts: list[Readings], fresh: bool = True) -> None:
        """Processes readings, and keeps the result for `settle`."""
        if not any(map(len, parts)):
            return
        readings = Readings.concatenate(parts)
        if self.stage is Stage.LISTENING:
            self.monitor.observe(readings, running=np.zeros(len(readings), bool))
            self.pending.unscored.append(readings)
            return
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
        projection = outcome.projection
        self.pending.scored.append(Scored(outcome.readings, projection.scores, projection.q, projection.t2))
        self.pending.running.append(outcome.running)

    def end_rounds(self, every: bool = False) -> None:
        """Takes the readings that have waited long enough in the join for the rest of their values, or all of them."""
        self.take([self.ingest.end_rounds(None if every else self.clock)])

    def settle(self, now: int) -> Settled:
        """Does what can wait for a commit."""
        pending, self.pending = self.pending, Pending(len(self.devices.names))
        readings, scored = Readings.concatenate(pending.unscored) if pending.unscored else None, None
        if pending.scored:
            every = Scored.concatenate(pending.scored)
            if (measured := measured_rows(readings := every.readings)).any():
                self.framer.add(scored := every.take(measured))
                self._learn_from(scored, np.concatenate(pending.running)[measured], now)
        return Settled(pending, readings, scored, self._tick(pending, now), now)

    def new_sample(self) -> TrainingSample:
        return TrainingSample(len(self.channels), self._learn or 1)

    @property
    def channels(self) -> list[str]:
        return [] if self.stage is Stage.LISTENING else self.model.channels

    @property
    def fields(self) -> list[str]:
        """What it needs of a reading besides the channels."""
        wanted = (*self.monitor.gate.fields, *self.monitor.rules.fields, *self.recorded)
        return [name for name in dict.fromkeys(wanted) if name not in self.monitor.channels]

    @property
    def flags_left_out(self) -> list[str]:
        """While learning, the true/false values that will be no channels, although the user has not chosen so."""
        return [] if self.stage is Stage.SCORING else [name for name in self.census.flags if name not in self.channels]

    @property
    def taken(self) -> int:
        """Readings so far, counting each message in the backlog as one."""
        return self.framer.scored + len(self.backlog.kept)

    @property
    def births(self) -> Births:
        return self.ingest.births

    def open(self, routes: Sequence[PayloadSettings], channels: Sequence[str] = ()) -> None:
        """Says how messages are to be read, and which channels the user wants learned."""
        self.ingest.open(routes)
        self.census = ChannelCensus(routes, channels)
        if self.stage is Stage.LISTENING:
            self.census.skim(as_batches(self.backlog.kept, routes))
            self.births.load(self.census.births.dump(everything=True))  # state format 1 has them only in the backlog
            # Other settings may name the devices otherwise, and the old names must not fall silent.
            named = set(self.devices.known_as(self.census.devices))
            self.pending.orders += [
                (device, FORGET) for device, name in enumerate(self.devices.names) if name not in named
            ]

    def listen_for(self, channels: list[str]) -> None:
        """With no model yet, makes readings of the channels that it will probably have."""
        if channels != (known := self.monitor.channels):
            self.pending.unscored = [with_channels(each, known, channels) for each in self.pending.unscored]
            self.monitor.set_channels(channels)
            self.ingest.read(channels, self.fields)

    def set_rules(self, rules: Sequence[Rule], recorded: Sequence[str], now: int) -> None:
        """Also says which sensors to record. It needs what `switch` needs."""
        before, self.recorded = self.fields, list(recorded)
        self.monitor.set_rules(rules, now)
        if self.fields != before:
            self.ingest.read(self.monitor.channels, self.fields)

    def catch_up(self) -> list[Rejection]:
        """Scores the backlog, now that there is a model. Call it between two calls of `settle`, with nothing else."""
        parts, rejections = self.ingest.decode(as_batches(self.backlog.kept, self.ingest.routes))
        self.take(parts, fresh=False)
        self.pending.caught_up, self.backlog = bool(self.backlog.kept), Backlog()
        return rejections

    def switch(self, model: Model, settings: DetectionSettings, now: int) -> list[Change]:
        """Goes on with another model or other settings. Settle and frame everything first, and dump afterwards."""
        if self.channels and (model.ref, model.hash, settings) == (self.model.ref, self.model.hash, self.settings):
            return []
        provisional, known = is_provisional(model), self.channels
        generation, gate = generation_for(model, settings), gate_for(model, settings)
        ref, changes = self.name if provisional else model.ref, []
        if self.stage is Stage.SCORING and self.model.hash == model.hash and self.settings.judges_like(settings):
            self.monitor.retune(ref, generation, gate)
        else:
            changes = self.monitor.switch(ref, model.channels, generation, gate, now)
        self.monitor.methods.earlier = [retuned(each, settings) for each in self.monitor.methods.earlier]
        if self.stage is Stage.LISTENING:  # the backlog is read again, from its start
            self.ingest = Ingest(self.devices, self.ingest.routes)
        self.model, self.settings, self.appraisal = model, settings, Appraisal()
        self.stage = Stage.SAMPLING if provisional else Stage.SCORING
        self.ingest.read(model.channels, self.fields)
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
        self.ingest.keep(kept.tolist())
        return [names[device] for device in forgotten]

    @property
    def lineage(self) -> list[str]:
        """The models and settings that still watch a device, oldest first and ending with the present ones."""
        methods = self.monitor.methods
        return [generation.label for generation in (*methods.earlier, methods.current) if generation.label]

    def _keep(self, route: int, messages: Messages, arrival: int) -> Iterable[Rejection]:
        """Counts the messages in the census and adds them to the backlog, unless no model could read them."""
        fields = self.fields
        for topic, payload, flags, packet_id in messages.rows():
            try:
                for name in self.census.read(route, topic, payload, flags, arrival, fields):
                    self.devices.index(name)
            except BadMessageError as error:
                yield Rejection(topic, error.reason, str(error))
                if self.ingest.routes[route].format == "sparkplug":  # its deaths and sequence numbers still matter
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
        """Sees to silence, the handover, and an operator's orders."""
        changes = self.monitor.tick(self.clock, now, self.devices.known_as(self.births.alive()))
        for device, order in pending.orders:
            if order == FORGET:
                self.monitor.forget(device, now)
            else:
                self.monitor.rebaseline(device, None if order == EVERY_CHANNEL else order, now)
        return changes
