"""What the gateway says: the log's events and notifications, and the retained states, models and status."""

import logging
from typing import Any

from pydantic_core import from_json, to_json

from gateway.detect.alarms import Alarm
from gateway.detect.states import device_state
from gateway.engine.runtime import Runtime
from gateway.health import Health
from gateway.live.namesakes import Namesakes
from gateway.live.sender import Sender
from gateway.mqtt.client import Connection, Session
from gateway.mqtt.link import Link
from gateway.names import printable
from gateway.notify.notifier import Notifier
from gateway.settings import Settings
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder
from gateway.web.stats import Stats
from gateway.wire import topics
from gateway.wire.messages import Messages

log = logging.getLogger(__name__)

_NEWS_EVERY = 10  # seconds; while losses go on, the status must not use up the link


def session_for(settings: Settings, stats: Stats) -> Session:
    will = _status(settings, stats, "offline", "lost", "Connection lost.")
    return Session(f"pca-gateway-{settings.id}", will=(topics.prefix(settings.id) + topics.STATUS, will))


class Publisher:
    def __init__(self, links: list[Link], settings: Settings, state: StateFolder, stats: Stats, health: Health) -> None:
        self._settings, self._state, self._stats = settings, state, stats
        self._namesakes = Namesakes(settings, state.notes.instance)
        # With one broker, it also takes whatever was queued for an upstream that is no longer set. Those alarms
        # are the older ones, so they go first.
        alone = [Lane.UPSTREAM_ALARMS, Lane.LOCAL_ALARMS, Lane.FRAMES]
        lanes = [alone] if len(links) == 1 else [[Lane.LOCAL_ALARMS], [Lane.UPSTREAM_ALARMS, Lane.FRAMES]]
        self.senders = [
            Sender(link, state.outbox, own, topics.prefix(settings.id), settings.backlog_rate, self._greet)
            for link, own in zip(links, lanes, strict=True)
        ]
        self.notifier = Notifier(settings, state, health, self._size_of)
        self._sizes: dict[str, dict[str, Any]] = {}  # by device and id, as in the states
        self._greeted: set[Sender] = set()
        self._said: tuple[object, dict[str, int]] = (None, {})  # the gist and the losses of the last status
        self._said_at = 0.0
        for name in state.notes.departed:
            self._retain(topics.state(name), b"")  # an empty payload removes a retained message

    @property
    def idle(self) -> bool:
        return self.notifier.idle and all(sender.idle for sender in self.senders)

    def flooded(self, now: float) -> bool:
        return any(sender.flooded(now) for sender in self.senders)

    def send(self, now: float, stopping: bool) -> None:
        for sender in self.senders:
            sender.step(now)
        self.notifier.step(now, hurry=stopping)

    def queue_alarms(self) -> None:
        """Adds the log's news to the outbox, so that both are in one commit."""
        alarms = self._state.alarms
        alarms.end_shelves()
        news, alarms.news = alarms.news, []
        for alarm in news:
            event = alarm.cleared or alarm.raised
            loud = not (alarm.cleared or alarm.withheld or event.severity == "advisory")
            kind, text = f"{event.kind}, shelved" if alarm.withheld else event.kind, printable(event.message)
            log.log(logging.WARNING if loud else logging.INFO, "Alarm %s (%s): %s", event.state, kind, text)
            if not alarm.withheld:  # so a clear goes out only if its raise did
                for lane in (Lane.LOCAL_ALARMS, Lane.UPSTREAM_ALARMS)[: len(self.senders)]:
                    self._state.outbox.add(lane, topics.alarms(event.device), event.published())
        self.notifier.queue([alarm for alarm in news if not alarm.withheld])

    def committed(self, runtimes: list[Runtime]) -> None:
        """Publishes the models and states that have changed. Before a commit, a crash could still undo them."""
        if all(sender.retained_all for sender in self.senders):
            self._state.notes.departed = []
        self._namesakes.streams = [runtime.framer.stream for runtime in runtimes]
        for topic, payload in self._state.models.items():
            if self.senders[-1].newest.get(topic) != payload:
                self.senders[-1].retain(topic, payload)
        for runtime in runtimes:
            monitor = runtime.monitor
            for device in sorted(monitor.take_changed()):
                name = runtime.devices.names[device]
                state = device_state(monitor, device, name)
                self._stats.board.show(name, state)
                self._sizes.pop(name, None)
                if state and state["sizes"]:
                    self._sizes[name] = state["sizes"]
                self._retain(topics.state(name), to_json(state) if state else b"")

    def update_status(self, health: Health, now: float) -> None:
        stats, (said, losses) = self._stats, self._said
        models = [each.published for each in stats.models]
        notifications = [{"name": each.name, "problem": each.problem} for each in health.notifications]
        gist = (health.condition, models, notifications, health.notices)
        if gist != said or (stats.losses != losses and now - self._said_at > _NEWS_EVERY):
            if losses and stats.losses["outbox_full"] > losses["outbox_full"]:
                log.warning(
                    "The outbox is full: the oldest scores were dropped, of %d readings so far. Alarms are kept. "
                    "Restore the uplink, raise --outbox-mb or free disk space.",
                    stats.losses["outbox_full"],
                )
            self._said, self._said_at = (gist, stats.losses), now
            more = {"models": models, "losses": stats.losses, "notifications": notifications, "notices": health.notices}
            self.say("online", health.condition, health.message, **more)

    def say(self, state: str, condition: str, message: str, **more: object) -> None:
        more |= self._namesakes.fields
        self._retain(topics.STATUS, _status(self._settings, self._stats, state, condition, message, **more))

    def _size_of(self, alarm: Alarm) -> str | None:
        size = self._sizes.get(alarm.raised.device, {}).get(alarm.raised.id)
        return str(size["text"]) if size else None

    def _greet(self, sender: Sender, connection: Connection) -> None:
        """The will may have replaced the status. On a metered link, the rest is repeated only if it is likely gone."""
        everything = sender in self._greeted and (not connection.session_present or Lane.LOCAL_ALARMS in sender.lanes)
        for topic in (topics.STATUS, *(sender.newest if everything else ())):
            sender.retain(topic, sender.newest[topic])
        self._greeted.add(sender)

    def hear_upstream(self, messages: Messages, now: float) -> None:
        """Answers another gateway that has this one's id, and has replaced its status."""
        if self._namesakes.hear(messages, now):
            for sender in self.senders:
                sender.retain(topics.STATUS, to_json(from_json(sender.newest[topics.STATUS]) | self._namesakes.fields))

    def _retain(self, topic: str, payload: bytes) -> None:
        for sender in self.senders:
            if sender.newest.get(topic) != payload:
                sender.retain(topic, payload)


def _status(settings: Settings, stats: Stats, state: str, condition: str, message: str, **more: object) -> bytes:
    versions = {"id": settings.id, "version": stats.version, "encoding": settings.encoding}
    return to_json({"state": state, "condition": condition, "message": message, **versions, **more})
