"""The method for devices that have no model yet. They are `learning`, and can only be found silent."""

from collections.abc import Sequence

from gateway.detect.findings import Finding, Size
from gateway.records import Arrays, Readings


class Unjudged:
    def __init__(self, width: int) -> None:
        """`width` is the number of channels; 0 while they are not known."""
        self._width = width

    def judge(self, readings: Readings) -> list[Finding]:
        return []

    def sizes(self, device: int) -> dict[str, Size]:
        return {}

    def align(self, device: int, active: Sequence[Finding]) -> None:
        pass

    def learning(self, device: int) -> bool:
        return True

    def take_changed(self) -> set[int]:
        return set()

    def relearn(self, device: int) -> None:
        pass

    def accept(self, device: int, channel: int) -> list[Finding]:
        return []

    def dump(self) -> Arrays:
        return {}

    def load(self, arrays: Arrays) -> None:
        pass
