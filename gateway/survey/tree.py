"""Works out which levels of the topics name devices, and which name channels."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

_DEVICE, _CHANNEL = "{device}", "{channel}"
_ALIKE = 0.7  # the share of all channels that the average device must have

Topics = dict[tuple[str, ...], set[str]]  # by its levels, the names in a topic's payloads


def pattern_for(topics: Topics, asked: str, single: bool, guess_device: bool) -> str:
    """`single` says that each payload is one value. With one device heard, `guess_device` leaves room for more."""
    every = list(topics)
    if len({len(topic) for topic in every}) > 1:
        levels = _uneven(every, single)
    else:
        levels = list(every[0])
        varying = [at for at in range(len(levels)) if len({topic[at] for topic in every}) > 1]
        channel: list[int] = []
        if single:
            channel = _channel_levels(every, varying) or [len(levels) - 1]
        elif varying and _shared_keys(topics, varying[-1]) < 0.5:
            channel = varying[-1:]  # each topic carries its own part of the device
        for at in {*varying, *channel}:
            levels[at] = _CHANNEL if at in channel else _DEVICE
    if guess_device and not any(level.startswith("{device") for level in levels):
        # Its level is among those left open, and likelier than the others to end in a number or be a long one.
        filter_levels = (asked.split("/") + ["#"] * len(levels))[: len(levels)]
        open_levels = [at for at, level in enumerate(filter_levels) if level in ("+", "#") and "{" not in levels[at]]
        digits = {at: sum(map(str.isdigit, levels[at])) for at in open_levels if at or "..." not in levels[-1]}
        numbered = [at for at in digits if levels[at][-1:].isdigit() or digits[at] > 3]
        for at in (
            sorted(numbered, key=digits.__getitem__)[-1:] or [at for at in digits if filter_levels[at] == "+"][-1:]
        ):
            levels[at] = _DEVICE
    return "/".join(levels)


def _uneven(topics: list[tuple[str, ...]], single: bool) -> list[str]:
    """For topics of unequal depth: either the devices' names take several levels, or the channels' do."""
    shallowest = min(map(len, topics))
    heads, tails = (
        [{topic[at] for topic in topics} for at in side] for side in (range(shallowest), range(-1, -shallowest, -1))
    )
    start = [each.pop() for each in takewhile(lambda names: len(names) == 1, map(set, heads[:-1]))]
    end = [each.pop() for each in takewhile(lambda names: len(names) == 1, tails[: shallowest - len(start) - 1])][::-1]
    middles = [topic[len(start) : len(topic) - len(end)] for topic in topics]
    if not single:
        return [*start, "{device...}", *end]
    for cut in range(min(map(len, middles)) - 1, 0, -1):
        if _are_alike([(each[:cut], each[cut:]) for each in middles]):
            named = [_DEVICE if len(names) > 1 else min(names) for names in heads[len(start) : len(start) + cut]]
            return [*start, *named, "{channel...}", *end]
    for cut in range(1, min(map(len, middles))):
        if _are_alike([(each[:-cut], each[-cut:]) for each in middles]):
            return [*start, "{device...}", *[_CHANNEL] * cut, *end]
    return [*start, "{channel...}", *end]


def _channel_levels(topics: Sequence[tuple[str, ...]], varying: list[int]) -> list[int]:
    """The fewest last levels that leave devices with much the same channels."""
    for cut in reversed(range(len(varying))):
        sides = varying[:cut], varying[cut:]
        if _are_alike([[tuple(topic[at] for at in side) for side in sides] for topic in topics]):
            return varying[cut:]
    return varying


def _are_alike(pairs: Sequence[Sequence[tuple[str, ...]]]) -> bool:
    """For pairs of a device and a channel, whether the devices have several channels, and much the same ones."""
    devices, channels = (len(set(side)) for side in zip(*pairs, strict=True))
    return len(pairs) > _ALIKE * devices * channels and len(pairs) >= 2 * devices


def _shared_keys(topics: Topics, level: int) -> float:
    """The share of keys that come under more than one value of the level."""
    sources = defaultdict(set)
    for topic, names in topics.items():
        for name in names:
            sources[name].add(topic[level])
    return sum(len(each) > 1 for each in sources.values()) / len(sources) if sources else 1
