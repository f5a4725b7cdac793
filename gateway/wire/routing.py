"""Sorts a batch of messages by the topic pattern that each matches."""

from collections import defaultdict
from collections.abc import Sequence

from gateway.wire.messages import Messages
from gateway.wire.topics import TopicCache, TopicPattern


class Router:
    """A destination is the place of a pattern. What matches none goes to the first, which rejects it."""

    def __init__(self, patterns: Sequence[TopicPattern]) -> None:
        self._patterns = patterns
        self._known = TopicCache[int]()

    def split(self, messages: Messages) -> dict[int, Messages]:
        if len(self._patterns) == 1:
            return {0: messages}
        parts: dict[int, Messages] = defaultdict(Messages)
        for topic, payload, flags, packet_id in messages.rows():
            parts[self.destination(topic)].append(topic, payload, flags, packet_id)
        return parts

    def destination(self, topic: bytes) -> int:
        return self._known[topic] if topic in self._known else self._known.remember(topic, self._find(topic))

    def _find(self, topic: bytes) -> int:
        text = topic.decode(errors="replace")
        return next((at for at, pattern in enumerate(self._patterns) if pattern.meets(text)), 0)
