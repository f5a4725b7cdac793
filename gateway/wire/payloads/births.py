"""What Sparkplug nodes have declared, and how far each has counted. Data needs both, so they survive a restart."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import TypeAdapter

from gateway.records import Arrays, pack_texts, unpack_texts
from gateway.wire.payloads.rebirths import Rebirths


@dataclass(frozen=True, slots=True)
class Birth:
    device: str | None  # None if the topic pattern leaves it out
    aliases: dict[int, str]
    types: dict[str, int]  # by name
    session: int | None  # a node's bdSeq
    outdated: bool = False  # a newer birth may have been missed, so the aliases were dropped


_STORED = TypeAdapter(tuple[str, Birth | None])


def node_of(key: str) -> str:
    return "/".join(key.split("/")[:2])


class Births:
    """By `group/node` or `group/node/device`."""

    def __init__(self) -> None:
        self.living: dict[str, Birth] = {}
        self.owners: dict[str, str] = {}  # by device, the key of its birth
        self.seqs: dict[str, int] = {}  # by node, that of its last message
        self.unconfirmed: set[str] = set()  # nodes that may have died while the gateway was not listening
        self.rebirths = Rebirths()
        self._families: dict[str, set[str]] = {}  # by node, its own key and those of its devices
        self._changed: set[str] = set()
        self._counted: set[str] = set()  # the nodes whose seq has changed

    def record(self, key: str, birth: Birth | None) -> None:
        self._changed.add(key)
        node = node_of(key)
        family = self._families.setdefault(node, set())
        if old := self.living.pop(key, None):
            family.remove(key)
            if old.device and self.owners.get(old.device) == key:
                del self.owners[old.device]
        if birth:
            self.living[key] = birth
            family.add(key)
            if birth.device:
                self.owners[birth.device] = key
        elif not family:
            del self._families[node]
            self.seqs.pop(node, None)
            self.unconfirmed.discard(node)

    def family(self, node: str) -> list[str]:
        return sorted(self._families.get(node, ()))

    def count(self, node: str, seq: int | None) -> None:
        """Notes a message from the node, which is therefore alive."""
        if seq is not None and node in self._families:
            self.seqs[node] = seq
            self._counted.add(node)
        if node in self.unconfirmed:
            self.unconfirmed.remove(node)
            self.rebirths.cancel(node)

    def drop_aliases(self, node: str) -> None:
        for key in self.family(node):
            if self.living[key].aliases:
                self.record(key, replace(self.living[key], aliases={}, outdated=True))

    def doubt(self) -> None:
        """Call when the gateway has not been listening. Each node is asked for a rebirth, unless it speaks first."""
        self.unconfirmed = set(self._families)
        for node in self.unconfirmed:
            self.rebirths.want(node, soon=False)

    def alive(self) -> list[str]:
        """The devices whose silence only means that nothing has changed."""
        doubted = {key for node in self.unconfirmed for key in self._families[node]}
        return [device for device, key in self.owners.items() if key not in doubted and not self.living[key].outdated]

    def dump(self, everything: bool) -> Arrays:
        """All of them, or those changed since the last dump."""
        keys = sorted(self.living if everything else self._changed)
        nodes = sorted(self.seqs if everything else self._counted & self.seqs.keys())
        self._changed, self._counted = set(), set()
        entries = [_STORED.dump_json((key, self.living.get(key))).decode() for key in keys]
        seqs = {"nodes": pack_texts(nodes), "seqs": np.array([self.seqs[node] for node in nodes], np.uint8)}
        return ({"json": pack_texts(entries)} if entries else {}) | (seqs if nodes else {})

    def load(self, arrays: Arrays) -> None:
        for entry in unpack_texts(arrays["json"]) if "json" in arrays else ():
            self.record(*_STORED.validate_json(entry))
        if "nodes" in arrays:
            self.seqs.update(zip(unpack_texts(arrays["nodes"]), arrays["seqs"].tolist(), strict=True))
        self._changed.clear()
