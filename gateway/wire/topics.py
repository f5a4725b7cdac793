"""Every topic that is read or written."""

import re
from itertools import zip_longest
from typing import TypeVar
from urllib.parse import quote

from gateway.errors import BadMessageError, UserError
from gateway.records import SOLE_DEVICE
from gateway.wire.frames.frame import HASH_DIGITS

ROOT = "pca"
# Under ROOT/<id>/.
SCORES = "scores"
STATUS = "status"
EVERY_MODEL = "models/+/+"
EVERY_ALARM = "alarms/+"
# Mosquitto's count of the messages that it dropped from full queues.
BROKER_DROPS = "$SYS/broker/publish/messages/dropped"

SPARKPLUG = "spBv1.0"
_DEVICE, _CHANNEL = "{device}", "{channel}"
_LONG = {"{device...}": _DEVICE, "{channel...}": _CHANNEL}
# What would add a level or a wildcard, or what a broker may refuse: controls and non-characters.
_UNSAFE = re.compile(
    "[/+#%\x00-\x1f\x7f-\x9f\ufdd0-\ufdef"
    + "".join(f"{chr(p + 0xFFFE)}{chr(p + 0xFFFF)}" for p in range(0, 0x110000, 0x10000))
    + "]"
)


def prefix(gateway_id: str) -> str:
    return f"{ROOT}/{gateway_id}/"


def origin(topic: str) -> tuple[str, str]:
    """The gateway's id in one of its topics, and what follows it."""
    gateway_id, _, rest = topic.removeprefix(f"{ROOT}/").partition("/")
    return gateway_id, rest


def alarms(device: str) -> str:
    return f"alarms/{_level(device)}"


def state(device: str) -> str:
    return f"state/{_level(device)}"


def is_of_device(topic: str) -> bool:
    return topic.startswith((alarms(""), state("")))


def readings(device: str) -> str:
    return f"readings/{_level(device)}"


def model(name: str, version: int) -> str:
    return f"models/{name}/v{version}"


def replaced_model(topic: str, digest: str) -> str:
    """Where a model goes when another takes its `topic`, by having the same name and version."""
    return f"{topic}-{digest[:HASH_DIGITS]}"


def escaped(topic: str, characters: str) -> str:
    """With each of `characters`, which are ASCII, as %XX."""
    return topic.translate({ord(each): f"%{ord(each):02X}" for each in characters}) if characters else topic


def _level(name: str) -> str:
    return _UNSAFE.sub(lambda match: quote(match[0], safe=""), name)


_MOST_CACHED, _LONGEST_CACHED = 100_000, 256  # topics; bytes

_Found = TypeVar("_Found")


class TopicCache(dict[bytes, _Found]):
    """What has been worked out for each topic. Publishers choose the topics, so it is bounded."""

    def remember(self, topic: bytes, found: _Found) -> _Found:
        if len(self) >= _MOST_CACHED:
            self.clear()
        if len(topic) <= _LONGEST_CACHED:
            self[topic] = found
        return found


class TopicPattern:
    """An MQTT filter in which `{device}` and `{channel}` mark the levels that name them.

    One level may be `{device...}` or `{channel...}`, which stands for as many levels as the topic has to spare.
    """

    def __init__(self, pattern: str, sparkplug: bool = False) -> None:
        levels = pattern.split("/")
        if levels[0] in ("$share", "$queue"):
            raise UserError(
                f"The topic {pattern} is a shared subscription, which would scatter each device's readings over "
                "several gateways. Give each gateway its own devices with a plain topic instead."
            )
        self._long = next((at for at, level in enumerate(levels) if level in _LONG and "#" not in levels), None)
        if self._long is not None and not sparkplug:
            levels[self._long] = _LONG[levels[self._long]]
        for at, level in enumerate(levels):
            whole = level in (_DEVICE, _CHANNEL, "+") or (level == "#" and at == len(levels) - 1)
            if not pattern or not level.isprintable() or (not whole and re.search("[{}+#]", level)):
                raise UserError(
                    f"Cannot use {level!r} in the topic {pattern!r}. {_DEVICE}, {_CHANNEL} and + stand for a whole "
                    f"level, and # for the last, as in plant/+/{_DEVICE}/data."
                )
        if sparkplug and (levels[0] != SPARKPLUG or _CHANNEL in levels or levels[2:3] not in ([], ["+"], ["#"])):
            raise UserError(
                f"The topic {pattern} would miss Sparkplug's births or deaths. Write it like {SPARKPLUG}/GROUP/# "
                f"or {SPARKPLUG}/GROUP/+/NODE/{_DEVICE}."
            )
        self.pattern, self.sparkplug = pattern, sparkplug
        self.has_device, self.has_channel = _DEVICE in levels, _CHANNEL in levels
        self._levels = ["+" if level in (_DEVICE, _CHANNEL) else level for level in levels]
        # A Sparkplug node's death, one level up, is its devices' too.
        self.filter = "/".join([*self._levels[:4], "#"] if sparkplug and len(levels) == 5 else self._levels)
        if self._long is not None:
            self.filter = "/".join([*self._levels[: self._long + 1], "#"])
        # Without {device} the wildcards name the device, so that different sources are never mixed.
        self._device, self._channel = (
            [slice(at, None if level == "#" else at + 1) for at, level in enumerate(levels) if level in naming]
            for naming in ((_DEVICE,) if self.has_device else ("+", "#"), (_CHANNEL,))
        )

    def names(self, topic: str) -> tuple[str, str | None]:
        """The device, and the channel if the pattern has one. Several levels are joined by slashes."""
        levels = topic.split("/")
        if self._long is not None and (spare := len(levels) - len(self._levels)) > 0:
            span = slice(self._long, self._long + spare + 1)
            levels[span] = ["/".join(levels[span])]
        if not _overlap(self._levels, levels):
            raise BadMessageError("topic", f"the topic does not match {self.pattern}")
        device, channel = (
            "/".join(level for span in spans for level in levels[span]) for spans in (self._device, self._channel)
        )
        return device if self._device else SOLE_DEVICE, channel if self._channel else None

    def meets(self, other: str) -> bool:
        """Whether the subscription covers a topic, or some topic of another filter."""
        return _overlap(self.filter.split("/"), other.split("/"))

    def refuse_loop(self, gateway_id: str) -> None:
        for output in (SCORES, STATUS, EVERY_ALARM, "state/+", EVERY_MODEL):
            topic = prefix(gateway_id) + output
            if self.meets(topic):
                raise UserError(
                    f"The topic {self.pattern} also matches {topic}, so the gateway would read its own output. "
                    "Start it with a fixed level, as in sensors/{device}/readings."
                )


def _overlap(levels: list[str], other: list[str]) -> bool:
    """Whether some topic matches both filters."""
    for one, two in zip_longest(levels, other):
        if "#" in (one, two):
            return True
        if None in (one, two) or (one != two and "+" not in (one, two)):
            return False
    return True
