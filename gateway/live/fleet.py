"""Every model's stage together: restored from the state folder, fed, changed and saved."""

import logging
import secrets
from collections.abc import Iterator

from gateway.engine.clocks import Clocks
from gateway.engine.learner import Learner, as_batches
from gateway.engine.pipeline import Pipeline
from gateway.engine.runtime import Runtime
from gateway.engine.stage import Settled, Stage
from gateway.live.plan import Plan, encoder_for
from gateway.model import Model
from gateway.records import Arrays, nest, part
from gateway.settings import Settings
from gateway.store.database import DamagedStateError, translated
from gateway.store.journal import Listing, entry_key, pack_listings, unpack_listings
from gateway.store.outbox import Lane
from gateway.store.state import State
from gateway.wire import topics
from gateway.wire.frames.bounds import described
from gateway.wire.messages import Messages
from gateway.wire.payloads.decoder import Rejection
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.routing import Router

log = logging.getLogger(__name__)


class Fleet:
    def __init__(self, plans: list[Plan], settings: Settings, state: State) -> None:
        self._plans, self._settings, self._state = {plan.name: plan for plan in plans}, settings, state
        self._router = Router([[route.pattern for route in plan.routes] for plan in plans])
        self.stages: dict[str, Stage] = {}  # by the model's name
        self.departed: list[Stage] = []  # settled once more, for their last frames and clears
        # The stages no longer follow from the snapshot, so nothing may be acknowledged before the next one.
        self.altered = False
        with translated():
            self._recover()

    def running(self, name: str) -> Model | None:
        stage = self.stages.get(name)
        return stage.engine.model if isinstance(stage, Pipeline) and stage.engine.model.name == name else None

    def start(self, engines: dict[str, Runtime | None], now: int) -> list[Rejection]:
        """Brings the last run's stages in line with this run's plans. An engine of None means learning."""
        gone = [name for name in self.stages if name not in engines]
        new = [name for name in engines if name not in self.stages]
        if len(gone) == len(new) == 1 and engines[new[0]]:  # the same devices, most likely
            self.stages[new[0]], self.altered = self.stages.pop(gone.pop()), True
        for name in gone:
            self._retire(name, now)
        rejections = []
        for name, engine in engines.items():
            rejections += self.adopt(name, engine, now)
            self.stages[name].open(self._plans[name].routes)
        return rejections

    def adopt(self, name: str, engine: Runtime | None, now: int) -> list[Rejection]:
        """Call when everything is settled and framed. Returns what a learner had kept that the model rejects."""
        plan, stage = self._plans[name], self.stages.get(name)
        if isinstance(stage, Pipeline) and (engine is None or engine.model.channels != stage.engine.model.channels):
            self._retire(name, now)
            stage = None
        if engine is None:
            if stage is None:
                self.stages[name], self.altered = Learner(secrets.randbits(32), self._device_registry(name), name), True
            return []
        model, encoder = engine.model, encoder_for(engine.model, plan.settings)
        self._publish(model)
        bounds = f" Values upstream are within: {described(model.channels, encoder.bounds)}."
        log.info("Scoring with %s.%s", model.ref, bounds if plan.settings.encoding == "packed" else "")
        if isinstance(stage, Pipeline):
            if engine.lineage[-1] != stage.engine.lineage[-1]:
                stage.switch(engine, encoder, now)
                self.altered = True
            return []
        stream, devices = (
            (stage.stream, stage.devices) if stage else (secrets.randbits(32), self._device_registry(name))
        )
        # If a crash undid an earlier start of this stream, some of its readings are in frames already.
        pipeline = Pipeline(stream, devices, engine, encoder, self._state.notes.framed.get(stream, 0))
        self.stages[name], self.altered = pipeline, True
        pipeline.open(plan.routes)
        if not isinstance(stage, Learner):
            return []
        pipeline.clock = stage.clock
        pipeline.changes += pipeline.monitor.take_over(stage.monitor, now)
        with pipeline.monitor.past():
            return pipeline.take(as_batches(stage.kept))

    def take(self, messages: Messages, now: int) -> list[Rejection]:
        names, rejections = list(self._plans), []
        for at, own in self._router.split(messages).items():
            rejections += self.stages[names[at]].take([(own, now)])
        return rejections

    def listen(self, seconds: float) -> None:
        for stage in self.stages.values():
            stage.clock += seconds

    @property
    def has_events(self) -> bool:
        return any(stage.changes for stage in self.stages.values())

    @property
    def unframed(self) -> bool:
        return any(stage.scored > stage.framed for stage in self.pipelines())

    def pipelines(self) -> Iterator[Pipeline]:
        return (stage for stage in self.stages.values() if isinstance(stage, Pipeline))

    def settle(self, now: int) -> dict[Stage, Settled]:
        """Adds a journal entry to the state's next commit."""
        state, results = self._state, {}
        entries: dict[str, Arrays] = {}
        for stage in (*self.departed, *self.stages.values()):
            if isinstance(stage, Pipeline):
                stage.end_rounds()
            results[stage] = settled = stage.settle(now)
            # A departed stage's last readings follow from the old snapshot, which must account for their frames.
            entries[entry_key(stage.stream, replayed=not self.altered or stage in self.departed)] = settled.entry
            if isinstance(stage, Learner):
                state.notes.losses.learning_full += stage.dropped
                stage.dropped = 0
        if entry := nest(**entries):
            state.journal.add(entry)
        return results

    def frame(self, everything: bool) -> None:
        """Adds the settled readings that fill whole frames, or else all of them, to the state's next commit."""
        for stage in (*self.departed, *self.stages.values()):
            if isinstance(stage, Pipeline):
                for frame in stage.frames(everything):
                    self._state.outbox.add(Lane.FRAMES, topics.SCORES, frame.payload, frame.readings)
                self._state.notes.framed[stage.stream] = stage.framed

    def snapshot(self) -> None:
        """Everything must be settled, framed and committed."""
        listings = [
            Listing(name, stage.stream, stage.engine.lineage, stage.engine.model.channels)
            if isinstance(stage, Pipeline)
            else Listing(name, stage.stream, [], [])
            for name, stage in self.stages.items()
        ]
        arrays = nest(**{entry_key(stage.stream): stage.dump() for stage in self.stages.values()})
        with translated():
            self._state.journal.write_snapshot(arrays | pack_listings(listings))
        self.altered = False
        self._state.notes.framed = {stage.stream: stage.framed for stage in self.pipelines()}

    def _recover(self) -> None:
        journal, framed = self._state.journal, self._state.notes.framed
        snapshot = journal.read_snapshot()
        if snapshot is None and any(framed.values()):
            raise DamagedStateError("the snapshot is missing")
        for name, stream, lineage, _ in unpack_listings(snapshot) if snapshot else []:
            stage: Stage = Learner(stream, self._device_registry(name), name)
            if lineage:
                engine, plan = Runtime.of_lineage(lineage), self._plans.get(name)
                encoder = encoder_for(engine.model, plan.settings if plan else self._settings)
                stage = Pipeline(stream, stage.devices, engine, encoder, framed.get(stream, 0))
            stage.load(part(snapshot or {}, entry_key(stream)))
            if isinstance(stage, Pipeline) and stage.scored > stage.framed:
                raise DamagedStateError("the database is older than the snapshot")
            self.stages[name] = stage
        for entry in journal.read_entries():
            for stage in self.stages.values():
                if own := part(entry, entry_key(stage.stream)):
                    stage.replay(own)
        for pipeline in self.pipelines():
            if pipeline.scored < pipeline.framed:
                raise DamagedStateError("the snapshot is older than the database")
            pipeline.clocks = Clocks()  # the replay is not this run's to count
            if pipeline.scored > pipeline.framed:
                self._publish(pipeline.engine.model)

    def _retire(self, name: str, now: int) -> None:
        stage, self.altered = self.stages.pop(name), True
        log.info("%s is no longer in use; its devices start afresh.", stage.monitor.ref)
        if isinstance(stage, Pipeline):
            stage.end_rounds(everything=True)
            self._publish(stage.engine.model)
        elif isinstance(stage, Learner):
            stage.dropped += len(stage.kept)
        stage.changes += stage.monitor.tick(stage.clock, now) + stage.monitor.retire(now)
        self.departed.append(stage)
        self._state.notes.departed = sorted({*self._state.notes.departed, *stage.devices.names})

    def _publish(self, model: Model) -> None:
        self._state.models[topics.model(model.name, model.version)] = model.published()

    def _device_registry(self, name: str) -> DeviceRegistry:
        def taken(device: str) -> bool:
            return any(device in stage.devices for stage in self.stages.values())

        return DeviceRegistry(self._settings.max_devices, name, taken)
