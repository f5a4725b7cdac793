"""The devices seen so far, each with a fixed index."""

from collections.abc import Iterable

from gateway.errors import BadMessageError
from gateway.records import MAX_NAME


class Roster:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.names: list[str] = []
        self._index: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._index

    def index(self, name: str) -> int:
        """The device's index; a new name is added."""
        if name not in self._index:
            if not 0 < len(name) <= MAX_NAME:
                raise BadMessageError("device_name", f"a device's name has 1 to {MAX_NAME} characters, not {len(name)}")
            if len(self.names) >= self._limit:
                raise BadMessageError("device_limit", f"there are {self._limit} devices already; raise --max-devices")
            self.restore([name])
        return self._index[name]

    def restore(self, names: Iterable[str]) -> None:
        """Adds devices that were accepted before, whatever the limit is now."""
        for name in names:
            self._index[name] = len(self.names)
            self.names.append(name)
