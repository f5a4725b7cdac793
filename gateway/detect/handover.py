"""Passing devices from one model, or one set of settings, to the next, without a gap or a false event.

The method that was watching a device goes on doing so while the new one learns it, with its findings ignored. The
device changes hands once it has been learned, running as well as stopped, and has no alarm. So a fault that the old
method can see is not learned as normal.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gateway.detect.findings import Finding, Judged, Method
from gateway.fields import with_channels
from gateway.pca.projection import Pca
from gateway.records import Arrays, Ints, Readings, grown, kept_rows, nest, part

_CURRENT = -1
_MOST_EARLIER = 3  # a device that stays silent or in alarm must not keep every old model alive


@dataclass(frozen=True)
class Generation:
    label: str  # the model and the settings as JSON, from which a restart makes it again
    method: Method
    pca: Pca | None  # None while the model is being learned
    channels: Sequence[str] = ()


class Handover:
    def __init__(self, current: Generation) -> None:
        self.current = current
        self.earlier: list[Generation] = []  # oldest first
        self._keeper: Ints = np.zeros(0, np.int64)  # by device, the index into `earlier` of the method that watches it
        self._suspect: set[int] = set()  # devices in which the new method found a fault while learning them

    def judge(self, readings: Readings) -> list[Finding]:
        findings = self.current.method.judge(readings)
        if not self.earlier:
            return findings
        self._keeper = grown(self._keeper, len(readings.names), _CURRENT)
        keeper = self._keeper[readings.device]
        self._suspect.update(int(readings.device[each.row]) for each in findings if keeper[each.row] != _CURRENT)
        findings = [each for each in findings if keeper[each.row] == _CURRENT]
        for index, generation in enumerate(self.earlier):
            rows = np.flatnonzero(keeper == index)
            if len(rows):
                findings += at_rows(self._judge_earlier(generation, readings.take(rows)), rows)
        return sorted(findings, key=lambda finding: finding.row)

    def take_judged(self) -> list[Judged]:
        """Of each device, by the method that now watches it."""
        judged = self.current.method.take_judged()
        if not self.earlier:
            return judged
        parts = [(_CURRENT, each) for each in judged]
        parts += [(index, each) for index, old in enumerate(self.earlier) for each in old.method.take_judged()]
        parts = [
            (at, each) for at, each in parts if at == _CURRENT or self.earlier[at].channels == self.current.channels
        ]
        keeper = grown(self._keeper, max((len(each.readings.names) for _, each in parts), default=0), _CURRENT)
        return [each.take(own) for index, each in parts if (own := keeper[each.readings.device] == index).any()]

    def hand_over(self, alarmed: Collection[int]) -> list[int]:
        """Moves the devices that are ready to the current method, and returns them."""
        if not self.earlier:
            return []
        method, moved = self.current.method, []
        for device in np.flatnonzero(self._keeper != _CURRENT).tolist():
            if device in alarmed or device in self._suspect:
                method.start_over(device)  # a fault must not be learned as normal
            elif method.knows(device):
                moved.append(device)
        self._keeper[moved], self._suspect = _CURRENT, set()
        self._forget_idle()
        return moved

    def follow(self, old: "Handover", devices: int) -> list[int]:
        """Begins to take over `old`'s devices. Returns those that had to change hands at once."""
        self.earlier = [*old.earlier, old.current]
        keeper = grown(old._keeper, devices, _CURRENT)[:devices]
        self._keeper = np.where(keeper == _CURRENT, len(old.earlier), keeper)
        for device in range(devices):
            self.current.method.relearn(device)
        self._forget_idle()
        forced = np.flatnonzero(self._keeper == 0).tolist() if len(self.earlier) > _MOST_EARLIER else []
        self._keeper[forced] = _CURRENT
        self._forget_idle()
        return forced

    def take_at_once(self, devices: Iterable[int]) -> None:
        """Moves devices to the current method, which has yet to learn them."""
        for device in devices:
            self.current.method.start_over(device)
            self._keeper[device] = _CURRENT
        self._forget_idle()

    def relearn(self, device: int) -> None:
        self.current.method.relearn(device)
        self._keeper[device : device + 1] = _CURRENT

    def keep(self, devices: Ints) -> None:
        """Drops all other devices, and numbers these anew."""
        self._keeper = kept_rows(self._keeper, devices, _CURRENT)
        self._forget_idle()
        for generation in (*self.earlier, self.current):
            generation.method.keep(devices)

    def generation(self, device: int) -> Generation:
        """That which watches the device."""
        index = self._keeper[device] if device < len(self._keeper) else _CURRENT
        return self.current if index == _CURRENT else self.earlier[index]

    def keeper(self, device: int) -> Method:
        return self.generation(device).method

    def take_changed(self) -> set[int]:
        return set().union(*(each.method.take_changed() for each in (*self.earlier, self.current)))

    def dump(self) -> Arrays:
        methods = {str(at): each.method.dump() for at, each in enumerate([*self.earlier, self.current])}
        return {"keeper": self._keeper} | nest(**methods)

    def load(self, arrays: Arrays) -> None:
        """`earlier` must be as it was at the dump."""
        self._keeper = arrays["keeper"]
        for at, generation in enumerate([*self.earlier, self.current]):
            generation.method.load(part(arrays, str(at)))

    def _judge_earlier(self, generation: Generation, readings: Readings) -> list[Finding]:
        """A channel that the current model lacks is missing to the earlier one, which must not report that."""
        own, present = generation.channels, self.current.channels
        if own == present:
            return generation.method.judge(readings)
        findings = generation.method.judge(with_channels(replace(readings, fields={}), present, own))
        return [each for each in findings if not each.suspects or own[each.suspects[0].channel] in present]

    def _forget_idle(self) -> None:
        kept = self._keeper != _CURRENT
        busy, self._keeper[kept] = np.unique(self._keeper[kept], return_inverse=True)
        self.earlier = [self.earlier[index] for index in busy]


def at_rows(findings: list[Finding], rows: Ints) -> list[Finding]:
    """Findings in some of a batch's `rows`, renumbered for the whole batch."""
    return [each if rows[each.row] == each.row else replace(each, row=int(rows[each.row])) for each in findings]
