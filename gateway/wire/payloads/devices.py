"""The devices seen so far, each with a fixed index."""

from collections.abc import Callable, Iterable, Sequence

from gateway.errors import BadMessageError
from gateway.records import MAX_NAME


class DeviceRegistry:
    """If another model's device has `taken` a name, this one is called `name (model)`, so each has its own topics."""

    def __init__(self, limit: int, model: str = "", taken: Callable[[str], bool] = lambda _: False) -> None:
        self._limit, self._model, self._taken = limit, model, taken
        self.names: list[str] = []
        self._index: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._index

    @property
    def full(self) -> bool:
        return len(self.names) >= self._limit

    def index(self, name: str) -> int:
        """The device's index; a new name is added."""
        if name not in self._index:
            qualified = f"{name:.{MAX_NAME - len(self._model) - 3}} ({self._model})"
            if not 0 < len(name) <= MAX_NAME:
                raise BadMessageError("device_name", f"a device's name has 1 to {MAX_NAME} characters, not {len(name)}")
            if qualified not in self._index:
                if self.full:
                    raise BadMessageError(
                        "device_limit", f"there are {self._limit} devices already; raise --max-devices"
                    )
                self.restore([qualified if self._taken(name) else name])
            self._index.setdefault(name, self._index.get(qualified, 0))
        return self._index[name]

    def known_as(self, names: Iterable[str]) -> list[str]:
        """What these devices are called here, leaving out those that have never given a reading."""
        return [self.names[self._index[name]] for name in names if name in self._index]

    def restore(self, names: Iterable[str]) -> None:
        """Adds devices that were accepted before, whatever the limit is now."""
        for name in names:
            self._index[name] = len(self.names)
            self.names.append(name)

    def keep(self, devices: Sequence[int]) -> None:
        """Drops all but these, and numbers them anew. `names` becomes another list, so earlier readings stay right."""
        renumbered = {old: new for new, old in enumerate(devices)}
        self.names = [self.names[old] for old in devices]
        self._index = {name: renumbered[old] for name, old in self._index.items() if old in renumbered}
