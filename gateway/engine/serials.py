"""A number for each device that outlasts renumbering.

Devices are indexed without gaps, so forgetting one moves the others. The journal outlives that, and so it names a
device by its serial: how many devices came before it, forgotten ones included.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from gateway.records import Arrays, Ints


@dataclass(frozen=True)
class Serials:
    kept: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # of the devices at the last renumbering
    removed: int = 0  # devices ever

    def of(self, device: Ints) -> Ints:
        old = device < len(self.kept)
        serial = device + self.removed
        serial[old] = self.kept[device[old]]
        return serial

    def find(self, serial: Ints) -> Ints:
        """Their indexes; -1 for a device that has gone."""
        index = self.kept.searchsorted(serial)
        old = np.where(np.append(self.kept, -1)[index] == serial, index, -1)
        return np.where(serial >= len(self.kept) + self.removed, serial - self.removed, old).astype(np.int64)

    def keeping(self, kept: Ints, devices: int) -> Self:
        """After all but these indexes have gone, of so many."""
        return type(self)(self.of(kept), self.removed + devices - len(kept))

    def dump(self) -> Arrays:
        return {"serials": self.kept, "removed": np.array(self.removed)}

    @classmethod
    def load(cls, arrays: Arrays) -> Self:
        return cls(arrays["serials"], int(arrays["removed"])) if "serials" in arrays else cls()
