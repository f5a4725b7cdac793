"""The gateway's own condition, and the numbers behind the metrics. Scoring nothing never looks healthy."""

import logging

from gateway.engine.pipeline import Pipeline, Scored
from gateway.live.intake import Intake
from gateway.live.sender import Sender
from gateway.store.outbox import Lane
from gateway.store.state import State
from gateway.web.stats import BrokerStats, Stats
from gateway.wire.topics import TopicPattern

log = logging.getLogger(__name__)

_HINT_AFTER = 30  # seconds of waiting for a first message


class Health:
    def __init__(
        self,
        stats: Stats,
        pattern: TopicPattern,
        intake: Intake,
        senders: list[Sender],
        state: State,
        pipeline: Pipeline,
    ) -> None:
        self._stats, self._pattern, self._intake = stats, pattern, intake
        self._senders, self._state, self._pipeline = senders, state, pipeline
        self._rejected_when_scored = 0
        self._hint_at: float | None = pipeline.clock + _HINT_AFTER

    def count_scored(self, scored: Scored | None) -> None:
        self._stats.count_scored(self._pipeline.engine.model, scored)
        if scored:
            self._rejected_when_scored = self._stats.rejected.total()

    def update(self, now: float, disk_error: str | None) -> None:
        stats, outbox, uplink = self._stats, self._state.outbox, self._senders[-1]
        stats.repeated, stats.odd_times = self._pipeline.repeated, dict(self._pipeline.clocks.counts)
        stats.frames_sent, stats.frame_bytes_sent = uplink.frames_sent, uplink.frame_bytes_sent
        stats.readings_sent = uplink.readings_sent
        stats.outbox_frames, stats.outbox_bytes = outbox.rows[Lane.FRAMES], outbox.bytes[Lane.FRAMES]
        stats.outbox_alarms = outbox.rows.total() - stats.outbox_frames
        stats.losses = self._state.notes.losses.model_dump()
        stats.brokers = {
            role: BrokerStats(sender.link.connection is not None, *sender.link.traffic, sender.refusals)
            for role, sender in zip(("local", "upstream"), self._senders, strict=False)
        }
        condition, stats.message = self._condition(disk_error)
        if condition != stats.condition and condition != "disconnected":  # the link logs that itself
            log.log(_LEVELS.get(condition, logging.INFO), "%s", stats.message)
        stats.condition, stats.ready = condition, self._senders[0].link.ready and not disk_error
        stats.heartbeat = now
        if self._hint_at is not None and self._pipeline.clock > self._hint_at:
            self._hint_at = None
            if not stats.messages:
                log.warning(
                    "Nothing has arrived on %s in %d seconds. Check --topic, and that the broker's access list lets "
                    "this client read it: a broker may grant the subscription and then deliver nothing.",
                    *(self._pattern.filter, _HINT_AFTER),
                )

    def _condition(self, disk_error: str | None) -> tuple[str, str]:
        stats, link = self._stats, self._senders[0].link
        if disk_error:
            return "disk_full", (
                f"Cannot write to the state folder ({disk_error}), so nothing is being scored. Readings wait at the "
                "broker. Free some space, and scoring resumes."
            )
        if not link.ready:
            return "disconnected", link.problem or f"Connecting to {link.endpoint}."
        if stats.scored and stats.devices["silent"] < sum(stats.devices.values()):
            return "scoring", "Scoring readings."
        if stats.rejected.total() > self._rejected_when_scored:
            return "rejecting", f"Scoring nothing: every message is rejected, such as {self._intake.last_rejection}."
        return "waiting", f"Waiting for readings on {self._pattern.filter}."


_LEVELS = {"disk_full": logging.ERROR, "rejecting": logging.WARNING}
