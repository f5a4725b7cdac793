"""The runtimes of all the models together: fed, journalled, framed and snapshotted."""

import logging
import secrets

from gateway.clock import wall_time
from gateway.engine.framing import Framer
from gateway.engine.ingest import Batch
from gateway.engine.pending import FORGET
from gateway.engine.replay import dump_of, entry_of, resume
from gateway.engine.runtime import Runtime, Stage
from gateway.live.manager import ModelManager, keep_models
from gateway.live.plan import Plan, encoder_for
from gateway.live.recovery import note_setback, recover
from gateway.live.reload import reloaded
from gateway.live.replaced import add_published
from gateway.names import listed, printable
from gateway.records import nest
from gateway.settings import Settings
from gateway.store.database import translated
from gateway.store.journal import Listing, entry_key, pack_listings
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder
from gateway.web.stats import Stats
from gateway.wire import topics
from gateway.wire.frames.codec import FrameEncoder
from gateway.wire.messages import Messages
from gateway.wire.payloads.decoder import Rejection
from gateway.wire.payloads.devices import DeviceRegistry
from gateway.wire.routing import Router

log = logging.getLogger(__name__)

_MAKE_ROOM_EVERY = 5.0  # seconds; each time takes a snapshot
_MOST_DEPARTED = 20_000  # names whose retained states are removed again after a restart


