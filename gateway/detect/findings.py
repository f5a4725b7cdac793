"""What a detection method reports, and what it must offer."""

from dataclasses import dataclass
from typing import Literal, Protocol

from gateway.records import Arrays, Ints, Readings

Kind = Literal["bias", "spike", "stuck", "noise", "process", "missing", "silent", "drift", "residual", "distance"]
Reason = Literal["recovered", "rebaselined"]
NOTICE = 2  # readings that a device takes between becoming `uneasy` and an alarm, at the least


@dataclass(frozen=True, slots=True)
class Suspect:
    channel: int
    observed: float  # in the channel's units; NaN if missing
    expected: float


@dataclass(frozen=True, slots=True)
class Finding:
    """A fault begins or ends at one row of a batch."""

    row: int
    slot: str  # tells a device's simultaneous faults apart; an end names the slot of its beginning
    kind: Kind
    suspects: tuple[Suspect, ...] = ()  # most suspect first
    ended: Reason | None = None


class Method(Protocol):
    def judge(self, readings: Readings) -> list[Finding]:
        """Findings in order of row. They never depend on how a stream is cut into batches."""

    def uneasy(self, devices: Ints) -> Ints:
        """Those of the devices that show signs of recovery, or whose next NOTICE readings can raise an alarm."""

    def learning(self, device: int) -> bool: ...

    def take_changed(self) -> set[int]:
        """The devices that began or finished learning since the last call."""

    def relearn(self, device: int) -> None:
        """Forgets the device, alarms included, and takes what it does next as normal."""

    def accept(self, device: int, channel: int) -> list[Finding]:
        """Takes what one channel does now as normal, and ends the alarms on it."""

    def dump(self) -> Arrays: ...

    def load(self, arrays: Arrays) -> None: ...
