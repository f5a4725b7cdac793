"""Matching the names of channels as people and exports spell them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_UNIT = re.compile(r"\s*(\[[^][]*[^][\d][^][]*\]|\([^()]*[^()\d][^()]*\))$")


def loose(name: str) -> str:
    """A name without its case and spacing: `Flow Rate`, `flow_rate` and `flowrate` are one."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def without_unit(name: str) -> str:
    """`flow` for `flow [m³/h]` or `flow (m³/h)`. A number in brackets is an index, and stays."""
    return _UNIT.sub("", name[:256]) or name


def locate(channel: str, names: Sequence[str]) -> list[int]:
    """Where `channel` is among `names`, by the strictest comparison that finds it at all."""
    key = loose(channel)
    return (
        [at for at, name in enumerate(names) if name == channel]
        or [at for at, name in enumerate(names) if loose(name) == key]
        or [at for at, name in enumerate(names) if loose(without_unit(name)) == key]
    )


def listed(names: Iterable[str], most: int = 20) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "") or "none"
