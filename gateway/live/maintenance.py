"""Carries out what an operator asks of the running gateway."""

import fnmatch
import logging
from dataclasses import replace

from gateway.detect.alarms import MOST_SHELVES, WAITING, Action, AlarmLog
from gateway.detect.listing import shelf_scope
from gateway.engine.pending import EVERY_CHANNEL, FORGET
from gateway.engine.runtime import Runtime, Stage
from gateway.errors import UserError
from gateway.live.checkup import Checkup
from gateway.live.runtimes import Runtimes
from gateway.names import listed
from gateway.records import SECOND, rfc3339
from gateway.store.alarms import query_alarms
from gateway.store.requests import Desk, Reply, Request

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.4  # seconds


class Maintenance:
    def __init__(self, desk: Desk, runtimes: Runtimes, alarms: AlarmLog, checkup: Checkup) -> None:
        self._desk, self._runtimes, self._alarms, self._checkup = desk, runtimes, alarms, checkup
        self._replies: list[tuple[str, Reply]] = []
        self._look_at = 0.0

    def take_requests(self, clock: float, now: int) -> None:
        if clock < self._look_at:
            return
        self._look_at = clock + _LOOK_EVERY
        for ticket, request in self._desk.requests():
            try:
                reply = self._carry_out(request, now)
            except UserError as error:
                reply = Reply(done=False, text=str(error))
            self._replies.append((ticket, reply))

    def committed(self) -> None:
        """Answers, now that what was asked would survive a crash."""
        while self._replies:
            self._desk.reply(*self._replies.pop())

    def _carry_out(self, request: Request, now: int) -> Reply:
        if request.action == "status":
            return Reply(done=True, status=self._checkup.status())
        action = Action(request.action, request.user, now, request.channel, kind=request.kind, note=request.note)
        if request.action == "ack":
            devices, outcome = self._acknowledge(request, action)
        elif request.action == "shelve":
            devices, outcome = self._shelve(request, action)
        else:
            devices, outcome = self._give_orders(request, action)
        subject = request.id or request.device
        log.warning("Maintenance by %r on %r (%d matching): %r", request.user, subject, len(devices), outcome)
        return Reply(done=True, text=f"{listed(devices)}: {outcome}.")

    def _acknowledge(self, request: Request, action: Action) -> tuple[list[str], str]:
        """An id stands for its whole fault, so that nobody has to acknowledge a warning and its escalation apart."""
        folder = self._desk.state
        if request.id:
            stored = query_alarms(folder, id=request.id)
            if not stored:
                raise UserError(f"The log has no alarm {request.id!r}. `pca-gateway alarms` lists their ids.")
        elif not (stored := query_alarms(folder, device=request.device, states=WAITING)):
            raise UserError(f"No alarm of {request.device!r} waits to be acknowledged. See `pca-gateway alarms`.")
        self._alarms.acknowledge(stored, action)
        devices, faults = sorted({each.raised.device for each in stored}), {each.raised.fault for each in stored}
        if len(faults) > 1:
            return devices, f"{len(faults):,} faults are acknowledged"
        both = ", together with its escalation" if len(stored) > 1 else ""
        return devices, f"the {stored[0].raised.kind} alarm {faults.pop()} is acknowledged{both}"

    def _shelve(self, request: Request, action: Action) -> tuple[list[str], str]:
        found, channel = self._find(request.device), request.channel
        devices = [name for name, (runtime, _) in found.items() if not channel or self._has(name, runtime, channel)]
        if not devices:
            name, (runtime, _) = next(iter(found.items()))
            raise UserError(f"{name} has no channel {channel!r}. It has {listed(runtime.channels)}.")
        if request.seconds:
            if full := [name for name in devices if len(self._alarms.shelves_of(name)) >= MOST_SHELVES]:
                raise UserError(f"{full[0]} has {MOST_SHELVES} shelves already. End some with --for 0.")
            until = (action.time + round(request.seconds * SECOND)) // SECOND * SECOND
            action, outcome = replace(action, until=until), f"are shelved until {rfc3339(until)}"
        else:
            action, outcome = replace(action, what="unshelve"), "are no longer shelved"
        for name in devices:
            self._alarms.note(name, action)
        if not request.seconds and any(map(self._alarms.shelves_of, devices)):
            outcome = "have no shelf of their own now, but other shelves stay; `pca-gateway status` lists them"
        return devices, f"{shelf_scope(request.kind, channel)} {outcome}"

    def _has(self, device: str, runtime: Runtime, channel: str) -> bool:
        """The alarm of a rule may name a channel that the model lacks."""
        named = [each.name for alarm in self._alarms.of(device) for each in alarm.raised.channels]
        return channel in (*runtime.channels, *named, *(each.channel for each in self._alarms.shelves_of(device)))

    def _give_orders(self, request: Request, action: Action) -> tuple[list[str], str]:
        found = self._find(request.device)
        # All are checked before any is changed.
        orders = [(runtime, device, _order(request, name, runtime)) for name, (runtime, device) in found.items()]
        for runtime, device, order in orders:
            runtime.pending.orders.append((device, order))
        for name in found:
            self._alarms.note(name, action)
        whole = "forgotten" if request.action == "forget" else "a new baseline is being learned from the next readings"
        return list(found), f"what {request.channel} reads now is its baseline" if request.channel else whole

    def _find(self, wanted: str) -> dict[str, tuple[Runtime, int]]:
        """The device of that name, or else those that it matches as a pattern."""
        devices = {name: (each, at) for each in self._runtimes.values() for at, name in enumerate(each.devices.names)}
        names = [wanted] if wanted in devices else fnmatch.filter(devices, wanted)
        if not names:
            raise UserError(f"The gateway has not heard of a device {wanted!r}. `pca-gateway status --all` lists them.")
        return {name: devices[name] for name in names}


def _order(request: Request, name: str, runtime: Runtime) -> int:
    if request.action == "forget":
        return FORGET
    if runtime.stage is not Stage.SCORING:
        raise UserError(f"{name} has no baseline yet, as its model is still being learned.")
    if runtime.settings.method == "textbook":
        raise UserError("The textbook method has no baselines. Fit and promote a new version of the model instead.")
    if request.channel is not None and request.channel not in runtime.channels:
        raise UserError(f"{name} has no channel {request.channel!r}. It has {listed(runtime.channels)}.")
    return runtime.channels.index(request.channel) if request.channel else EVERY_CHANNEL
