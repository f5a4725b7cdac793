"""What Sparkplug births have declared. Data means nothing without it, so it survives a restart."""

import json
from dataclasses import asdict, dataclass

from gateway.records import Arrays, pack_texts, unpack_texts


@dataclass(frozen=True, slots=True)
class Birth:
    device: str | None  # None if the topic pattern leaves it out
    aliases: dict[int, str]
    types: dict[str, int]  # by name
    session: int | None  # a node's bdSeq


class Births:
    """By `group/node` or `group/node/device`."""

    def __init__(self) -> None:
        self.living: dict[str, Birth] = {}
        self.changed: set[str] = set()

    def record(self, key: str, birth: Birth | None) -> None:
        self.changed.add(key)
        if birth:
            self.living[key] = birth
        else:
            self.living.pop(key, None)

    def dump(self, everything: bool) -> Arrays:
        """All of them, or those changed since the last dump."""
        keys, self.changed = sorted(self.living if everything else self.changed), set()
        entries = ((key, asdict(self.living[key]) if key in self.living else None) for key in keys)
        return {"json": pack_texts([json.dumps(entry) for entry in entries])}

    def load(self, arrays: Arrays) -> None:
        for key, saved in map(json.loads, unpack_texts(arrays["json"])):
            if saved:
                saved["aliases"] = {int(alias): name for alias, name in saved["aliases"].items()}
            self.record(key, Birth(**saved) if saved else None)
        self.changed.clear()
