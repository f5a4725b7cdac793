"""Carries out what an operator asks of the running gateway."""

import logging
from dataclasses import asdict

from gateway.engine.pipeline import Pipeline
from gateway.engine.stage import Stage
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
            status = {"condition": stats.condition, "message": stats.message, "losses": stats.losses}
            return Reply(
                done=True,
                status=status | {"models": list(map(asdict, stats.models)), "devices": self._announcer.states()},
            )
        stage, device = self._find(request.device)
        if request.action == "shelve":
            until = (now + round(request.seconds * SECOND)) // SECOND * SECOND
            self._announcer.shelf.shelve(request.device, until)
            text = f"The alarms of {request.device} are " + (
                f"shelved until {rfc3339(until)}." if request.seconds else "no longer shelved."
            )
        else:
            text = _rebaseline(stage, device, request.channel)
        log.warning("Maintenance by %r: %r", request.user, text)
        return Reply(done=True, text=text)

    def _find(self, name: str) -> tuple[Stage, int]:
        for stage in self._fleet.stages.values():
            if name in stage.roster.names:
                return stage, stage.roster.names.index(name)
        raise UserError(f"The gateway has not heard of a device named {name!r}. `pca-gateway status --all` lists them.")


def _rebaseline(stage: Stage, device: int, channel: str | None) -> str:
    name = stage.roster.names[device]
    if not isinstance(stage, Pipeline):
        raise UserError(f"{name} has no baseline yet, as its model is still being learned.")
    channels = stage.engine.model.channels
    if stage.engine.settings.method == "textbook":
        raise UserError("The textbook method has no baselines. Fit and promote a new version of the model instead.")
    if channel is None:
        stage.rebaseline(device, None)
        return f"{name} is learning a new baseline from its next readings."
    if channel not in channels:
        raise UserError(f"{name} has no channel {channel!r}. It has {listed(channels)}.")
    stage.rebaseline(device, channels.index(channel))
    return f"{channel} of {name} now has its latest readings as its baseline."
