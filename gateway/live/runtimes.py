"""The runtimes of all the models together: recovered from the state folder, fed, journalled and snapshotted."""

import logging
import secrets

from gateway.clock import wall_time
from gateway.engine.ingest import Batch
from gateway.engine.runtime import Runtime, Stage
from gateway.live.manager import ModelManager
from gateway.live.plan import Plan, encoder_for
from gateway.live.replaced import add_published
from gateway.records import nest, part
from gateway.settings import Settings
from gateway.store.database import DamagedStateError, translated
from gateway.store.journal import Listing, entry_key, pack_listings, unpack_listings
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder
from gateway.web.stats import Stats
from gateway.wire import topics
from gateway.wire.messages import Messages
from gateway.wire.payloads.decoder import Rejection
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.routing import Router

log = logging.getLogger(__name__)


class Runtimes(dict[str, Runtime]):
    """By the model's name. Until the first `snapshot`, they are those of the last run."""

    def __init__(self, plans: list[Plan], settings: Settings, state: StateFolder, stats: Stats) -> None:
        self._plans, self._settings, self._state, self._stats = {p.name: p for p in plans}, settings, state, stats
        self._routes = [(plan.name, route) for plan in plans for route in range(len(plan.routes))]
        self._router = Router([[route.pattern] for plan in plans for route in plan.routes])
        with translated():
            self._recover()
        self.managers = {plan.name: ModelManager(plan, self.get(plan.name)) for plan in plans}
        self._retired = self._retire()

    def receive(self, messages: Messages, now: int) -> list[Rejection]:
        batches: dict[str, list[Batch]] = {}
        for destination, own in self._router.split(messages).items():
            name, route = self._routes[destination]
            batches.setdefault(name, []).append((route, own, now))
        return [rejection for name, own in batches.items() for rejection in self[name].receive(own)]

    def poll(self, now: float) -> None:
        """Has each manager look at its fits and the registry."""
        for name, manager in self.managers.items():
            manager.poll(self[name], now)

    @property
    def changing(self) -> bool:
        """Whether something waits for a `snapshot`."""
        return any(manager.successor for manager in self.managers.values())

    def settle(self) -> None:
        """Adds a journal entry to the next commit."""
        entries = {}
        for runtime in self.values():
            entries[entry_key(runtime.framer.stream)], scored = runtime.settle(wall_time())
            self._stats.count_scored(runtime.model if runtime.stage is Stage.SCORING else None, scored)
            self._stats.board.follow(runtime, scored)
            self._state.notes.losses.learning_full += runtime.backlog.dropped
            runtime.backlog.dropped = 0
        if entry := nest(**entries):
            self._state.journal.add(entry)

    def frame(self, everything: bool) -> None:
        """Adds the settled readings that fill whole frames, or else all of them, to the next commit."""
        for name, runtime in self.items():
            if runtime.stage is not Stage.LISTENING:
                model, framer, settings = runtime.model, runtime.framer, self._settings_of(name)
                if topics.model(model.name, model.version) not in self._state.models or everything:
                    add_published(self._state.models, model)
                for payload, count in framer.take(encoder_for(model, settings), len(runtime.devices.names), everything):
                    self._state.outbox.add(Lane.FRAMES, topics.SCORES, payload, count)
                self._state.notes.framed[framer.stream] = framer.framed

    def snapshot(self) -> list[Rejection]:
        """Takes up the models that are due, and saves all state. Everything must be settled, framed and committed.

        A change of model is in no journal entry, so no reading may follow it until the snapshot is on disk. Messages
        that have waited for a model are scored after that. Returns those that it rejects.
        """
        while self._retired:
            del self[self._retired.pop()]
        for name, manager in self.managers.items():
            if name not in self:
                self[name] = self._blank(name, secrets.randbits(32))
                self[name].resume(self._state.alarms, wall_time())
            manager.update(self[name], wall_time())
        listings = [Listing(name, each.framer.stream, each.lineage, each.channels) for name, each in self.items()]
        arrays = nest(**{entry_key(each.framer.stream): each.dump() for each in self.values()})
        with translated():
            self._state.journal.write_snapshot(arrays | pack_listings(listings))
        self._state.notes.framed = {each.framer.stream: each.framer.framed for each in self.values()}
        return [rejection for each in self.values() if each.channels for rejection in each.catch_up()]

    def _retire(self) -> list[str]:
        """Winds up the last run's runtimes that cannot go on. They stay for one commit, for their last output."""
        gone, new = self.keys() - self.managers.keys(), self.managers.keys() - self.keys()
        if len(gone) == len(new) == 1 and self.managers[name := new.pop()].successor:
            self[name] = self.pop(gone.pop())  # one model in place of another: most likely the same devices
            self[name].monitor.units = self._settings_of(name).unit
        staying = [name for name, manager in self.managers.items() if name in self and manager.suits(self[name])]
        retired, notes = [name for name in self if name not in staying], self._state.notes
        for name in retired:
            log.info("%s is no longer in use; its devices start afresh.", self[name].monitor.ref)
            self[name].retire()
            notes.departed = sorted({*notes.departed, *self[name].devices.names})
        return retired

    def _recover(self) -> None:
        journal, framed = self._state.journal, self._state.notes.framed
        snapshot = journal.read_snapshot()
        if not snapshot and any(framed.values()):
            raise DamagedStateError("the snapshot is missing")
        for name, stream, lineage, _ in unpack_listings(snapshot) if snapshot else []:
            runtime = self[name] = self._blank(name, stream)
            runtime.recover(lineage, part(snapshot or {}, entry_key(stream)))
            runtime.framer.framed = framed.get(stream, 0) if lineage else 0
            if runtime.framer.waiting > 0:
                raise DamagedStateError("the database is older than the snapshot")
        for entry in journal.read_entries():
            for runtime in self.values():
                if own := part(entry, entry_key(runtime.framer.stream)):
                    runtime.replay(own)
        for runtime in self.values():
            if runtime.framer.waiting < 0:
                raise DamagedStateError("the snapshot is older than the database")
            runtime.resume(self._state.alarms, wall_time())

    def _blank(self, name: str, stream: int) -> Runtime:
        def taken(device: str) -> bool:
            return any(device in runtime.devices for runtime in self.values())

        settings, devices = self._settings_of(name), DeviceRegistry(self._settings.max_devices, name, taken)
        return Runtime(
            None, settings.detection, settings.unit, name=name, stream=stream, devices=devices, learn=settings.learn
        )

    def _settings_of(self, name: str) -> Settings:
        return self._plans[name].settings if name in self._plans else self._settings
