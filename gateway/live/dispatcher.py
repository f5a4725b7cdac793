"""Gives each message to the runtime of its model, and makes room in a runtime that has had to refuse a device."""

import logging
from collections.abc import Mapping

from gateway.engine.ingest import Batch
from gateway.engine.pending import FORGET
from gateway.engine.runtime import Runtime
from gateway.live.manager import ModelManager
from gateway.live.plan import Plan
from gateway.names import listed, printable
from gateway.wire.messages import Messages
from gateway.wire.payloads.decoder import Rejection
from gateway.wire.routing import Router

log = logging.getLogger(__name__)

_MAKE_ROOM_EVERY = 5.0  # seconds; each time takes a snapshot


class Dispatcher:
    def __init__(
        self, plans: list[Plan], runtimes: Mapping[str, Runtime], managers: Mapping[str, ModelManager]
    ) -> None:
        self._runtimes, self._managers = runtimes, managers
        self._routes = [(plan.name, route) for plan in plans for route in range(len(plan.routes))]
        self._router = Router([route.pattern for plan in plans for route in plan.routes])
        self._crowded, self._make_room_at = set[str](), 0.0  # the models that have had to refuse a device

    def receive(self, messages: Messages, now: int) -> list[Rejection]:
        batches: dict[str, list[Batch]] = {}
        for destination, own in self._router.split(messages).items():
            name, route = self._routes[destination]
            batches.setdefault(name, []).append((route, own, now))
        rejections = []
        for name, own_batches in batches.items():
            self._managers[name].sample_layout(own_batches)
            rejections += (rejected := self._runtimes[name].receive(own_batches))
            if any(rejection.reason == "device_limit" for rejection in rejected):
                self._crowded.add(name)
        return rejections

    def make_room(self, now: float) -> None:
        if self._crowded and now >= self._make_room_at:
            self._make_room_at = now + _MAKE_ROOM_EVERY
            while self._crowded:
                _forget_strays(self._runtimes[self._crowded.pop()])


def _forget_strays(runtime: Runtime) -> None:
    if strays := runtime.monitor.strays(runtime.clock):
        names = [runtime.devices.names[device] for device in strays]
        log.warning(
            "There are too many devices, so %d are forgotten that came only for a moment: %s. Check that --topic "
            "takes the device from the right level.",
            *(len(names), printable(listed(names))),
        )
        runtime.pending.orders += [(device, FORGET) for device in strays]
