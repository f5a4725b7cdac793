"""The names of channels and tags, as people and exports spell them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence

_ALIKE = 0.8  # the share of all channels that the average device must have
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


def split_tags(tags: Sequence[str]) -> dict[str, tuple[str, str]] | None:
    """Each tag as a device and a channel, as in pump07/flow, if that leaves devices with the same channels."""
    matches = [re.fullmatch(r"(.+)[/\\](.+)", tag) or re.fullmatch(r"(.+)[.:](.+)", tag) for tag in tags]
    parts = {match[0]: (match[1], match[2]) for match in matches if match}
    devices, channels = ({pair[side] for pair in parts.values()} for side in (0, 1))
    alike = len(channels) > 1 and len(parts) >= _ALIKE * len(devices) * len(channels)
    return parts if alike and len(parts) == len(tags) else None


def listed(names: Iterable[str], most: int = 20) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "") or "none"


def split_list(text: str) -> list[str]:
    """The names in `a,b,c`. One with a comma of its own is in double quotes, as in CSV."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def join_list(names: Iterable[str]) -> str:
    """What `split_list` reads."""
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(names)
    return text.getvalue()


def printable(text: str) -> str:
    """Names come from the network, and must neither steer a terminal nor start a line of their own in a log."""
    return text if text.isprintable() else repr(text)
