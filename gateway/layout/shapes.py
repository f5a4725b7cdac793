"""Questions about the shape of one JSON document: where its numbers, lists and records are."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from gateway.layout import roles
from gateway.layout.clocks import is_named_time
from gateway.layout.roles import FlatRow, is_numeric, last_key
from gateway.names import loose
from gateway.wire.payloads import opcua
from gateway.wire.payloads.parts import flatten

# Keys as `loose` spells them, the likeliest first.
_VALUE = ("value", "v", "val", "body")
_HOLDERS = ("decodedpayload", "fields", "values", "object", "data", "payload", "measurements")  # of channels


def is_single_value(document: Any) -> bool:
    if type(document) is not dict:
        return type(document) is not list
    key = value_key(document)
    return key is not None and type(opcua.data_value(document[key])) not in (dict, list)


def value_key(node: Any) -> str | None:
    """A bare `v` among other measurements is a voltage."""
    spelt = {loose(key): key for key in node} if type(node) is dict else {}
    key = next((spelt[key] for key in _VALUE if key in spelt), None)
    if key in ("v", "V") and any(type(x) is float and not is_named_time(k) for k, x in node.items() if k != key):
        return None
    return key


def record_value(node: Any) -> str | None:
    """The key of each child's one value: a usual one, or the only number that is not the same in all of them."""
    children = [child for child in node.values() if type(child) is dict] if type(node) is dict else []
    if not children or 2 * len(children) < len(node):
        return None
    if 2 * sum(map(is_single_value, children)) > len(children):
        return commonest(map(value_key, children))
    values = roles.columns(FlatRow(None, 0, scalars(child)) for child in children)
    numeric = [key for key, each in values.items() if any(map(is_numeric, each)) and not is_named_time(key)]
    varying = [key for key in numeric if len(set(values[key])) > 1]
    whole = all(len(values[key]) == len(children) for key in numeric)
    return varying[0] if len(varying) == 1 < len(numeric) and whole and len(children) > 2 else None


def are_records(node: Any) -> bool:
    return record_value(node) is not None


def holds_several(node: Any) -> bool:
    """Whether an object's children could be devices: each has several channels of its own."""
    if type(node) is not dict or are_records(node):
        return False
    children = {key: child for key, child in node.items() if len(channel_paths(child)) > 1}
    if len(children) == 1 and (loose(key := next(iter(children))) in _HOLDERS or not re.search(r"\d", key)):
        return len(node) == 1 and loose(key) not in _HOLDERS and not holds_several(node[key])
    return bool(children)


def main_list(reading: Any) -> str | None:
    if type(reading) is not dict or holder_path(reading):
        return None
    lists = {
        path: _count(node)
        for path, node in containers(reading)
        if type(node) is list and node and type(node[0]) is dict
    }
    path = max(lists, key=lists.__getitem__, default=None)
    return path if path and 2 * lists[path] >= _count(reading) - 1 else None


def holder_path(reading: Any) -> str | None:
    """The path to the object that holds the channels, if its name says so."""
    paths = [path for path, node in containers(reading) if path and any(map(is_numeric, leaves({"": node}).values()))]
    paths += [path for path, node in containers(reading) if path and type(node) is list and any(map(is_numeric, node))]
    return next((path for key in _HOLDERS for path in paths if last_key(path) == key), None)


def channel_paths(node: Any) -> set[str]:
    """The paths of an object's numbers, or of those in a list's first object."""
    node = node[0] if type(node) is list and node else node
    return {
        path for path, x in leaves(node).items() if is_numeric(x) and not is_named_time(path) and not roles.naming(path)
    }


def _count(node: Any) -> int:
    return sum(map(is_numeric, flatten({"": node}).values()))


def has_list(node: Any) -> bool:
    return any(type(each) is list for _, each in containers(node))


def scalars(node: Any) -> dict[str, Any]:
    return {key: x for key, x in node.items() if type(x) not in (dict, list)} if type(node) is dict else {}


def leaves(node: Any) -> dict[str, Any]:
    """Every value that is not inside a list, by its path."""
    return {
        f"{path}.{key}" if path else key: x for path, inner in containers(node) for key, x in scalars(inner).items()
    }


def first_path(document: Any, test: Any) -> str | None:
    return next((path for path, node in containers(document) if test(node)), None)


def containers(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every object and list that is not inside a list, outermost first."""
    yield path, node
    for key, child in node.items() if type(node) is dict else ():
        if type(child) in (dict, list):
            yield from containers(child, f"{path}.{key}" if path else key)


def commonest(paths: Iterable[str | None]) -> str | None:
    """The commonest path, if a fair share of the examples have it."""
    counts = Counter(paths)
    found = [path for path, count in counts.most_common() if path is not None and 4 * count >= counts.total()]
    return found[0] if found else None
