"""Says when messages can be read in two ways, or when the settings of `run` misread them."""

import json
import logging
import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from gateway.names import listed
from gateway.records import SECOND
from gateway.survey.draft import crowded_topic, draft, read_all
from gateway.survey.examples import Heard
from gateway.wire.messages import Messages
from gateway.wire.payloads.settings import Mapping, PayloadSettings

log = logging.getLogger(__name__)

_TOPICS, _MESSAGES, _BYTES = 4, 256, 100_000  # in a sample
_SEARCHED = 5000  # messages, for those of the sample's topics
_EVERY = 3600 * SECOND
_LEAST = 8  # messages; the sample is studied again when it has grown fourfold, or twofold and is complete


def spelt(value: Any) -> str:
    """As in TOML, whose strings, numbers and lists are JSON's."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {spelt(inner)}" for key, inner in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else spelt(key)


def ambiguity(heard: Iterable[Heard], asked: PayloadSettings, drafted: dict[str, Any]) -> str | None:
    """The choice that the user must make, if the data does not settle it."""
    one = drafted.get("mapping", {})
    if (
        drafted.get("format") != "json"
        or not one
        or (other := draft(heard, asked, split=False).get("mapping", {})) == one
    ):
        return None
    if {**one, "time_format": ""} == {**other, "time_format": ""}:
        question, labels = "whether the dates have the day or the month first", ("day first", "month first")
    else:
        question, labels = "whether a topic carries several devices or one", ("several", "one")
    lines = (f"  mapping = {spelt(each)}  # {label}" for each, label in zip((one, other), labels, strict=True))
    return f"The messages do not show {question}. Put one of these lines in gateway.toml:\n" + "\n".join(lines) + "\n"


class Doubt(NamedTuple):
    text: str
    certain: bool


class LayoutWatch:
    """Studies a sample of a route's messages as `inspect` would, and objects to settings that misread them.

    The sample is of the first messages, and is taken anew each hour, since a second machine may come to share a topic.
    """

    def __init__(self, route: PayloadSettings) -> None:
        self._route = route
        has_names = route.format in ("json", "senml", "influx") and not route.pattern.has_channel
        self._begin_at = 0 if has_names and route.mapping.device != "" else math.inf
        self._sample: list[Heard] = []
        self._topics: set[bytes] = set()
        self._to_search = self._bytes = self._studied = 0
        self._doubt: Doubt | None = None

    def hear(self, messages: Messages, arrival: int) -> None:
        if arrival >= self._begin_at and not self._doubt:
            self._begin_at, self._sample, self._topics = arrival + _EVERY, [], set()
            self._to_search, self._bytes, self._studied = _SEARCHED, 0, 0
        for topic, payload, _, _ in islice(messages.rows(), self._to_search):
            self._to_search -= 1
            if len(self._topics) < _TOPICS:
                self._topics.add(topic)
            if topic in self._topics and len(payload) <= _BYTES:
                self._sample.append(Heard(arrival, False, topic, payload))
                self._bytes += len(payload)
                if len(self._sample) >= _MESSAGES or self._bytes >= _BYTES:
                    self._to_search = 0
                    break

    def doubt(self) -> Doubt | None:
        size = len(self._sample)
        is_due = size >= max(_LEAST, self._studied * (4 if self._to_search else 2)) or self._doubt
        if size > self._studied and is_due:
            self._studied = size
            try:
                self._doubt = _study(self._sample, self._route)
            except Exception:  # this is only advice, and must never stop the gateway
                log.exception("Could not check the layout of the messages on %s.", self._route.topic)
        return self._doubt


def _study(heard: Sequence[Heard], route: PayloadSettings) -> Doubt | None:
    asked = PayloadSettings(topic=route.pattern.filter, format=route.format)
    drafted = draft(heard, asked)
    mapping = drafted.get("mapping", {})
    if not mapping and route.format != "senml":
        return None
    theirs, ours = read_all(heard, route), read_all(heard, PayloadSettings(**{"topic": asked.topic} | drafted))
    lines = f"mapping = {spelt(mapping)}" if mapping else f"topic = {spelt(asked.topic)}"
    advice = f"Put this in gateway.toml, or let `pca-gateway inspect` write it: {lines}"
    if route.format != "senml":
        advice += '. If the present settings are right, add device = "" to the mapping.'
    crowded = crowded_topic(ours)
    if crowded and not crowded_topic(theirs) and route.mapping.device is None:
        names = listed((f"{name!r:.60}" for name in crowded[1]), 4)
        text = f"Several devices ({names}) share {crowded[0].decode(errors='replace')!r:.200}, and are read as one."
        return Doubt(f"{text} {advice}", certain=ambiguity(heard, asked, drafted) is None)
    if route.mapping != Mapping() or not theirs:
        return None
    if "tag" in mapping or "name_by" in mapping:
        return Doubt(f"Values that have names of their own are read by position, or mixed. {advice}", certain=True)
    if "ignore" in mapping:
        return Doubt(f"Hexadecimal text is read as decimal numbers. {advice}", certain=True)
    bad = [sum(value is None for each in found for value in each.fields.values()) for found in (theirs, ours)]
    if bad[1] > bad[0]:
        return Doubt(f"Values that are marked as bad are read as good. {advice}", certain=True)
    return None
