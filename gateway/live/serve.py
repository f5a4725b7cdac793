"""Starts the service, and starts it again with fresh state if the old proves damaged."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from gateway.errors import UserError
from gateway.health import Health
from gateway.live.former import former_clients, visit
from gateway.live.namesakes import Namesakes
from gateway.live.plan import plans_of
from gateway.live.publisher import session_for
from gateway.live.reload import Reloader
from gateway.live.service import Service
from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link
from gateway.mqtt.retained import read_retained
from gateway.settings import Settings
from gateway.store.database import DamagedStateError, DiskError
from gateway.store.migration import migrate
from gateway.store.state import StateFolder, locked, start_afresh
from gateway.web.board import Board
from gateway.web.history.store import History
from gateway.web.history.writer import recording
from gateway.web.server import WebServer
from gateway.web.stats import Stats
from gateway.wire import topics

log = logging.getLogger(__name__)

_UPSTREAM_WAIT = 15.0  # seconds


class Gateway:
    """Checks the settings when made; `serve` does the rest."""

    def __init__(self, settings: Settings, reloader: Reloader | None = None) -> None:
        self._reloader = reloader or Reloader(settings)
        self._settings, self._plans = settings, plans_of(settings)
        self._local = Endpoint.of(settings)
        upstream = Endpoint.of(settings, upstream=True) if settings.upstream else None
        self._upstream = upstream if upstream and not upstream.leads_to(self._local) else None
        self._quota = round(settings.outbox_mb * 1e6)
        self.stats = Stats(version("pca-gateway"))
        self.health = Health()
        self.url: str | None = None

    def serve(self, stop: threading.Event) -> None:
        folder = self._settings.state
        with locked(folder), WebServer(self._settings, self.stats, self.health) as web:
            self.url = self.health.url = web.url
            log.info("pca-gateway %s. Live page: %s/", self.stats.version, web.url)

            def should_stop() -> bool:
                if not web.thread.is_alive():
                    raise RuntimeError("The HTTP thread has died.")
                return stop.is_set()

            try:
                try:
                    self._run(should_stop)
                except DamagedStateError as error:
                    aside = start_afresh(folder, self._quota)
                    log.error(
                        "The state in %s is damaged (%s) and was moved to %s. Unsent messages and alarms that could be "
                        "read are kept; baselines start afresh. Check the disk.",
                        *(folder, error, aside),
                    )
                    self._run(should_stop)
            except DamagedStateError as error:
                raise UserError(f"The state in {folder} is damaged again ({error}). Replace the disk.") from None
            except DiskError as error:
                raise UserError(
                    f"Cannot write to {folder}: {error}. Free some space, or check its permissions."
                ) from None

    def _run(self, should_stop: Callable[[], bool]) -> None:
        settings = self._settings
        migrate(settings.state, partial(self._retained_states, should_stop))
        with (
            closing(StateFolder(settings.state, self._quota, round(settings.history_mb * 1e6))) as state,
            recording(settings.state, round(settings.charts_mb * 1e6)) as history,
        ):
            session, filters = session_for(settings, self.stats), [route.pattern.filter for route in settings.routes]
            formers = former_clients(state.notes, self._local, session.client_id)
            state.notes.clients = [*formers, session.client_id] if formers else []
            state.notes.filters = list(dict.fromkeys([*state.notes.filters, *filters]))
            waiting = partial(self._waiting, should_stop, "Taking over from the earlier --id.")
            for former in formers:
                log.info("Taking the readings that are queued for the earlier --id, as the client %s.", former)
                state.notes.former_id = former.removeprefix("pca-gateway-")
                visit(Link(self._local, session, filters), waiting)  # from now on, readings queue for the new one
                self._serve(Link(self._local, replace(session, client_id=former)), state, history, should_stop, True)
                waiting()  # if it was stopped, the queue may not be empty
                state.notes.clients.remove(former)
                state.notes.session, state.receipt.packet_id = f"{session.client_id} at {self._local}", 0
                state.commit()  # first, or after a kill the broker would seem to have lost the old session
                visit(Link(self._local, Session(former, persistent=False)), waiting)  # ends it
            self._serve(Link(self._local, session, filters), state, history, should_stop)

    def _serve(
        self, local: Link, state: StateFolder, history: History, should_stop: Callable[[], bool], drain: bool = False
    ) -> None:
        settings, stats, links = self._settings, self.stats, [local]
        if self._upstream:
            namesakes = Namesakes(settings, state.notes.instance)
            session = replace(session_for(settings, stats), client_id=namesakes.client_id)
            # Never strict: alarms must go on locally whatever is wrong upstream.
            links.append(Link(self._upstream, session, strict=False))
            links[-1].optional_filter = namesakes.filter
        try:
            stats.board = Board(state.alarms, history=history)
            Service(settings, self._plans, links, state, stats, self.health, self._reloader).run(should_stop, drain)
        finally:
            for link in links:
                if link.connection:
                    link.connection.abandon("failed")  # with no goodbye, the broker publishes the will

    def _waiting(self, should_stop: Callable[[], bool], message: str) -> bool:
        """For what must be done before the service can start. If it is cut short, the next start does it again."""
        if should_stop():
            raise SystemExit(0)
        self.health.message, self.health.heartbeat = message, time.monotonic()
        return True

    def _retained_states(self, should_stop: Callable[[], bool], devices: list[str]) -> list[bytes]:
        """For a migration. It waits for the local broker, as the service would have to, but not long for upstream."""
        waiting = partial(self._waiting, should_stop, "Reading the devices' retained states.")
        session = Session(f"pca-gateway-{self._settings.id}-upgrade", persistent=False)
        wanted = [topics.prefix(self._settings.id) + topics.state(device) for device in devices]
        states, deadline = read_retained(Link(self._local, session), wanted, waiting), time.monotonic() + _UPSTREAM_WAIT
        if self._upstream:
            link = Link(self._upstream, session, strict=False)
            states += read_retained(
                link, wanted, lambda: waiting() and not link.problem and time.monotonic() < deadline
            )
        return states
