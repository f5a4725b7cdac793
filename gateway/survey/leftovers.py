"""What the messages carry that is no channel under some settings, and why, so that nothing is dropped unseen."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from gateway.errors import BadMessageError
from gateway.layout.roles import is_numeric
from gateway.survey.draft import Found, read_all
from gateway.survey.examples import Heard
from gateway.wire.payloads.documents import load_json
from gateway.wire.payloads.parts import flatten
from gateway.wire.payloads.paths import TIME_KEYS
from gateway.wire.payloads.settings import PayloadSettings


def left_out(heard: Sequence[Heard], settings: PayloadSettings) -> dict[str, list[str]]:
    """The fields' names, by reason."""
    found, mapping = read_all(heard, settings), settings.mapping
    values, reasons = defaultdict(list), defaultdict(list)
    for each in found:
        for name, value in each.fields.items():
            values[name].append(value)
    for name, seen in values.items():
        shown = ", ".join(list(dict.fromkeys(f"{each!r:.24}" for each in seen))[:3])
        if name in mapping.ignore:
            reasons["by mapping.ignore, where a draft puts hexadecimal text"].append(f"{name} ({shown})")
        elif name not in mapping.roles and not any(map(is_numeric, seen)):
            if all(each is None for each in seen):
                reasons["for never having a good value"].append(name)
            elif name not in TIME_KEYS or mapping.time == "":
                reasons["as not numbers"].append(f"{name} ({shown})")
    if settings.format == "json" and (outside := _outside(found, [*TIME_KEYS, *mapping.roles])):
        reasons["as numbers that the mapping does not reach"] = outside
    return reasons


def _outside(found: Sequence[Found], roles: list[str]) -> list[str]:
    """The paths whose numbers mostly fail to turn up among the values read from the same message."""
    taken: dict[Heard, set[str]] = defaultdict(set)
    for each in found:
        taken[each.heard] |= set(map(repr, each.fields.values()))
    balance: Counter[str] = Counter()
    for message, reprs in taken.items():
        with suppress(BadMessageError):
            for path, value in flatten({"": load_json(message.payload)}).items():
                if is_numeric(value) and not any(path.endswith(f".{role}") for role in roles):
                    balance[re.sub(r"\.\d+(?=\.|$)", ".*", path)[1:]] += -1 if repr(value) in reprs else 1
    return [path for path, count in balance.items() if path and count > 0]
