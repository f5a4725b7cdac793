"""What the gateway says: alarm events, and the retained device states, models and status."""

import json
import logging
from collections import Counter
from typing import get_args

from gateway.detect.alarms import Event
from gateway.detect.monitor import Condition
from gateway.engine.pipeline import Pipeline
from gateway.live.sender import Sender
from gateway.mqtt.client import Connection, Session
from gateway.mqtt.link import Link
from gateway.settings import Settings
from gateway.store.outbox import Lane
from gateway.store.state import State
from gateway.web.stats import Stats
from gateway.wire import topics

log = logging.getLogger(__name__)

_LOSS_NEWS_EVERY = 10  # seconds; while losses go on, the status must not use up the link


def session_for(settings: Settings, stats: Stats, suffix: str = "") -> Session:
    will = (topics.prefix(settings.id) + topics.STATUS, _status(settings, stats, "offline", "lost", "Connection lost."))
    return Session(f"pca-gateway-{settings.id}{suffix}", will=will)


def _log(event: Event) -> None:
    loud = event.state == "raised" and event.severity != "advisory"
    # A device's name is the user's text, and must not start a line of its own.
    text = event.message if event.message.isprintable() else repr(event.message)
    log.log(logging.WARNING if loud else logging.INFO, "Alarm %s (%s): %s", event.state, event.kind, text)


class Announcer:
    def __init__(
        self,
        links: list[Link],
        settings: Settings,
        state: State,
        pipeline: Pipeline,
        stats: Stats,
    ) -> None:
        self._settings, self._state, self._pipeline, self._stats = settings, state, pipeline, stats
        # With one broker, it also takes whatever was queued for an upstream that is no longer set.
        lanes = [list(Lane)] if len(links) == 1 else [[Lane.LOCAL_ALARMS], [Lane.UPSTREAM_ALARMS, Lane.FRAMES]]
        self.senders = [
            Sender(link, state.outbox, own, topics.prefix(settings.id), settings.backlog_rate, self._greet)
            for link, own in zip(links, lanes, strict=True)
        ]
        self._greeted: set[Sender] = set()
        self._conditions: dict[int, Condition] = {}
        self._census: Counter[str] = Counter(dict.fromkeys(get_args(Condition), 0))
        self._states: dict[str, bytes] = {}  # by topic, as of the last commit
        self._said: tuple[str, dict[str, int]] = ("", {})
        self._said_at = 0.0
        self._goodbye: bytes | None = None
        self._update_states(set(range(len(pipeline.roster.names))))

    def queue(self, event: Event) -> None:
        payload = event.model_dump_json(exclude={"reason"} if event.reason is None else None).encode()
        for lane in (Lane.LOCAL_ALARMS, Lane.UPSTREAM_ALARMS)[: len(self.senders)]:
            self._state.outbox.add(lane, topics.alarms(event.device), payload)
        self._stats.raised[event.kind] += event.state == "raised"
        self._stats.board.note(event)
        _log(event)

    def committed(self) -> None:
        """Publishes the states that have changed. Before a commit, a crash could still undo them."""
        if changed := self._pipeline.engine.monitor.take_changed():
            self._update_states(changed)

    def update_status(self, now: float) -> None:
        stats = self._stats
        condition, losses = self._said
        if stats.condition != condition or (stats.losses != losses and now - self._said_at > _LOSS_NEWS_EVERY):
            if losses and stats.losses["outbox_full"] > losses["outbox_full"]:
                log.warning(
                    "The outbox is full: the oldest scores were dropped, of %d readings so far. Alarms are kept. "
                    "Restore the uplink, raise --outbox-mb or free disk space.",
                    stats.losses["outbox_full"],
                )
            self._said, self._said_at = (stats.condition, stats.losses), now
            self._retain(topics.STATUS, self._current_status())

    def say_goodbye(self) -> None:
        self._goodbye = _status(self._settings, self._stats, "offline", "stopped", "Stopped.")
        self._retain(topics.STATUS, self._goodbye)

    def _greet(self, sender: Sender, connection: Connection) -> None:
        sender.retain(topics.STATUS, self._current_status())
        # On a metered link, repeat the rest only if the broker has forgotten the session, and so likely them too.
        if sender not in self._greeted or not connection.session_present or Lane.LOCAL_ALARMS in sender.lanes:
            models = self._state.models if Lane.FRAMES in sender.lanes else {}
            for topic, payload in (models | self._states).items():
                sender.retain(topic, payload)
        self._greeted.add(sender)

    def _update_states(self, devices: set[int]) -> None:
        engine = self._pipeline.engine
        for device in sorted(devices):
            name, condition = self._pipeline.roster.names[device], engine.monitor.condition(device)
            if device in self._conditions:
                self._census[self._conditions[device]] -= 1
            self._conditions[device] = condition
            self._census[condition] += 1
            active = engine.monitor.alarms(device)
            self._stats.board.update(name, engine.model.ref, condition, active)
            alarms = [json.loads(event.model_dump_json(exclude={"reason"})) for event in active]
            payload = _json({"device": name, "condition": condition, "model": engine.model.ref, "alarms": alarms})
            self._states[topics.state(name)] = payload
            self._retain(topics.state(name), payload)
        self._stats.devices = dict(self._census)

    def _retain(self, topic: str, payload: bytes) -> None:
        for sender in self.senders:
            sender.retain(topic, payload)

    def _current_status(self) -> bytes:
        stats = self._stats
        return self._goodbye or _status(
            self._settings, stats, "online", stats.condition, stats.message, losses=stats.losses
        )


def _status(settings: Settings, stats: Stats, state: str, condition: str, message: str, **more: object) -> bytes:
    versions = {"id": settings.id, "version": stats.version, "model": stats.model, "encoding": settings.encoding}
    return _json({"state": state, "condition": condition, "message": message, **versions, **more})


def _json(document: dict[str, object]) -> bytes:
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()
