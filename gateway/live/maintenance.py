"""Carries out what an operator asks of the running gateway."""

import fnmatch
import logging

from gateway.detect.alarms import Action, AlarmLog
from gateway.engine.runtime import EVERY_CHANNEL, FORGET, Runtime, Stage
from gateway.errors import UserError
from gateway.live.checkup import Checkup
from gateway.live.runtimes import Runtimes
from gateway.names import listed
from gateway.records import SECOND, rfc3339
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
        found, action = self._find(request.device), Action(request.action, request.user, now, request.channel)
        if request.action == "shelve":
            until = (now + round(request.seconds * SECOND)) // SECOND * SECOND
            action = Action("shelve" if request.seconds else "unshelve", request.user, now, until=until)
            outcome = (
                f"alarms are shelved until {rfc3339(until)}" if request.seconds else "alarms are no longer shelved"
            )
        else:
            # All are checked before any is changed.
            orders = [(runtime, device, _order(request, name, runtime)) for name, (runtime, device) in found.items()]
            for runtime, device, order in orders:
                runtime.orders.append((device, order))
            whole = (
                "forgotten" if request.action == "forget" else "a new baseline is being learned from the next readings"
            )
            outcome = f"what {request.channel} reads now is its baseline" if request.channel else whole
        for name in found:
            self._alarms.note(name, action)
        log.warning("Maintenance by %r on %r (%d matching): %r", request.user, request.device, len(found), outcome)
        return Reply(done=True, text=f"{listed(found)}: {outcome}.")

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
