"""From the messages heard to the settings that read them. What the user has set stays as it is."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gateway.errors import BadMessageError
from gateway.layout.mapping import Layout
from gateway.layout.roles import is_numeric
from gateway.records import SECOND
from gateway.survey.examples import Example, Heard, largest_group, sample
from gateway.survey.series import influx_mapping
from gateway.survey.tree import Topics, pattern_for
from gateway.wire.payloads.births import Births
from gateway.wire.payloads.parts import flatten
from gateway.wire.payloads.reader import MessageReader
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.topics import SPARKPLUG

_QUARTER = 900 * SECOND
_HEXADECIMAL = re.compile(r"[0-9A-Fa-f]{2,}")


class Found(NamedTuple):
    """A part of a message, as some settings read it."""

    heard: Heard
    device: str
    time: int | None
    fields: dict[str, Any]


def draft(heard: Iterable[Heard], stated: PayloadSettings, split: bool = True) -> dict[str, Any]:
    """Settings for the largest group of like messages; empty if none holds a number.

    Where two readings of the data are plausible, `split` gives the one with more devices, or with the day first.
    """
    if not (examples := largest_group(heard, stated)):
        return {}
    first, given, few = examples[0], stated.model_fields_set, sample(examples)
    settings: dict[str, Any] = {"format": first.format}
    if first.format == "sparkplug":
        return settings | {"topic": stated.topic if "{device}" in stated.topic else _sparkplug_topic(examples)}
    if first.format == "float32" and not given & {"format", "byte_order"}:
        settings["byte_order"] = min(("little", "big"), key=lambda order: _strangeness(examples, order))
    mapping = own = stated.mapping.model_dump(exclude_unset=True)
    single = first.single and ("{channel" in stated.topic or "{" not in stated.topic or first.format != "json")
    if first.format == "json" and not own:
        documents = [("/".join(each.levels), each.content) for each in few]
        mapping = Layout(documents, few[-1].heard.time, single, split).mapping
        if "{device" in stated.topic and "tag_pattern" in mapping:
            del mapping["tag_pattern"]
    elif first.format == "influx" and not own:
        mapping = influx_mapping(few)
    single &= "tag" not in mapping

    # The topic's pattern is not known yet, so the whole topic stands for it.
    trial = settings | {"topic": "{channel...}" if single else "#", "mapping": mapping, "timezone": "UTC"}
    found = read_all((each.heard for each in few), PayloadSettings(**trial))
    if "timezone" not in given and (zone := _zone(found, trial)):
        settings["timezone"] = zone
    if not own and not single:
        mapping |= _refinements(found)
    if "{" in stated.topic:
        return settings | {"topic": stated.topic} | ({"mapping": mapping} if mapping else {})

    crowded = crowded_topic(found) is not None
    in_payload = crowded or bool(mapping.get("device")) or "{device}" in str(mapping)
    topics: Topics = defaultdict(set)
    for each in examples:
        topics[each.levels] |= each.keys if first.format == "json" and not ("tag" in mapping or in_payload) else set()
    topic = pattern_for(topics, stated.topic, single, guess_device=not crowded)
    if in_payload:
        topic = re.sub(r"\{device\.\.\.\}.*", "#", topic).replace("{device}", "+")
    return settings | {"topic": topic} | ({"mapping": mapping} if mapping else {})


def read_all(heard: Iterable[Heard], settings: PayloadSettings) -> list[Found]:
    reader, found = MessageReader(settings, Births()), []
    for each in heard:
        with suppress(BadMessageError):
            parts = reader.read(each.topic, each.payload, each.time, 0)
            found += [Found(each, device, time, flatten(fields)) for device, time, fields in parts if fields]
    return found


def crowded_topic(found: Iterable[Found]) -> tuple[bytes, list[str]] | None:
    """The topic that carries the most devices, and their names, if any carries several."""
    devices: dict[bytes, dict[str, None]] = defaultdict(dict)
    for each in found:
        devices[each.heard.topic][each.device] = None
    topic = max(devices, key=lambda topic: len(devices[topic]), default=b"")
    return (topic, list(devices[topic])) if len(devices[topic]) > 1 else None


def _refinements(found: Sequence[Found]) -> dict[str, Any]:
    """What only shows once the messages are read: one name on several topics, and text that passes for a number."""
    topics: dict[tuple[str, str], set[bytes]] = defaultdict(set)
    texts = defaultdict(list)
    for each in found:
        for name, value in each.fields.items():
            topics[each.device, name] |= {each.heard.topic} if is_numeric(value) else set()
            texts[name].append(value)
    # 01E4 is a number too, but not among 01A3 and 003D. And 0246 is no decimal if its neighbours are like those.
    digits = {
        name: values
        for name, values in texts.items()
        if all(type(each) is str and len(each) == len(values[0]) and _HEXADECIMAL.fullmatch(each) for each in values)
    }
    lettered = [name for name, values in digits.items() if any(not (x.isdigit() or x.isalpha()) for x in values)]
    padded = [name for name, values in digits.items() if lettered and all(x.startswith("0") for x in values)]
    ignore = [name for name, values in digits.items() if name in (*lettered, *padded) and any(map(is_numeric, values))]
    shared = 2 * sum(len(each) > 1 for each in topics.values()) > sum(map(bool, topics.values()))
    return ({"ignore": ignore} if ignore else {}) | ({"within_topic": True} if shared else {})


def _strangeness(examples: Sequence[Example], order: str) -> int:
    """Read the wrong way round, floats have exponents all over their range."""
    words = np.frombuffer(b"".join(each.heard.payload for each in examples), "<u4" if order == "little" else ">u4")
    exponents = (words[words != 0] >> 23 & 0xFF).astype(int) - 127
    return int((np.abs(exponents) > 30).sum())


def _zone(found: Sequence[Found], trial: dict[str, Any]) -> str | None:
    """For local times, which cannot be read without a zone, the offset that brings them nearest to their arrival."""
    last = found[-20:]
    readable = {each.heard for each in read_all((x.heard for x in last), PayloadSettings(**trial | {"timezone": None}))}
    offsets = Counter(round((x.time - x.heard.time) / _QUARTER) for x in last if x.time and x.heard not in readable)
    if not offsets:
        return None
    minutes = 15 * offsets.most_common(1)[0][0]
    return (
        f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}" if abs(minutes) <= 840 else "UTC"
    )


def _sparkplug_topic(examples: Sequence[Example]) -> str:
    groups = {each.levels[1] for each in examples if len(each.levels) > 3}
    group = groups.pop() if len(groups) == 1 else "+"
    data = {(*each.levels[1:2], *each.levels[3:]) for each in examples if each.levels[2:3] in (("DBIRTH",), ("DDATA",))}
    has_node_data = any(each.levels[2:3] == ("NDATA",) for each in examples)
    if data and not has_node_data and len({source[-1] for source in data}) == len(data):
        return f"{SPARKPLUG}/{group}/+/+/{{device}}"
    return f"{SPARKPLUG}/{group}/#"
