"""Carries out what an operator asks of the running gateway."""

import fnmatch
import logging
from dataclasses import asdict

from gateway.engine.pipeline import Pipeline
from gateway.engine.stage import EVERY_CHANNEL, FORGET, Stage
from gateway.errors import UserError
from gateway.live.announcer import Announcer
from gateway.live.fleet import Fleet
from gateway.names import listed
from gateway.records import SECOND, rfc3339
from gateway.store.requests import Desk, Reply, Request
from gateway.web.stats import Stats

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.4  # seconds


class Maintenance:
    def __init__(self, desk: Desk, fleet: Fleet, announcer: Announcer, stats: Stats) -> None:
        self._desk, self._fleet, self._announcer, self._stats = desk, fleet, announcer, stats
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
            stats = self._stats
            status = {
                "condition": stats.condition,
                "message": stats.message,
                "losses": stats.losses,
                "upstream_problem": next((each.link.problem for each in self._announcer.senders[1:]), None),
                "outbox": {"alarms": stats.outbox_alarms, "frames": stats.outbox_frames},
            }
            return Reply(
                done=True,
                status=status | {"models": list(map(asdict, stats.models)), "devices": self._announcer.states()},
            )
        found = self._find(request.device)
        if request.action == "shelve":
            until = (now + round(request.seconds * SECOND)) // SECOND * SECOND
            for stage, device in found:
                self._announcer.shelf.shelve(stage.devices.names[device], until)
            outcome = (
                f"alarms are shelved until {rfc3339(until)}" if request.seconds else "alarms are no longer shelved"
            )
        elif request.action == "forget":
            for stage, device in found:
                stage.orders.append((device, FORGET))
            outcome = "forgotten"
        else:
            # All are checked before any is changed.
            orders = [_rebaseline_order(stage, device, request.channel) for stage, device in found]
            for (stage, device), order in zip(found, orders, strict=True):
                stage.orders.append((device, order))
            whole = "a new baseline is being learned from the next readings"
            outcome = f"the latest readings of {request.channel} are its baseline" if request.channel else whole
        text = f"{listed(stage.devices.names[device] for stage, device in found)}: {outcome}."
        log.warning("Maintenance by %r on %r (%d matching): %r", request.user, request.device, len(found), outcome)
        return Reply(done=True, text=text)

    def _find(self, wanted: str) -> list[tuple[Stage, int]]:
        """The device of that name, or else those that it matches as a pattern."""
        devices = {
            name: (stage, at) for stage in self._fleet.stages.values() for at, name in enumerate(stage.devices.names)
        }
        names = [wanted] if wanted in devices else fnmatch.filter(devices, wanted)
        if not names:
            raise UserError(f"The gateway has not heard of a device {wanted!r}. `pca-gateway status --all` lists them.")
        return [devices[name] for name in names]


def _rebaseline_order(stage: Stage, device: int, channel: str | None) -> int:
    name = stage.devices.names[device]
    if not isinstance(stage, Pipeline):
        raise UserError(f"{name} has no baseline yet, as its model is still being learned.")
    if stage.engine.settings.method == "textbook":
        raise UserError("The textbook method has no baselines. Fit and promote a new version of the model instead.")
    channels = stage.engine.model.channels
    if channel is not None and channel not in channels:
        raise UserError(f"{name} has no channel {channel!r}. It has {listed(channels)}.")
    return channels.index(channel) if channel else EVERY_CHANNEL
