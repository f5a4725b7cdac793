"""Finds values in a parsed JSON document by the paths that a mapping gives."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

TIME_KEYS = ("ts", "time", "timestamp")
DEVICE_STEP = "{device}"  # in the path to the readings, where an object's keys name devices
Find = Callable[[Any], Any]
# The key that names its device, if any; and a reading followed by the objects around it, innermost first.
Placed = tuple[str | None, tuple[Any, ...]]


def finder(path: str) -> Find:
    """Gives what lies at a path such as params.em:0.total or Power.1, or None. A key may itself hold dots."""
    key, dotted, rest = path.partition(".")
    inner = finder(rest) if dotted else None

    def find(node: Any) -> Any:
        if type(node) is dict:
            if inner is None or path in node:
                return node.get(path)
            node = node.get(key)
        elif type(node) is list and key.isdecimal() and int(key) < len(node):
            node = node[int(key)]
        else:
            return None
        return inner(node) if inner else node

    return find if path else lambda node: node


def joined_finder(paths: str | Sequence[str], separator: str) -> Find:
    """Gives the values at several paths as one text, or None if any is absent."""
    if isinstance(paths, str):
        return finder(paths)
    finds = [finder(path) for path in paths]

    def find(node: Any) -> str | None:
        values = [each(node) for each in finds]
        return None if None in values else separator.join(map(str, values))

    return find


def time_finder(path: str | Sequence[str] | None) -> Find:
    """With no path the usual keys are tried. An empty path finds nothing, so the time of arrival is used."""
    return _usual_time if path is None else joined_finder(path, " ") if path else lambda _: None


def _usual_time(node: Any) -> Any:
    if type(node) is dict:
        for key in TIME_KEYS:
            if (stamp := node.get(key)) is not None:
                return stamp
    return None


def readings_at(steps: Sequence[str], node: Any, device: str | None = None, *around: Any) -> Iterator[Placed]:
    """Follows a path through every item of each list on the way, and through every key at a {device} step."""
    if type(node) is list and steps and steps[0].isdecimal():
        yield from readings_at(steps[1:], finder(steps[0])(node), device, *around)
    elif type(node) is list and node and type(node[0]) in (dict, list):
        for item in node:
            if steps:
                yield from readings_at(steps, item, device, *around)
            else:
                yield device, (item, *around)
    elif not steps:
        if node and type(node) in (dict, list):
            yield device, (node, *around)
    elif type(node) is dict:
        if steps[0] == DEVICE_STEP:
            for key, child in node.items():
                yield from readings_at(steps[1:], child, key, node, *around)
        elif (whole := ".".join(steps)) in node:
            yield from readings_at((), node[whole], device, node, *around)
        else:
            yield from readings_at(steps[1:], node.get(steps[0]), device, node, *around)


def innermost(find: Find, nodes: Sequence[Any]) -> Any:
    for node in nodes:
        if (found := find(node)) is not None:
            return found
    return None
