"""Keeps a runtime for each model in use, from one snapshot to the next: recovers, changes, retires and saves them."""

import logging
import secrets

from gateway.clock import wall_time
from gateway.engine.replay import dump_of, resume
from gateway.engine.runtime import Runtime, Stage
from gateway.live.manager import ModelManager, keep_models
from gateway.live.plan import Plan
from gateway.live.recovery import note_setback, recover
from gateway.live.reload import reloaded
from gateway.live.replaced import add_published
from gateway.records import nest
from gateway.settings import Settings
from gateway.store.database import translated
from gateway.store.journal import Listing, entry_key, pack_listings
from gateway.store.state import StateFolder
from gateway.web.stats import Stats
from gateway.wire.payloads.decoder import Rejection
from gateway.wire.payloads.devices import DeviceRegistry

log = logging.getLogger(__name__)

_MOST_DEPARTED = 20_000  # names whose retained states are removed again after a restart


class Runtimes(dict[str, Runtime]):
    """By the model's name. Until the first `snapshot`, they are those of the last run."""

    def __init__(self, plans: list[Plan], settings: Settings, state: StateFolder, stats: Stats) -> None:
        self._plans, self._settings, self._state, self._stats = {p.name: p for p in plans}, settings, state, stats
        self.update(recover(state, self._blank))
        note_setback(state, self.values())
        keep_models(plans, [runtime.model for runtime in self.values() if runtime.stage is Stage.SCORING])
        self.managers = {plan.name: ModelManager(plan, self.get(plan.name)) for plan in plans}
        self._retired = self._retire()
        self._publish_models()

    def poll(self, now: float) -> None:
        """Has each manager look at its fits and the registry."""
        for name, manager in self.managers.items():
            manager.poll(self[name], now)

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

    def settings_of(self, name: str) -> Settings:
        return self._plans[name].settings if name in self._plans else self._settings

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
            self[name].monitor.units = self.settings_of(name).unit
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

        settings, devices = self.settings_of(name), DeviceRegistry(self._settings.max_devices, name, taken)
        return Runtime(
            None, settings.detection, settings.unit, name=name, stream=stream, devices=devices, learn=settings.learn
        )
