"""The service loop: read, judge, commit, send, acknowledge. One thread does all of it, in that order."""

import logging
import time
from collections.abc import Callable
from enum import Enum, IntEnum, auto

from gateway.clock import wall_time
from gateway.errors import UserError
from gateway.health import Health
from gateway.live.checkup import Checkup
from gateway.live.collector import Collector
from gateway.live.dispatcher import Dispatcher
from gateway.live.former import remove_former_topics, routes_of, with_former_routes
from gateway.live.maintenance import Maintenance
from gateway.live.pacing import COMMIT_EVERY, LONGEST_PAUSE
from gateway.live.plan import Plan
from gateway.live.publisher import Publisher
from gateway.live.reload import Reloader
from gateway.live.runtimes import Runtimes
from gateway.live.subscriber import Subscriber
from gateway.memory import give_back
from gateway.mqtt.link import Link, wait
from gateway.settings import Settings
from gateway.store.database import DiskError
from gateway.store.requests import Desk
from gateway.store.state import StateFolder
from gateway.web.stats import Stats
from gateway.wire.messages import Messages

log = logging.getLogger(__name__)

_FLOOD = 20  # alarms in one commit; with more, their devices' states wait for a routine one
_DRAIN = 5.0  # seconds for sending what is left at a stop; Docker waits ten


class Phase(Enum):
    """Messages are taken and acknowledged only while RUNNING. Otherwise the broker keeps them."""

    RUNNING = auto()
    DISK_FULL = auto()  # until a snapshot succeeds; then it reconnects, to be sent again what it passed over
    STOPPING = auto()  # sends what is left
    REMOVED = auto()  # likewise, since its files have been deleted; then it writes them again, and ends with an error


class Commit(IntEnum):
    """Each kind does all that those before it do."""

    ALARM = auto()  # the journal entry, the alarm log and its events: no more than an alarm must wait for
    ROUTINE = auto()  # full frames, and SQLite's checkpoint
    FLUSH = auto()  # a frame of whatever is left
    SNAPSHOT = auto()  # changes of model, and every device's state


