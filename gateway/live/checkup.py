"""Works out the gateway's own condition after each commit. Scoring nothing never looks healthy."""

import logging
from collections import Counter
from dataclasses import asdict

from pydantic_core import to_jsonable_python

from gateway.detect.states import device_state
from gateway.engine.runtime import Stage
from gateway.health import Health
from gateway.live.notices import notices_of
from gateway.live.runtimes import Runtimes
from gateway.live.sender import Sender
from gateway.live.subscriber import Subscriber
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder
from gateway.web.stats import NO_MESSAGES, BrokerStats, Stats

log = logging.getLogger(__name__)

_HINT_AFTER = 30  # seconds of waiting for a first message
# The link and the model manager log the other conditions themselves.
_LEVELS = {"disk_full": logging.ERROR, "rejecting": logging.WARNING, "waiting": logging.INFO, "scoring": logging.INFO}


class Checkup:
    def __init__(
        self,
        health: Health,
        stats: Stats,
        subscriber: Subscriber,
        senders: list[Sender],
        state: StateFolder,
        runtimes: Runtimes,
    ) -> None:
        self._health, self._stats, self._subscriber, self._senders = health, stats, subscriber, senders
        self._state, self._runtimes = state, runtimes
        self._accepted = self._rejected_by_then = 0  # messages
        self._hint_at = health.heartbeat + _HINT_AFTER

    def update(self, now: float, disk_error: str | None, notice: str | None) -> None:
        health = self._health
        self._count()
        notices = [*filter(None, [notice]), *notices_of(self._runtimes.values())]
        for text in (text for text in notices if text not in health.notices):
            log.warning("%s", text)
        health.notices = notices
        condition, health.message = self._condition(disk_error)
        if condition != health.condition and condition in _LEVELS:
            log.log(_LEVELS[condition], "%s", health.message)
        health.condition, health.ready, health.heartbeat = (
            condition,
            self._senders[0].link.ready and not disk_error,
            now,
        )
        if not health.ready:  # the topic is not to blame for time without a subscription
            self._hint_at = max(self._hint_at, now + _HINT_AFTER)
        elif now > self._hint_at and not self._stats.messages:
            self._hint_at = float("inf")
            log.warning(
                "Nothing has arrived on %s in %d seconds. %s", self._subscriber.topics, _HINT_AFTER, NO_MESSAGES
            )

    def status(self) -> dict[str, object]:
        """What `pca-gateway status` shows."""
        stats, alarms = self._stats, self._state.alarms
        devices = [(each.monitor, *pair) for each in self._runtimes.values() for pair in enumerate(each.devices.names)]
        logged = [*(alarm for device in alarms.active for alarm in alarms.of(device)), *alarms.ended()]
        return {
            "condition": self._health.condition,
            "message": self._health.message,
            "notices": self._health.notices,
            "losses": stats.losses,
            "upstream_problem": next((each.link.problem for each in self._senders[1:]), None),
            "outbox": {"alarms": stats.outbox_alarms, "frames": stats.outbox_frames},
            "notifications": [asdict(each) for each in self._health.notifications],
            "models": [asdict(each) | {"progress": each.progress} for each in stats.models],
            "devices": [state for device in devices if (state := device_state(*device))],
            "log": to_jsonable_python(logged, inf_nan_mode="null"),
        }

    def _count(self) -> None:
        stats, outbox, uplink, runtimes = self._stats, self._state.outbox, self._senders[-1], self._runtimes
        stats.models = [manager.status(runtimes[name]) for name, manager in runtimes.managers.items()]
        odd_times: Counter[str] = Counter()
        for runtime in runtimes.values():
            odd_times.update(runtime.clocks.counts)
            odd_times.update(runtime.ingest.odd_times)
        stats.repeated, stats.odd_times = sum(each.ingest.repeated for each in runtimes.values()), odd_times
        stats.frames_sent, stats.frame_bytes_sent = uplink.frames_sent, uplink.frame_bytes_sent
        stats.readings_sent, stats.last_rejection = uplink.readings_sent, self._subscriber.last_rejection
        stats.outbox_frames, stats.outbox_bytes = outbox.rows[Lane.FRAMES], outbox.bytes[Lane.FRAMES]
        stats.outbox_alarms = outbox.rows[Lane.LOCAL_ALARMS] + outbox.rows[Lane.UPSTREAM_ALARMS]
        stats.losses = self._state.notes.losses.model_dump()
        stats.brokers = {
            role: BrokerStats(sender.link.connection is not None, *sender.link.traffic, sender.refusals)
            for role, sender in zip(("local", "upstream"), self._senders, strict=False)
        }

    def _condition(self, disk_error: str | None) -> tuple[str, str]:
        stats, link = self._stats, self._senders[0].link
        rejected = stats.rejected.total() - stats.rejected["retained"]  # those come with every subscription
        if (accepted := stats.messages - stats.rejected.total() - stats.ignored.total()) > self._accepted:
            self._accepted, self._rejected_by_then = accepted, rejected
        if disk_error:
            return "disk_full", (
                f"Cannot write to the state folder ({disk_error}), so nothing is being scored. Readings wait at the "
                "broker. Free some space, and scoring resumes."
            )
        if not link.ready:
            return "disconnected", link.problem or f"Connecting to {link.endpoint}."
        reporting = stats.devices["silent"] < sum(stats.devices.values())
        learning = [f"{each.model} has {each.progress}" for each in stats.models if each.learning]
        if reporting and any(each.fed and each.stage is Stage.SCORING for each in self._runtimes.values()):
            return "scoring", "Scoring readings."
        if problem := next((each.problem for each in stats.models if each.learning and each.problem), None):
            return "cannot_learn", problem
        if learning and reporting:
            return "learning", f"Learning, and not scoring yet: {', '.join(learning)}."
        if rejected > self._rejected_by_then:
            return (
                "rejecting",
                f"Scoring nothing: every message is rejected, such as {self._subscriber.last_rejection}.",
            )
        return "waiting", f"Waiting for readings on {self._subscriber.topics}."