class Runtimes(dict[str, Runtime]):
    """By the model's name. Until the first `snapshot`, they are those of the last run."""

    def __init__(self, plans: list[Plan], settings: Settings, state: StateFolder, stats: Stats) -> None:
        self._plans, self._settings, self._state, self._stats = {p.name: p for p in plans}, settings, state, stats
        self._routes = [(plan.name, route) for plan in plans for route in range(len(plan.routes))]
        self._router = Router([[route.pattern] for plan in plans for route in plan.routes])
        self.update(recover(state, self._blank))
        note_setback(state, self.values())
        keep_models(plans, [runtime.model for runtime in self.values() if runtime.stage is Stage.SCORING])
        self._errors_logged = False
        self._crowded, self._make_room_at = set[str](), 0.0  # the models that have had to refuse a device
        self.managers = {plan.name: ModelManager(plan, self.get(plan.name)) for plan in plans}
        self._retired = self._retire()
        self._publish_models()

    def receive(self, messages: Messages, now: int) -> list[Rejection]:
        batches: dict[str, list[Batch]] = {}
        for destination, own in self._router.split(messages).items():
            name, route = self._routes[destination]
            batches.setdefault(name, []).append((route, own, now))
        rejections = []
        for name, own_batches in batches.items():
            self.managers[name].watch(own_batches)
            rejections += (rejected := self[name].receive(own_batches))
            if any(rejection.reason == "device_limit" for rejection in rejected):
                self._crowded.add(name)
        return rejections

    def poll(self, now: float) -> None:
        """Has each manager look at its fits and the registry, and makes room for devices that were refused."""
        for name, manager in self.managers.items():
            manager.poll(self[name], now)
        if self._crowded and now >= self._make_room_at:
            self._make_room_at = now + _MAKE_ROOM_EVERY
            while self._crowded:
                self._forget_strays(self[self._crowded.pop()])

    def rebirth_requests(self, subscribed_again: bool) -> list[tuple[str, bytes]]:
        """The topics and payloads that are due. After a break in listening, a Sparkplug node may have died unheard."""
        requests = []
        for name, plan in self._plans.items():
            if any(route.format == "sparkplug" and route.rebirth for route in plan.routes):
                if subscribed_again:
                    self[name].births.doubt()
                requests += self[name].births.rebirths.due(self[name].clock, wall_time())
        return requests

    def reconfigure(self, settings: Settings) -> None:
        """Takes from `settings` what can change while it runs."""
        for name, plan in self._plans.items():
            self._plans[name] = reloaded(plan, settings)
            self.managers[name].reconfigure(self._plans[name], self[name])

    @property
    def changing(self) -> bool:
        """Whether something waits for a `snapshot`."""
        forgetting = any(runtime.forgetting for runtime in self.values())
        return forgetting or any(manager.successor or manager.changed for manager in self.managers.values())

    def settle(self) -> None:
        """Adds a journal entry to the next commit."""
        entries = {}
        for runtime in self.values():
            runtime.end_rounds()
            settled = runtime.settle(wall_time())
            entries[entry_key(runtime.key)], scored = entry_of(runtime, settled), settled.scored
            self._stats.count_scored(runtime.model if runtime.stage is Stage.SCORING else None, scored)
            self._stats.board.follow(runtime, scored)
            self._state.notes.losses.learning_full += runtime.backlog.dropped
            runtime.backlog.dropped = 0
            if runtime.errors:
                self._set_aside(len(runtime.errors), "could not be judged", runtime.errors[0])
                runtime.errors = []
        if entry := nest(**entries):
            self._state.journal.add(entry)

    def frame(self, everything: bool) -> None:
        """Adds the settled readings that fill whole frames, or else all of them, to the next commit."""
        for name, runtime in self.items():
            if runtime.stage is not Stage.LISTENING:
                encoder = encoder_for(runtime.model, self._settings_of(name))
                for payload, count in self._frames(runtime, encoder, everything):
                    self._state.outbox.add(Lane.FRAMES, topics.SCORES, payload, count)
                self._state.notes.framed[runtime.key] = runtime.framer.framed

    def note_receipt(self) -> None:
        """Call before each commit."""
        receipt = self._state.receipt
        receipt.readings = sum(runtime.taken for runtime in self.values())
        receipt.unsent = (
            receipt.readings - sum(each.framer.framed for each in self.values()) + self._state.outbox.readings
        )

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
                resume(self[name], self._state.alarms, wall_time())
            if self[name].monitor.forgotten:
                self._depart(self[name].drop_forgotten())
            if self._state.receipt.set_back:
                self[name].framer.stream = secrets.randbits(32)
            manager.update(self[name], wall_time())
        self._adopt_orphans()
        self._publish_models()
        listings = [Listing(name, each.key, each.lineage, each.channels) for name, each in self.items()]
        arrays = nest(**{entry_key(each.key): dump_of(each) for each in self.values()})
        with translated():
            self._state.journal.write_snapshot(arrays | pack_listings(listings))
        self._state.receipt.set_back = False
        self._state.notes.framed = {each.key: each.framer.framed for each in self.values()}
        return [rejection for each in self.values() if each.channels for rejection in each.catch_up()]

    def _adopt_orphans(self) -> None:
        """After damage, the log can have active alarms of devices that no runtime knows. They must still clear."""
        orphans: dict[str, list[str]] = {}
        for device in self._state.alarms.active:
            if not any(device in runtime.devices for runtime in self.values()):
                model = self._state.alarms.of(device)[0].raised.model.partition("@")[0]
                orphans.setdefault(model if model in self else next(iter(self)), []).append(device)
        for name, devices in orphans.items():
            self[name].adopt(devices, wall_time())

    def _publish_models(self) -> None:
        for runtime in self.values():
            if runtime.stage is not Stage.LISTENING:
                add_published(self._state.models, runtime.model)

    def _frames(self, runtime: Runtime, encoder: FrameEncoder, everything: bool) -> list[tuple[bytes, int]]:
        framer, waiting = runtime.framer, runtime.framer.waiting
        try:
            return framer.take(encoder, len(runtime.devices.names), everything)
        except Exception as error:  # a fault of the encoder's; the journal would bring its cause again at each start
            self._set_aside(waiting, "could not be put into a frame, and are lost", error)
            runtime.framer = Framer(framer.stream)
            runtime.framer.scored = runtime.framer.framed = framer.scored
            return []

    def _set_aside(self, readings: int, why: str, error: Exception) -> None:
        losses = self._state.notes.losses
        before, losses.set_aside = losses.set_aside, losses.set_aside + readings
        if not self._errors_logged or losses.set_aside.bit_length() > before.bit_length():  # ever more seldom
            self._errors_logged = True
            log.error("%d readings %s. This is a fault of pca-gateway; report it.", readings, why, exc_info=error)

    def _forget_strays(self, runtime: Runtime) -> None:
        if strays := runtime.monitor.strays(runtime.clock):
            names = [runtime.devices.names[device] for device in strays]
            log.warning(
                "There are too many devices, so %d are forgotten that came only for a moment: %s. Check that --topic "
                "takes the device from the right level.",
                *(len(names), printable(listed(names))),
            )
            runtime.pending.orders += [(device, FORGET) for device in strays]

    def _depart(self, names: list[str]) -> None:
        notes = self._state.notes
        notes.departed = list(dict.fromkeys([*notes.departed, *names]))[-_MOST_DEPARTED:]
        for name in names:
            self._state.alarms.release(name)

    def _retire(self) -> list[str]:
        """Winds up the last run's runtimes that cannot go on. They stay for one commit, for their last output."""
        gone, new = self.keys() - self.managers.keys(), self.managers.keys() - self.keys()
        if len(gone) == len(new) == 1 and self.managers[name := new.pop()].successor:
            self[name] = self.pop(gone.pop())  # one model in place of another: most likely the same devices
            self[name].monitor.units = self._settings_of(name).unit
        staying = [name for name, manager in self.managers.items() if name in self and manager.suits(self[name])]
        retired = [name for name in self if name not in staying]
        for name in retired:
            log.info("%s is no longer in use; its devices start afresh.", self[name].monitor.ref)
            self[name].retire()
            self._state.notes.departed = sorted({*self._state.notes.departed, *self[name].devices.names})
        return retired

    def _blank(self, name: str, stream: int) -> Runtime:
        def taken(device: str) -> bool:
            return any(device in runtime.devices for runtime in self.values())

        settings, devices = self._settings_of(name), DeviceRegistry(self._settings.max_devices, name, taken)
        return Runtime(
            None, settings.detection, settings.unit, name=name, stream=stream, devices=devices, learn=settings.learn
        )

    def _settings_of(self, name: str) -> Settings:
        return self._plans[name].settings if name in self._plans else self._settings
