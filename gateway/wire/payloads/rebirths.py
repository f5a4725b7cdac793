"""Requests that a Sparkplug node declare its metrics again. Births are large, so the requests are paced."""

from gateway.wire.topics import SPARKPLUG

_FIRST_WAIT, _LONGEST_WAIT = 5.0, 300.0  # seconds between requests to one node; it doubles while there is no answer
_GRACE = 3.0  # seconds in which a node may show by itself that nothing was missed
_A_SECOND = 50  # requests to all nodes together
_MOST_NODES = 20_000
_BOOLEAN = 11


class Rebirths:
    """Nodes are named `group/node`, and `clock` is in seconds."""

    def __init__(self) -> None:
        self._wanted: dict[str, float] = {}  # the earliest clock for each
        self._asked: dict[str, tuple[float, float]] = {}  # when, and how long to wait from then
        self._clock: float | None = None
        self._new: set[str] = set()  # to be wanted after the grace period
        self._allowance = float(_A_SECOND)

    def want(self, node: str, soon: bool = True) -> None:
        if not soon:
            self._new.add(node)
        elif len(self._wanted) < _MOST_NODES:
            self._wanted[node] = 0

    def cancel(self, node: str) -> None:
        self._wanted.pop(node, None)
        self._new.discard(node)

    def answered(self, node: str) -> None:
        self.cancel(node)
        if node in self._asked:
            self._asked[node] = self._asked[node][0], _FIRST_WAIT

    def due(self, clock: float, now: int) -> list[tuple[str, bytes]]:
        """The topics and payloads to publish now, at QoS 0 and not retained."""
        elapsed, self._clock = 0 if self._clock is None else clock - self._clock, clock
        self._allowance = min(self._allowance + _A_SECOND * elapsed, _A_SECOND)
        self._wanted, self._new = dict.fromkeys(self._new, clock + _GRACE) | self._wanted, set()
        if len(self._asked) >= _MOST_NODES:
            self._asked = {node: last for node, last in self._asked.items() if clock < last[0] + last[1]}
        requests = []
        for node, earliest in list(self._wanted.items()):
            asked_at, wait = self._asked.get(node, (-_LONGEST_WAIT, _FIRST_WAIT / 2))
            if clock >= max(earliest, asked_at + wait) and self._allowance >= 1:
                del self._wanted[node]
                self._asked[node], self._allowance = (clock, min(2 * wait, _LONGEST_WAIT)), self._allowance - 1
                requests.append(_request(node, now // 1000))
        return requests


def _request(node: str, milliseconds: int) -> tuple[str, bytes]:
    from gateway.wire.proto.sparkplug_pb2 import Metric, Payload  # protobuf is loaded only for Sparkplug

    group, name = node.split("/")
    metric = Metric(name=b"Node Control/Rebirth", timestamp=milliseconds, datatype=_BOOLEAN, boolean_value=True)
    return f"{SPARKPLUG}/{group}/NCMD/{name}", Payload(timestamp=milliseconds, metrics=[metric]).SerializeToString()
