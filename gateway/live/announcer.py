"""What the gateway says: alarm events, and the retained device states, models and status."""

import json
import logging
from collections import Counter
from typing import get_args

from pydantic_core import to_json

from gateway.detect.alarms import Event
from gateway.detect.monitor import Condition
from gateway.engine.stage import Stage
from gateway.live.fleet import Fleet
from gateway.live.sender import Sender
from gateway.live.shelf import Shelf
from gateway.mqtt.client import Connection, Session
from gateway.mqtt.link import Link
from gateway.names import printable
from gateway.settings import Settings
from gateway.store.outbox import Lane
from gateway.store.state import State
from gateway.web.stats import Stats
from gateway.wire import topics

log = logging.getLogger(__name__)

_NEWS_EVERY = 10  # seconds; while losses go on, the status must not use up the link


def session_for(settings: Settings, stats: Stats, suffix: str = "") -> Session:
    will = _status(settings, stats, "offline", "lost", "Connection lost.")
    return Session(f"pca-gateway-{settings.id}{suffix}", will=(topics.prefix(settings.id) + topics.STATUS, will))


class Announcer:
    def __init__(self, links: list[Link], settings: Settings, state: State, fleet: Fleet, stats: Stats) -> None:
        self._settings, self._state, self._fleet, self._stats = settings, state, fleet, stats
        # With one broker, it also takes whatever was queued for an upstream that is no longer set. Those alarms
        # are the older ones, so they go first.
        alone = [Lane.UPSTREAM_ALARMS, Lane.LOCAL_ALARMS, Lane.FRAMES]
        lanes = [alone] if len(links) == 1 else [[Lane.LOCAL_ALARMS], [Lane.UPSTREAM_ALARMS, Lane.FRAMES]]
        self.senders = [
            Sender(link, state.outbox, own, topics.prefix(settings.id), settings.backlog_rate, self._greet)
            for link, own in zip(links, lanes, strict=True)
        ]
        self.shelf = Shelf(state.notes)
        self._greeted: set[Sender] = set()
        self._states: dict[str, tuple[Condition, bytes]] = {}  # by device, as of the last commit
        self._census: Counter[str] = Counter(dict.fromkeys(get_args(Condition), 0))
        self._models: set[str] = set()  # topics
        self._said: tuple[object, dict[str, int]] = (None, {})
        self._said_at = 0.0
        self._swept = False  # whether this run has queued the removal of departed devices' states
        self._goodbye: bytes | None = None

    def queue(self, event: Event) -> None:
        """Adds an event to the next commit."""
        self._stats.raised[event.kind] += event.state == "raised"
        self._stats.board.note(event)
        withheld = self.shelf.withholds(event)
        loud = event.state == "raised" and event.severity != "advisory" and not withheld
        kind = f"{event.kind}, shelved" if withheld else event.kind
        log.log(
            logging.WARNING if loud else logging.INFO, "Alarm %s (%s): %s", event.state, kind, printable(event.message)
        )
        if not withheld:
            self._post(event)

    def end_shelves(self, now: int) -> None:
        for event in self.shelf.release(now):
            self._post(event)

    def committed(self) -> None:
        """Publishes the models and states that have changed. Before a commit, a crash could still undo them."""
        for topic in self._state.models.keys() - self._models:
            self._models.add(topic)
            self.senders[-1].retain(topic, self._state.models[topic])
        self._remove_departed()
        shelved, self.shelf.changed = self.shelf.changed, set()
        for stage in self._fleet.stages.values():
            changed, names = stage.monitor.take_changed(), stage.devices.names
            changed.update(at for at, name in enumerate(names if shelved else ()) if name in shelved)
            for device in sorted(changed):
                self._update_state(stage, device)
        self._stats.devices = dict(self._census)

    def states(self) -> list[object]:
        return [json.loads(payload) for _, payload in self._states.values()]

    def update_status(self, now: float) -> None:
        stats = self._stats
        gist = (stats.condition, [each.published for each in stats.models])
        said, losses = self._said
        if gist != said or (stats.losses != losses and now - self._said_at > _NEWS_EVERY):
            if losses and stats.losses["outbox_full"] > losses["outbox_full"]:
                log.warning(
                    "The outbox is full: the oldest scores were dropped, of %d readings so far. Alarms are kept. "
                    "Restore the uplink, raise --outbox-mb or free disk space.",
                    stats.losses["outbox_full"],
                )
            self._said, self._said_at = (gist, stats.losses), now
            self._retain(topics.STATUS, self._current_status())

    def say_goodbye(self) -> None:
        self._goodbye = _status(self._settings, self._stats, "offline", "stopped", "Stopped.")
        self._retain(topics.STATUS, self._goodbye)

    def _post(self, event: Event) -> None:
        payload = event.published()
        for lane in (Lane.LOCAL_ALARMS, Lane.UPSTREAM_ALARMS)[: len(self.senders)]:
            self._state.outbox.add(lane, topics.alarms(event.device), payload)

    def _greet(self, sender: Sender, connection: Connection) -> None:
        sender.retain(topics.STATUS, self._current_status())
        # On a metered link, repeat the rest only if the broker has forgotten the session, and so likely them too.
        if sender in self._greeted and (not connection.session_present or Lane.LOCAL_ALARMS in sender.lanes):
            for topic, payload in self._state.models.items() if Lane.FRAMES in sender.lanes else ():
                sender.retain(topic, payload)
            for name, (_, payload) in self._states.items():
                sender.retain(topics.state(name), payload)
        self._greeted.add(sender)

    def _remove_departed(self) -> None:
        """Models are dropped only at a start. Their devices are remembered until every broker has been told."""
        notes = self._state.notes
        self._fleet.departed.clear()
        if not self._swept:
            self._swept = True
            for name in notes.departed:
                self._set_state(name, None, b"")  # an empty payload removes a retained message
        elif notes.departed and all(sender.retained_all for sender in self.senders):
            notes.departed = []

    def _update_state(self, stage: Stage, device: int) -> None:
        name, monitor = stage.devices.names[device], stage.monitor
        if device in monitor.forgotten:
            self._stats.board.remove(name)
            self._set_state(name, None, b"")
            return
        condition, active, until = monitor.condition(device), monitor.alarms(device), self.shelf.until(name)
        self._stats.board.update(name, monitor.ref, condition, active, until is not None)
        state = {"device": name, "condition": condition, "model": monitor.ref, "shelved_until": until, "alarms": active}
        payload = to_json(state, exclude={"alarms": {"__all__": {"reason"}}}, inf_nan_mode="null")
        self._set_state(name, condition, payload)

    def _set_state(self, name: str, condition: Condition | None, payload: bytes) -> None:
        before = self._states.pop(name, None)
        if before:
            self._census[before[0]] -= 1
        if condition:
            self._states[name] = (condition, payload)
            self._census[condition] += 1
        if before != (condition, payload):
            self._retain(topics.state(name), payload)

    def _retain(self, topic: str, payload: bytes) -> None:
        for sender in self.senders:
            sender.retain(topic, payload)

    def _current_status(self) -> bytes:
        stats = self._stats
        more = {"models": [each.published for each in stats.models], "losses": stats.losses}
        return self._goodbye or _status(self._settings, stats, "online", stats.condition, stats.message, **more)


def _status(settings: Settings, stats: Stats, state: str, condition: str, message: str, **more: object) -> bytes:
    versions = {"id": settings.id, "version": stats.version, "encoding": settings.encoding}
    return to_json({"state": state, "condition": condition, "message": message, **versions, **more})
