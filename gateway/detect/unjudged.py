"""The method for devices that have no model yet. They are `learning`, and only missing and stuck channels show."""

from collections.abc import Sequence

import numpy as np

from gateway.detect.adaptive.runs import Habits, Runs
from gateway.detect.adaptive.states import is_own_slot
from gateway.detect.findings import Finding, Judged, Size
from gateway.records import Arrays, Ints, Readings, group_by_device


class Unjudged:
    def __init__(self, width: int) -> None:
        """`width` is the number of channels; 0 while they are not known."""
        self._runs = Runs(Habits(spacing=None, rows=0, longest=np.zeros(2 * width), rest=np.zeros((2, width))))

    def judge(self, readings: Readings) -> list[Finding]:
        self._runs.grow(len(readings.names))
        groups = group_by_device(readings.device)
        own = readings.take(groups.order)
        findings, _ = self._runs.check(groups, own.values, own.held, np.ones(len(own)))
        return sorted(findings, key=lambda finding: finding.row)

    def take_judged(self) -> list[Judged]:
        return []

    def owns(self, slot: str) -> bool:
        return is_own_slot(slot)  # it keeps any such alarm for the detector that follows it

    def sizes(self, device: int) -> dict[str, Size]:
        return {}

    def align(self, device: int, active: Sequence[Finding]) -> None:
        self._runs.grow(device + 1)
        self._runs.align(device, active)

    def learning(self, device: int) -> bool:
        return True

    def knows(self, device: int) -> bool:
        return False

    def take_changed(self) -> set[int]:
        return set()

    def relearn(self, device: int) -> None:
        self._runs.grow(device + 1)
        self._runs.reset(device)

    start_over = relearn

    def keep(self, devices: Ints) -> None:
        self._runs.keep(devices)

    def duplicate(self, device: int, copies: Ints) -> None:
        self._runs.grow(int(copies.max()) + 1)
        self._runs.duplicate(device, copies)

    def accept(self, device: int, channel: int) -> list[Finding]:
        self._runs.grow(device + 1)
        return self._runs.accept(device, channel)

    def dump(self) -> Arrays:
        return self._runs.dump()

    def load(self, arrays: Arrays) -> None:
        if arrays.keys() == self._runs.dump().keys():
            self._runs.load(arrays)
