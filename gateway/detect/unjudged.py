"""The method for devices that have no model yet. They are `learning`, and can only be found silent."""

from gateway.detect.findings import Finding
from gateway.records import Arrays, Ints, Readings


class Unjudged:
    def judge(self, readings: Readings) -> list[Finding]:
        return []

    def uneasy(self, devices: Ints) -> Ints:
        return devices[:0]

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
