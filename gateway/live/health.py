"""The gateway's own condition, and the numbers behind the metrics. Scoring nothing never looks healthy."""

import logging
from collections import Counter

from gateway.live.fleet import Fleet
from gateway.live.intake import Intake
from gateway.live.sender import Sender
from gateway.store.outbox import Lane
from gateway.store.state import State
from gateway.web.stats import BrokerStats, Stats

log = logging.getLogger(__name__)

_HINT_AFTER = 30  # seconds of waiting for a first message
# The link and the steward log the other conditions themselves.
_LEVELS = {"disk_full": logging.ERROR, "rejecting": logging.WARNING, "waiting": logging.INFO, "scoring": logging.INFO}


class Health:
    def __init__(self, stats: Stats, intake: Intake, senders: list[Sender], state: State, fleet: Fleet) -> None:
        self._stats, self._intake, self._senders, self._state, self._fleet = stats, intake, senders, state, fleet
        self._accepted = self._rejected_by_then = 0  # messages
        self._unready_at, self._hinted = stats.heartbeat, False

    def update(self, now: float, disk_error: str | None) -> None:
        stats, outbox, uplink = self._stats, self._state.outbox, self._senders[-1]
        odd_times: Counter[str] = Counter()
        for pipeline in self._fleet.pipelines():
            odd_times.update(pipeline.clocks.counts)
        stats.repeated, stats.odd_times = sum(each.ingest.repeated for each in self._fleet.pipelines()), odd_times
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
        if condition != stats.condition and condition in _LEVELS:
            log.log(_LEVELS[condition], "%s", stats.message)
        stats.condition, stats.ready = condition, self._senders[0].link.ready and not disk_error
        stats.heartbeat = now
        self._hint(now)

    def _condition(self, disk_error: str | None) -> tuple[str, str]:
        stats, link = self._stats, self._senders[0].link
        rejected = stats.rejected.total() - stats.rejected["retained"]  # those come with every subscription
        if (accepted := stats.messages - stats.rejected.total()) > self._accepted:
            self._accepted, self._rejected_by_then = accepted, rejected
        if disk_error:
            return "disk_full", (
                f"Cannot write to the state folder ({disk_error}), so nothing is being scored. Readings wait at the "
                "broker. Free some space, and scoring resumes."
            )
        if not link.ready:
            return "disconnected", link.problem or f"Connecting to {link.endpoint}."
        reporting = stats.devices["silent"] < sum(stats.devices.values())
        learning = [
            f"{each.model} has {each.learning[0]:,} of {each.learning[1]:,}" for each in stats.models if each.learning
        ]
        if stats.scored and reporting:
            return "scoring", "Scoring readings."
        if problem := next((each.problem for each in stats.models if each.learning and each.problem), None):
            return "cannot_learn", problem
        if learning and reporting:
            return "learning", f"Learning, and not scoring yet: {', '.join(learning)} readings."
        if rejected > self._rejected_by_then:
            return "rejecting", f"Scoring nothing: every message is rejected, such as {self._intake.last_rejection}."
        return "waiting", f"Waiting for readings on {self._intake.topics}."

    def _hint(self, now: float) -> None:
        if not self._stats.ready:  # the topic is not to blame for time without a subscription
            self._unready_at = now
        elif now - self._unready_at > _HINT_AFTER and not (self._stats.messages or self._hinted):
            self._hinted = True
            log.warning(
                "Nothing has arrived on %s in %d seconds. Check --topic, and that the broker's access list lets "
                "this client read it: a broker may grant the subscription and then deliver nothing.",
                *(self._intake.topics, _HINT_AFTER),
            )
