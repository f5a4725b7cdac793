"""What Sparkplug births have declared. Data means nothing without it, so it survives a restart."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from gateway.records import Arrays, pack_texts, unpack_texts


@dataclass(frozen=True, slots=True)
class Birth:
    device: str | None  # None if the topic pattern leaves it out
    aliases: dict[int, str]
    types: dict[str, int]  # by name
    session: int | None  # a node's bdSeq


_STORED = TypeAdapter(tuple[str, Birth | None])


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
        entries = [_STORED.dump_json((key, self.living.get(key))).decode() for key in keys]
        return {"json": pack_texts(entries)} if entries else {}

    def load(self, arrays: Arrays) -> None:
        for entry in unpack_texts(arrays["json"]):
            self.record(*_STORED.validate_json(entry))
        self.changed.clear()
