"""Sorts the messages heard by their form, and picks the largest group of like ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from gateway.errors import BadMessageError
from gateway.layout.roles import is_numeric
from gateway.layout.shapes import is_single_value
from gateway.wire.payloads.documents import load_json
from gateway.wire.payloads.influx import lines_of
from gateway.wire.payloads.parts import flatten
from gateway.wire.payloads.positional import parse_numbers
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.topics import SPARKPLUG

_EXAMPLES, _EXAMPLE_BYTES = 50_000, 20_000_000
_SAMPLE, _SAMPLE_BYTES = 2000, 300_000
_LEAST_RUN = 40  # messages of one topic
_SENML = {"bn", "bt", "bu", "bv", "bs", "bver", "n", "u", "v", "vs", "vb", "vd", "s", "t", "ut"}


class Heard(NamedTuple):
    time: int
    retained: bool
    topic: bytes
    payload: bytes


@dataclass(frozen=True, slots=True)
class Example:
    heard: Heard
    levels: tuple[str, ...]
    format: str
    content: Any
    single: bool  # it is one value, so its topic or one of its fields must name the channel
    keys: frozenset[str]  # of its numbers


def largest_group(heard: Iterable[Heard], stated: PayloadSettings) -> list[Example]:
    """In order of arrival; empty if no message holds a number."""
    every, size = [], 0
    for each in islice(heard, _EXAMPLES):
        if (size := size + len(each.payload)) > _EXAMPLE_BYTES:
            break
        if (example := _example(each, stated)) and example.keys:
            every.append(example)
    groups, one_root = defaultdict(list), len({each.levels[0] for each in every}) == 1
    for example in every:
        # A first level of letters alone may name a system; any other may name a device.
        root, is_sparkplug = example.levels[0], example.format == "sparkplug"
        system = root if root.isalpha() or one_root or is_sparkplug else ""
        any_depth = is_sparkplug or (example.single and system)
        groups[example.format, example.single, system, 0 if any_depth else len(example.levels)].append(example)
    if not groups:
        return []
    chosen = max(groups, key=lambda place: sum(len(each.keys) for each in groups[place]))
    names, examples = _names(groups[chosen]), list[Example]()
    for place, group in groups.items():
        # Elsewhere in the tree of topics, more devices may send the same channels. A filter of # alone would loop.
        near = place[2] == chosen[2] != "" or len(group[0].levels) == len(groups[chosen][0].levels)
        if place == chosen or (
            near and place[:2] == chosen[:2] and 2 * len(names & _names(group)) > len(names | _names(group))
        ):
            examples += group
    return sorted(examples, key=lambda each: each.heard.time)


def sample(examples: list[Example]) -> list[Example]:
    """Few enough to study closely. Each topic's are consecutive, so that it shows how sources take turns."""
    topics = list(dict.fromkeys(each.heard.topic for each in examples))[: _SAMPLE // _LEAST_RUN]
    room, size, chosen = Counter(dict.fromkeys(topics, _SAMPLE // len(topics))), 0, []
    for each in examples:
        if room[each.heard.topic] > 0 and size < _SAMPLE_BYTES:
            room[each.heard.topic] -= 1
            size += len(each.heard.payload)
            chosen.append(each)
    return chosen


def _names(examples: list[Example]) -> set[str]:
    return {name for each in examples for name in (each.levels[-1:] if each.single else each.keys)}


def _example(heard: Heard, stated: PayloadSettings) -> Example | None:
    levels, payload = tuple(heard.topic.decode(errors="replace").split("/")), heard.payload
    if levels[0] == SPARKPLUG:
        return Example(heard, levels, "sparkplug", None, False, frozenset(map(str, range(len(payload) // 16))))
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
            if keys := frozenset(key for key, value in leaves.items() if is_numeric(value)):
                single = is_single_value(content) if form == "json" else len(leaves) == 1 and form != "influx"
                form = "senml" if form == "json" and _is_senml(content) else form
                form = stated.format if "format" in stated.model_fields_set else form
                return Example(heard, levels, form, content, single, frozenset([""]) if single else keys)
    return None


def _is_text(payload: bytes) -> bool:
    return payload.isascii() and "".join(payload.decode().split()).isprintable()


def _is_senml(document: Any) -> bool:
    """Extensions may add labels, but none of them names a device, as a stray key in a list of records may."""
    if type(document) is not list or not all(type(each) is dict for each in document):
        return False
    return "bn" in document[0] or all(each.keys() <= _SENML for each in document)