class Service:
    def __init__(
        self,
        settings: Settings,
        plans: list[Plan],
        links: list[Link],
        state: StateFolder,
        stats: Stats,
        health: Health,
        reloader: Reloader,
    ) -> None:
        """`links` are the local broker's and, if there is one, the upstream's."""
        self._settings, self._links, self._local, self._state = settings, links, links[0], state
        self._phase, self._health, self._routes = Phase.RUNNING, health, routes_of(plans)
        self._reloader = reloader
        plans = with_former_routes(plans, state.notes.routes)
        state.notes.routes = routes_of(plans)
        self._runtimes = Runtimes(plans, settings, state, stats)
        self._dispatcher = Dispatcher(plans, self._runtimes, self._runtimes.managers)
        self._collector = Collector(self._runtimes, self._runtimes.settings_of, state, stats)
        self._subscriber = Subscriber(self._local, state, stats, settings.reorder)
        self._publisher = Publisher(links, settings, state, stats, health)
        self._checkup = Checkup(health, stats, self._subscriber, self._publisher.senders, state, self._runtimes)
        self._maintenance = Maintenance(Desk(settings.state), self._runtimes, state.alarms, self._checkup)
        remove_former_topics(state.notes, self._publisher.senders, self._runtimes.values())
        self._turned_at = self._commit_at = time.monotonic()
        self._flush_at = float("inf")
        self._commit(Commit.SNAPSHOT, self._turned_at)
        self._report(self._turned_at)

    def run(self, should_stop: Callable[[], bool], until_drained: bool = False) -> None:
        flowing = False  # after a turn with messages the next most likely has some too, so it does not wait
        while not (should_stop() or self._phase is Phase.REMOVED or (until_drained and self._subscriber.drained)):
            flowing = self._turn(0 if flowing else min(self._commit_at, self._flush_at) - time.monotonic())
        self._stop()
        if self._phase is Phase.REMOVED:
            self._state.put_back()
            raise UserError(
                f"Files in {self._settings.state} were deleted while the gateway ran, so it has stopped. It has "
                "written them again, and no reading is lost. To start afresh, delete them while it is stopped."
            )

    @property
    def _stopping(self) -> bool:
        return self._phase in (Phase.STOPPING, Phase.REMOVED)

    def _turn(self, patience: float) -> bool:
        """Waits for up to `patience` seconds, and does what is due. Returns whether it paused for more messages."""
        was_ready = self._local.ready
        messages = self._read(patience)
        self._send_flood(messages)
        now = time.monotonic()
        if messages:
            self._receive(messages, now)
        urgent = self._state.alarms.news or self._subscriber.awaited or was_ready != self._local.ready
        if urgent or now >= min(self._commit_at, self._flush_at):
            if not self._stopping:
                self._maintenance.take_requests(now, wall_time())
                self._reloader.step(self._reconfigure)
                self._runtimes.poll(now)
                self._dispatcher.make_room(now)
                self._ask_for_rebirths(subscribed_again=not was_ready)
            self._try_commit(self._kind_due(now), now)
        self._send(now)
        if not messages or self._publisher.flooded(now):
            return False
        self._subscriber.gather()
        return True

    def _read(self, patience: float) -> Messages:
        began = time.monotonic()
        was_listening = self._subscriber.listening(began)
        if patience:
            wait(self._links, patience)
        messages = self._subscriber.step(waited=time.monotonic() - began)
        for link in self._links[1:]:
            if heard := link.step():
                self._publisher.hear_upstream(heard, began)
        now = time.monotonic()
        if was_listening and self._phase is Phase.RUNNING:
            for runtime in self._runtimes.values():
                runtime.clock += min(now - self._turned_at, 2 * COMMIT_EVERY)  # a pause of ours is nobody's silence
        self._turned_at = now
        return messages

    def _send_flood(self, messages: Messages) -> None:
        """Alarms that are committed go out before more readings are judged, which takes far longer in a flood.

        Their receipts come on the same socket as readings, so those are added to `messages` meanwhile.
        """
        until = time.monotonic() + LONGEST_PAUSE
        while (now := time.monotonic()) < until and not self._subscriber.behind:
            self._send(now)
            if not self._publisher.flooded(now):
                break
            messages.extend(self._read(until - now))

    def _receive(self, messages: Messages, now: float) -> None:
        if self._phase is Phase.RUNNING:
            rejections = self._dispatcher.receive(messages, wall_time())
            self._subscriber.count(messages, rejections, now)
            self._flush_at = min(self._flush_at, now + self._settings.longest_wait)
            return
        if self._phase is Phase.DISK_FULL:
            self._state.notes.losses.disk_full += messages.packet_ids.count(0)
        self._subscriber.pass_over()

    def _ask_for_rebirths(self, subscribed_again: bool) -> None:
        """Sparkplug has these at QoS 0. They need no outbox, since data that still cannot be read asks again."""
        if self._local.ready and self._local.connection:
            for topic, payload in self._runtimes.rebirth_requests(subscribed_again):
                self._local.connection.publish(topic, payload)

    def _reconfigure(self, settings: Settings) -> None:
        self._publisher.notifier.configure(settings)  # first, since only it can refuse them
        self._runtimes.reconfigure(settings)

    def _kind_due(self, now: float) -> Commit:
        if self._stopping:
            return Commit.FLUSH
        if self._phase is Phase.DISK_FULL or self._state.snapshot_due or self._runtimes.changing:
            return Commit.SNAPSHOT
        # Alarms go ahead of frames, but a stream of them must not put those off for long.
        if self._state.alarms.news and now < min(self._commit_at, self._flush_at) + COMMIT_EVERY:
            return Commit.ALARM
        return Commit.FLUSH if now >= self._flush_at else Commit.ROUTINE

    def _try_commit(self, kind: Commit, now: float) -> None:
        """Commits, and moves to the phase that the state folder calls for."""
        if kind > Commit.ALARM:
            self._commit_at = now + COMMIT_EVERY
        if self._state.removed():
            self._phase = Phase.REMOVED
        try:
            self._commit(kind, now)
        except DiskError as error:
            self._phase = self._phase if self._stopping else Phase.DISK_FULL
            self._report(now, str(error))
            return
        if self._phase is Phase.DISK_FULL:
            self._phase = Phase.RUNNING
            self._subscriber.reconnect("reconnecting for the readings that came while the disk was full")
        self._maintenance.committed()
        self._report(now)

    def _commit(self, kind: Commit, now: float) -> None:
        """Stores the readings since the last time together with the alarms and frames that they led to."""
        self._collector.settle()
        if kind > Commit.ALARM:
            self._collector.frame(everything=kind >= Commit.FLUSH)
        self._plan_flush(now)
        flood = len(self._state.alarms.news) > _FLOOD
        self._publisher.queue_alarms()
        self._collector.note_receipt()
        if self._subscriber.caught_up:
            self._state.notes.routes = self._routes
        if all(sender.retained_all for sender in self._publisher.senders):
            self._state.notes.former_id = None
        self._state.commit(checkpoint=kind > Commit.ALARM)
        if kind > Commit.ALARM or not flood:
            self._publisher.committed(list(self._runtimes.values()))
        self._send(now)  # an alarm waits for neither the acknowledgements nor the snapshot
        if self._phase is Phase.RUNNING:
            self._subscriber.acknowledge(now)
        if kind is Commit.SNAPSHOT:
            rejections = self._runtimes.snapshot()
            self._subscriber.count(Messages(), rejections, now)
            self._commit(Commit.FLUSH, now)  # what a new model has made of the messages that waited for it
            give_back()  # or the heap would stay as large as the worst burst made it

    def _plan_flush(self, now: float) -> None:
        """Unless `--flush` is set, an alarm takes the readings before it along, with the next routine commit."""
        if not any(runtime.framer.waiting for runtime in self._runtimes.values()):
            self._flush_at = float("inf")
            return
        self._flush_at = min(self._flush_at, now + self._settings.longest_wait)
        raised = (alarm.raised for alarm in self._state.alarms.news if not (alarm.cleared or alarm.withheld))
        if self._settings.flush is None and any(event.severity != "advisory" for event in raised):
            self._flush_at = min(self._flush_at, self._commit_at)

    def _report(self, now: float, disk_error: str | None = None) -> None:
        self._checkup.update(now, disk_error, self._reloader.notice)
        if not self._stopping:
            self._publisher.update_status(self._health, now)

    def _send(self, now: float) -> None:
        self._publisher.send(now, stopping=self._stopping)

    def _stop(self) -> None:
        senders, deadline = self._publisher.senders, time.monotonic() + _DRAIN
        self._phase = Phase.STOPPING if self._phase is Phase.DISK_FULL else self._phase  # it must not reconnect now
        self._try_commit(Commit.SNAPSHOT, time.monotonic())
        self._phase = self._phase if self._stopping else Phase.STOPPING
        self._publisher.say("offline", "stopped", "Stopped.")
        while not self._publisher.idle and time.monotonic() < deadline:
            self._turn(0.02)
        self._state.receipt.running = False
        self._try_commit(Commit.FLUSH, time.monotonic())
        for sender in senders:
            if sender.retained_all:  # otherwise the will must say that the gateway is offline
                sender.link.close()
        if left := self._state.outbox.rows.total():
            log.info("%d messages wait in the outbox for the next start.", left)
