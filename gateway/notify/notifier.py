"""Takes the alarm log's news to people: into the outbox with the alarm's own commit, and from there to each service."""

import logging
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from pydantic import TypeAdapter

from gateway.detect.alarms import Alarm
from gateway.health import Health
from gateway.notify.courier import MOST_WAITING, Courier
from gateway.notify.destinations import destinations_of
from gateway.notify.messages import Letterhead, Notice
from gateway.settings import Settings
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder

log = logging.getLogger(__name__)

_LOOK_EVERY = 10  # seconds between looks for alarms to remind of
_WARN_EVERY = 600
_NoticeJson = TypeAdapter(Notice)


class Notifier:
    """A row of its lane is one notice for one service. The row's topic is the service's name, and never its URL."""

    def __init__(
        self, settings: Settings, state: StateFolder, health: Health, size_of: Callable[[Alarm], str | None]
    ) -> None:
        """`size_of` gives an active alarm's present size in words."""
        self._state, self._health, self._size_of = state, health, size_of
        self._couriers: dict[str, Courier] = {}
        self._cursor, self._revision = 0, -1  # how far the outbox has been read
        self._look_at = self._warn_at = 0.0
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Takes new settings. If it raises UserError, the old ones stay."""
        destinations, before = destinations_of(settings.notify), self._couriers
        self._head, self._remind_every = letterhead(settings, self._health.url), settings.remind_seconds
        self._couriers, self._look_at, outbox = {}, 0.0, self._state.outbox
        for name, destination in destinations.items():
            self._couriers[name] = before.pop(name) if name in before else Courier(name, destination, outbox)
            self._couriers[name].redirect(destination)
        for name, courier in before.items():
            self._lose(courier.drop(MOST_WAITING), f"{name} is no longer in `notify`", 0)
        self._health.notifications = [courier.health for courier in self._couriers.values()]

    def queue(self, news: Sequence[Alarm]) -> None:
        """Adds raises and clears to the next commit. The caller leaves out those that are withheld."""
        for alarm in news if self._couriers else ():
            event, payload = alarm.raised, _NoticeJson.dump_json(self._notice(alarm))
            for name, courier in self._couriers.items():
                recipient = courier.destination.recipient
                if recipient.wants(event.device, event.severity) and (recipient.clears or not alarm.cleared):
                    self._state.outbox.add(Lane.NOTIFICATIONS, name, payload)

    def step(self, now: float, hurry: bool = False) -> None:
        """Starts what is due, and notes what has finished. It never blocks. `hurry` is for a stop."""
        if self._revision != self._state.outbox.revision:
            self._read_outbox(now)
        if not self._couriers:
            return
        if now >= self._look_at:
            self._look_at, standing = now + min(_LOOK_EVERY, self._remind_every / 4 or _LOOK_EVERY), self._standing()
            for courier in self._couriers.values():
                courier.watch(standing, self._reminder, self._remind_every, now)
        for courier in self._couriers.values():
            courier.step(self._head, now, hurry)
        self._health.notifications = [courier.health for courier in self._couriers.values()]

    @property
    def idle(self) -> bool:
        return all(courier.idle for courier in self._couriers.values())

    def _read_outbox(self, now: float) -> None:
        outbox = self._state.outbox
        self._revision = outbox.revision
        while outbox.rows[Lane.NOTIFICATIONS] and (row := outbox.next_after(Lane.NOTIFICATIONS, self._cursor)):
            self._cursor = row.id
            if courier := self._couriers.get(row.topic):
                dropped = courier.add(replace(row, payload=b""), _NoticeJson.validate_json(row.payload), now)
                self._lose(dropped, f"{MOST_WAITING:,} wait for {row.topic}", now)
            else:
                outbox.remove(row)
                self._lose(1, f"{row.topic} is no longer in `notify`", now)

    def _standing(self) -> list[Alarm]:
        if not self._remind_every:
            return []
        active = (alarm for slots in self._state.alarms.active.values() for alarm in slots.values())
        return [each for each in active if each.raised.severity == "critical" and each.state == "unacknowledged"]

    def _reminder(self, alarm: Alarm) -> Notice:
        return replace(self._notice(alarm), size=self._size_of(alarm))

    def _notice(self, alarm: Alarm) -> Notice:
        """An escalation dates from its fault's first alarm."""
        event, alarms = alarm.raised, self._state.alarms
        known = [*alarms.of(event.device), alarms.unsaved.get(event.fault)] if event.escalates else []
        since = next((each.raised.time for each in known if each and each.raised.id == event.fault), None)
        return Notice.of(alarm, since)

    def _lose(self, count: int, why: str, now: float) -> None:
        self._state.notes.losses.notification_dropped += count
        if count and (not now or now >= self._warn_at):
            self._warn_at = now + _WARN_EVERY
            log.warning("Notifications were dropped, since %s. `pca-gateway alarms` still has the alarms.", why)


def letterhead(settings: Settings, bound: str | None = None) -> Letterhead:
    """`bound` is the URL at which the page is served, if it is."""
    page = bound or f"http://{settings.http}"
    if urlsplit(f"//{settings.http}").hostname in ("0.0.0.0", "::", None):
        page = f"http://{socket.gethostname()}:{urlsplit(page).port}"
    return Letterhead(settings.id, settings.page_url or page, settings.zone)
