"""From the messages heard to the settings that read them. What the user has set stays as it is."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from itertools import islice
from typing import Any

import numpy as np

from gateway.errors import BadMessageError
from gateway.names import loose, split_tags
from gateway.records import SECOND
from gateway.survey import layout
from gateway.survey.capture import Heard
from gateway.wire.payloads.documents import load_json
from gateway.wire.payloads.influx import MEASUREMENT, lines_of, tags_of
from gateway.wire.payloads.parts import flatten
from gateway.wire.payloads.paths import TIME_KEYS, finder
from gateway.wire.payloads.positional import parse_numbers
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.payloads.times import parse_time
from gateway.wire.topics import SPARKPLUG

_EXAMPLES, _EXAMPLE_BYTES = 50_000, 20_000_000
_DOCUMENTS = 500  # examples of a JSON layout
_DEVICE, _CHANNEL = "{device}", "{channel}"
_QUARTER = 900 * SECOND


@dataclass(frozen=True, slots=True)
class _Example:
    heard: Heard
    levels: list[str]
    format: str
    content: Any
    single: bool  # it is one value, so its topic must name the channel
    keys: frozenset[str]  # of its numbers


def draft(heard: Iterable[Heard], stated: PayloadSettings) -> dict[str, Any]:
    """Settings for the largest group of like messages; empty if none holds a number."""
    groups = defaultdict(list)
    size = 0
    for each in islice(heard, _EXAMPLES):
        if (size := size + len(each.payload)) > _EXAMPLE_BYTES:
            break
        if (example := _example(each, stated)) and example.keys:
            # A first level of letters alone names a system; any other may name a device.
            place = example.levels[0] if example.levels[0].isalpha() else "", len(example.levels)
            groups[example.format, example.single, None if example.format == "sparkplug" else place].append(example)
    if not groups:
        return {}
    examples = max(groups.values(), key=lambda group: sum(len(each.keys) for each in group))
    first, given = examples[0], stated.model_fields_set
    settings: dict[str, Any] = {"format": first.format}
    if first.format == "sparkplug":
        return settings | {"topic": stated.topic if _DEVICE in stated.topic else _sparkplug_topic(examples)}
    if first.format == "float32" and not given & {"format", "byte_order"}:
        settings["byte_order"] = min(("little", "big"), key=lambda order: _strangeness(examples, order))
    mapping = stated.mapping.model_dump(exclude_unset=True)
    if first.format == "json":
        mapping = mapping or _json_mapping(examples, stated.topic)
        if "timezone" not in given and (zone := _zone(examples, mapping)):
            settings["timezone"] = zone
    elif first.format == "influx" and not mapping and (tag := _device_tag(examples)):
        mapping = {"device": tag}
    in_payload = "device" in mapping or _DEVICE in mapping.get("tag_pattern", "")
    topic = stated.topic if "{" in stated.topic else _topic(examples, stated.topic, in_payload)
    return settings | {"topic": topic} | ({"mapping": mapping} if mapping else {})


def _example(heard: Heard, stated: PayloadSettings) -> _Example | None:
    levels, payload = heard.topic.decode(errors="replace").split("/"), heard.payload
    if levels[0] == SPARKPLUG:
        return _Example(heard, levels, "sparkplug", None, False, frozenset(map(str, range(len(payload) // 16))))
    forms: dict[str, Callable[[], Any]] = {
        "json": lambda: load_json(payload),
        "influx": lambda: [fields for *_, fields in lines_of(payload)],
        "numbers": lambda: [fields for *_, fields in parse_numbers(payload)],
        "float32": lambda: [0.0] * (len(payload) // 4) if len(payload) % 4 == 0 and not _is_text(payload) else None,
    }
    if stated.format not in ("json", "senml", "influx", "numbers"):
        forms = {stated.format: lambda: [0.0] * (len(payload) // 2)}
    for form, parse in forms.items():
        with suppress(BadMessageError):
            content = parse()
            leaves = flatten({"": content})
            if keys := frozenset(key for key, value in leaves.items() if layout.is_numeric(value)):
                single = layout.is_single_value(content) if form == "json" else len(leaves) == 1 and form != "influx"
                form = "senml" if form == "json" and _is_senml(content) else form
                form = stated.format if "format" in stated.model_fields_set else form
                return _Example(heard, levels, form, content, single, frozenset([""]) if single else keys)
    return None


def _is_text(payload: bytes) -> bool:
    return payload.isascii() and "".join(payload.decode().split()).isprintable()


def _is_senml(document: Any) -> bool:
    labels = {"bn", "bt", "bu", "bv", "bs", "bver", "n", "u", "v", "vs", "vb", "vd", "s", "t", "ut"}
    return type(document) is list and all(type(each) is dict and each.keys() <= labels for each in document)


def _strangeness(examples: Sequence[_Example], order: str) -> int:
    """Read the wrong way round, floats have exponents all over their range."""
    words = np.frombuffer(b"".join(each.heard.payload for each in examples), "<u4" if order == "little" else ">u4")
    exponents = (words[words != 0] >> 23 & 0xFF).astype(int) - 127
    return int((np.abs(exponents) > 30).sum())


def _json_mapping(examples: Sequence[_Example], topic: str) -> dict[str, Any]:
    sample = examples[:: max(len(examples) // _DOCUMENTS, 1)]
    mapping, readings = layout.draft_mapping([each.content for each in sample], sample[0].single)
    topics = {each.heard.topic for each in sample}
    if path := layout.device_path(readings):
        # The topic is the better name, unless it leaves devices mixed or names none.
        named = {str(finder(path)(each)) for each in readings}
        if len(named) > len(topics) or (len(topics) == 1 and _DEVICE not in topic and not _spelt_in(named, topics)):
            mapping["device"] = path
    elif "tag" in mapping and _DEVICE not in topic:
        holders = (finder(mapping.get("values", ""))(each) for each in readings)
        tags = {str(finder(mapping["tag"])(record)) for each in holders if type(each) is list for record in each}
        if parts := split_tags(sorted(tags)):
            tag, (device, _) = next(iter(parts.items()))
            separator, devices = tag[len(device)], {device for device, _ in parts.values()}
            last_names = {device.rpartition(separator)[2] for device in devices if separator in device}
            mapping["tag_pattern"] = separator.join(["*"] * (len(last_names) == len(devices)) + [_DEVICE, _CHANNEL])
    return mapping


def _spelt_in(names: set[str], topics: set[bytes]) -> bool:
    return any(name.encode() in topic.split(b"/") for name in names for topic in topics)


def _zone(examples: Sequence[_Example], mapping: dict[str, Any]) -> str | None:
    """For local times, the offset that brings them nearest to their arrival."""
    offsets: Counter[int] = Counter()
    keys = [mapping["time"]] if "time" in mapping else TIME_KEYS
    for each in examples[-_DOCUMENTS:]:
        for path, stamp in flatten({"": each.content}).items():
            if type(stamp) is str and any(key and path.endswith(f".{key}") for key in keys):
                with suppress(BadMessageError):
                    parse_time(stamp)
                    continue
                with suppress(BadMessageError):
                    offsets[round((parse_time(stamp, UTC) - each.heard.time) / _QUARTER)] += 1
    if not offsets:
        return None
    minutes = 15 * offsets.most_common(1)[0][0]
    return (
        f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}" if abs(minutes) <= 840 else "UTC"
    )


def _device_tag(examples: Sequence[_Example]) -> str | None:
    """The tag that tells all series apart, or else one that is called like a device."""
    lines = (line for each in examples for line in each.heard.payload.decode(errors="replace").splitlines())
    series = [tags_of(each) for each in {re.split(r"(?<!\\) ", line)[0] for line in lines if line[:1] not in "#"}]
    shared = sorted(set.intersection(*map(set, series)) - {MEASUREMENT}) if series else []
    return max(
        shared, key=lambda tag: (len({each[tag] for each in series}), loose(tag) in layout.DEVICE_KEYS), default=None
    )


def _sparkplug_topic(examples: Sequence[_Example]) -> str:
    groups = {each.levels[1] for each in examples if len(each.levels) > 3}
    group = groups.pop() if len(groups) == 1 else "+"
    data = {(*each.levels[1:2], *each.levels[3:]) for each in examples if each.levels[2:3] in (["DBIRTH"], ["DDATA"])}
    has_node_data = any(each.levels[2:3] == ["NDATA"] for each in examples)
    if data and not has_node_data and len({source[-1] for source in data}) == len(data):
        return f"{SPARKPLUG}/{group}/+/+/{_DEVICE}"
    return f"{SPARKPLUG}/{group}/#"


def _topic(examples: Sequence[_Example], asked: str, device_in_payload: bool) -> str:
    keys: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for each in examples:
        keys[tuple(each.levels)].update(each.keys)
    levels = list(examples[0].levels)
    varying = [at for at in range(len(levels)) if len({topic[at] for topic in keys}) > 1]
    channel: list[int] = []
    if examples[0].single:
        channel = _channel_levels(list(keys), varying) or [len(levels) - 1]
    elif examples[0].format == "json" and len(keys) > 1 and _shared_keys(keys, varying[-1]) < 0.5:
        channel = varying[-1:]  # each topic carries its own part of the device
    device = [at for at in varying if at not in channel]
    if not device:
        # With one device heard, its level is among those left open, and likelier than the others to end in a digit.
        filter_levels = (asked.split("/") + ["#"] * len(levels))[: len(levels)]
        open_levels = [at for at, level in enumerate(filter_levels) if level in ("+", "#") and at not in channel]
        likely = [at for at in open_levels if levels[at][-1:].isdigit()][-1:]
        device = likely or [at for at in open_levels if filter_levels[at] == "+"][-1:]
    for at in channel:
        levels[at] = _CHANNEL
    for at in device:
        levels[at] = "+" if device_in_payload else _DEVICE
    return "/".join(levels)


def _channel_levels(topics: Sequence[tuple[str, ...]], varying: list[int]) -> list[int]:
    """The fewest last levels that leave devices with much the same channels."""
    for split in reversed(range(len(varying))):
        devices, channels = (
            {tuple(topic[at] for at in side) for topic in topics} for side in (varying[:split], varying[split:])
        )
        if len(topics) > 0.7 * len(devices) * len(channels) and len(topics) >= 2 * len(devices):
            return varying[split:]
    return varying


def _shared_keys(keys: dict[tuple[str, ...], set[str]], level: int) -> float:
    """The share of keys that come under more than one value of the level."""
    sources = defaultdict(set)
    for topic, names in keys.items():
        for name in names:
            sources[name].add(topic[level])
    return sum(len(each) > 1 for each in sources.values()) / len(sources)
