"""Noticing another gateway that has this one's id at the upstream broker, as when two plants keep the default."""

import logging
from math import inf

from gateway.settings import Settings
from gateway.wire import topics
from gateway.wire.identity import MOST_NAMESAKES, Identity
from gateway.wire.messages import RETAINED, Messages

log = logging.getLogger(__name__)

_ANSWER_EVERY = 60.0  # seconds at least, or two gateways would answer each other for ever


class Namesakes:
    """Only for the default id. One that was chosen keeps its plain client id, which a broker's policy may name."""

    def __init__(self, settings: Settings, instance: str) -> None:
        self._id, self._instance = settings.id, instance
        default = settings.id == Settings.model_fields["id"].default
        # Clients of one id evict each other. Every broker must take one of 23 characters.
        self.client_id = f"pca-gateway-{instance[:8] if default else settings.id}-up"
        self.filter = topics.prefix(settings.id) + topics.STATUS if default else None
        self.streams: list[int] = []  # its own, so that a receiver can tell its frames from the other's
        self.heard: list[str] = []  # the other instances
        self._answered_at = -inf

    @property
    def fields(self) -> dict[str, object]:
        """For the status."""
        return {"instance": self._instance, "streams": self.streams, "namesakes": self.heard}

    def hear(self, messages: Messages, now: float) -> bool:
        """Takes what came on `filter`. Returns whether to send the status again, since another has replaced it."""
        answer = False
        for _, payload, flags, _ in messages.rows():
            said = Identity.of(payload)
            # A retained one may be left over from this plant's own earlier state folder.
            if flags & RETAINED or not said.state or said.instance == self._instance:
                continue
            if said.state != "online":  # its goodbye or its will
                self.heard = [each for each in self.heard if each != said.instance]
            elif said.instance and said.instance not in self.heard and len(self.heard) < MOST_NAMESAKES:
                self.heard = [*self.heard, said.instance]
                log.error(
                    "Another gateway at the upstream broker also has the id %r, so their alarms and states are mixed "
                    "there. Give each its own --id.",
                    self._id,
                )
            elif now - self._answered_at < _ANSWER_EVERY:
                continue
            answer, self._answered_at = True, now
        return answer
