"""Finds values in a parsed JSON document by the paths that a mapping gives."""

from collections.abc import Callable
from typing import Any

TIME_KEYS = ("ts", "time", "timestamp")
Find = Callable[[Any], Any]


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


def time_finder(path: str | None) -> Find:
    """With no path the usual keys are tried. An empty path finds nothing, so the time of arrival is used."""
    return _usual_time if path is None else finder(path) if path else lambda _: None


def _usual_time(node: Any) -> Any:
    if type(node) is dict:
        for key in TIME_KEYS:
            if (stamp := node.get(key)) is not None:
                return stamp
    return None
