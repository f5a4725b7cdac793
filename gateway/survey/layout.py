"""Works out the mapping of JSON payloads from examples, by the names and shapes that publishers commonly use."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any

from gateway.errors import BadMessageError
from gateway.names import loose
from gateway.records import SECOND
from gateway.wire.payloads.parts import flatten, number
from gateway.wire.payloads.paths import TIME_KEYS, finder
from gateway.wire.payloads.times import parse_time

# Keys as `loose` spells them, the likeliest first.
_TIME = ("ts", "time", "timestamp", "timestampms", "t", "datetime", "date", "lastseen", "receivedat", "sourcetimestamp")
_VALUE = ("value", "v", "val")
_TAG = ("id", "tag", "tagname", "name", "n", "key", "sensor", "path")
_QUALITY = ("quality", "q")
_HOLDERS = ("decodedpayload", "fields", "values", "object", "data", "payload", "measurements")  # of channels
DEVICE_KEYS = ("device", "deviceid", "devicename", "deveui", "asset", "assetid", "machine", "machineid", "serial")
_CLOCK_SET = 1_000_000_000 * SECOND  # 2001; an earlier time is an uptime, or a clock that was never set


def is_numeric(value: Any) -> bool:
    return type(value) is not bool and math.isfinite(number(value))


def is_single_value(document: Any) -> bool:
    if type(document) is dict:
        return (key := _key(document, _VALUE)) is not None and type(document[key]) not in (dict, list)
    return type(document) is not list


def draft_mapping(documents: Sequence[Any], single: bool) -> tuple[dict[str, Any], list[Any]]:
    """The mapping but for the device, and the readings in the documents."""
    mapping: dict[str, Any] = {}
    if path := _commonest(_list_of_readings(each) for each in documents):
        mapping["readings"] = path
        documents = [found for each in documents if type(found := finder(path)(each)) is list]
    readings = [
        reading
        for each in documents
        for reading in (each if type(each) is list and not _are_records(each) else [each])
        if type(reading) in (dict, list)
    ]
    inner = readings
    if single:
        if (key := _commonest(_key(each, _VALUE) for each in readings)) not in (None, "value"):
            mapping["value"] = key
    elif (path := _commonest(_first(each, _are_records) for each in readings)) is not None:
        holders = [found for each in readings if _are_records(found := finder(path)(each))]
        inner = [record for each in holders for record in _children(each) if type(record) is dict]
        mapping |= {"values": path} if path else {}
        mapping["value"] = _commonest(_key(each, _VALUE) for each in inner)
        if type(holders[0]) is list:
            mapping["tag"] = _commonest(_key(each, _TAG) for each in inner)
    elif (path := _commonest(_holder(each) for each in readings)) not in (None, "values"):
        mapping["values"] = path
    if quality := _quality(inner):
        mapping["quality"] = quality
    time = _time_path(inner) if "tag" in mapping else None
    if (time := _time_path(readings) if time is None else time) not in (None, *TIME_KEYS):
        mapping["time"] = time
    return mapping, readings


def device_path(readings: Sequence[Any]) -> str | None:
    """Where the readings name their device, if they do."""

    def find(reading: Any) -> str | None:
        names = {path: x for path, x in flatten(reading).items() if type(x) in (str, int) and not _in_list(path)}
        keyed = (path for key in DEVICE_KEYS for path in names if loose(path.rpartition(".")[2]) == key)
        # A bare `id` counts only at the top and as text, and only if it recurs: it may number probes or messages.
        return next(keyed, "id" if type(names.get("id")) is str else None)

    path = _commonest(map(find, readings))
    if path == "id" and len({str(finder(path)(each)) for each in readings}) > len(readings) / 2:
        return None
    return path


def _list_of_readings(document: Any) -> str | None:
    def holds_readings(node: Any) -> bool:
        if type(node) is not list or not node or type(node[0]) is not dict or _are_records(node):
            return False
        return _holder(node[0]) is not None or (_time_path(node[:1]) not in (None, "") and len(node[0]) > 2)

    if type(document) is not dict:
        return None
    return next((key for key, node in document.items() if holds_readings(node)), None)


def _are_records(node: Any) -> bool:
    """Whether each child is one tag's value, under a key or with a name of its own."""
    children = [child for child in _children(node) if type(child) is dict]
    valued = [child for child in children if is_single_value(child) and (type(node) is dict or _key(child, _TAG))]
    return 2 * len(valued) > len(children) and (type(node) is list or 2 * len(children) >= len(node))


def _holder(reading: Any) -> str | None:
    """The path to the object that holds the channels, if its name says so."""
    paths = [path for path, node in _nodes(reading) if path and _has_numbers(node)]
    return next((path for key in _HOLDERS for path in paths if loose(path.rpartition(".")[2]) == key), None)


def _has_numbers(node: Any) -> bool:
    return any(map(is_numeric, flatten(node).values())) and not (type(node) is list and type(node[0]) is dict)


def _time_path(nodes: Sequence[Any]) -> str | None:
    """Empty if the only clock found is not set."""

    def find(node: Any) -> str | None:
        leaves = {path: value for path, value in flatten(node).items() if not _in_list(path)}
        named = [path for key in _TIME for path in leaves if loose(path.rpartition(".")[2]) == key]
        for path in sorted(named, key=lambda path: path.count(".")):
            try:
                if parse_time(leaves[path], UTC) >= _CLOCK_SET:
                    return path
            except BadMessageError:
                continue
        return "" if any(path in TIME_KEYS for path in named) else None

    return _commonest(map(find, nodes))


def _quality(nodes: Sequence[Any]) -> str | None:
    """Only a key that holds a known mark of good is trusted: q may just as well be a flow."""
    key = _commonest(_key(each, _QUALITY) for each in nodes)
    marks = [each.get(key) for each in nodes if type(each) is dict]
    good = sum(mark is True or mark in (192, "Good", "good", "GOOD") for mark in marks)
    return key if 2 * good > len(marks) else None


def _key(node: Any, keys: Sequence[str]) -> str | None:
    spelt = {loose(key): key for key in node} if type(node) is dict else {}
    return next((spelt[key] for key in keys if key in spelt), None)


def _first(document: Any, test: Any) -> str | None:
    return next((path for path, node in _nodes(document) if test(node)), None)


def _nodes(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every object and list that is not inside a list, outermost first."""
    yield path, node
    for key, child in node.items() if type(node) is dict else ():
        if type(child) in (dict, list):
            yield from _nodes(child, f"{path}.{key}" if path else key)


def _children(node: Any) -> list[Any]:
    return list(node.values()) if type(node) is dict else node if type(node) is list else []


def _in_list(path: str) -> bool:
    return any(step.isdecimal() for step in path.split("."))


def _commonest(paths: Iterator[str | None]) -> str | None:
    """The commonest path, if a fair share of the examples have it."""
    counts = Counter(paths)
    found = [path for path, count in counts.most_common() if path is not None and 4 * count >= counts.total()]
    return found[0] if found else None
