"""What a detection method reports, and what it must offer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self

from gateway.records import Arrays, Bools, Floats, Ints, Readings

Kind = Literal[
    "bias", "spike", "stuck", "noise", "process", "missing", "silent", "drift", "novel", "residual", "distance", "rule"
]
Severity = Literal["advisory", "warning", "critical"]
Reason = Literal["recovered", "rebaselined"]


@dataclass(frozen=True, slots=True)
class Suspect:
    channel: int
    observed: float  # in the channel's units; NaN if missing
    expected: float


@dataclass(frozen=True, slots=True)
class Statistic:
    """What decided an alarm: `value` was beyond `limit`."""

    name: str
    value: float
    limit: float
    seconds: float | None = None  # over which it is an average


@dataclass(frozen=True, slots=True)
class Finding:
    """A fault begins or ends at one row of a batch."""

    row: int
    slot: str  # tells a device's simultaneous alarms apart; an end names the slot of its beginning
    kind: Kind
    suspects: tuple[Suspect, ...] = ()  # most suspect first
    ended: Reason | None = None
    statistic: Statistic | None = None
    worse: bool = False  # the fault has an alarm already, and has grown since


@dataclass(frozen=True, slots=True)
class Size:
    """How far the channel of an active alarm is from what is expected, in its own units."""

    deviation: float
    per_day: float | None  # None unless it is clearly changing


@dataclass(frozen=True, slots=True)
class Band:
    """Where healthy readings lie. Both arrays are (readings, channels), in the channels' units, and NaN if unknown."""

    expected: Floats  # from the other channels, so that it does not follow a fault
    half_width: Floats


@dataclass(frozen=True, slots=True)
class Judged:
    """What a method has judged: readings, or means of a few with the time of the last. Each device's are in order."""

    readings: Readings
    band: Band

    def take(self, rows: Bools | Ints) -> Self:
        return type(self)(self.readings.take(rows), Band(self.band.expected[rows], self.band.half_width[rows]))


class Method(Protocol):
    def judge(self, readings: Readings) -> list[Finding]:
        """Findings in order of row. They never depend on how a stream is cut into batches."""

    def take_judged(self) -> list[Judged]:
        """All since the last call. Nothing is kept before the first call; after it, call this often."""

    def owns(self, slot: str) -> bool:
        """Whether an alarm in that slot is one of its own, which it may be given by `align`."""

    def learning(self, device: int) -> bool:
        """Whether faults of the device can go unseen for now."""

    def knows(self, device: int) -> bool:
        """Whether it has seen enough of the device to take over from another method."""

    def sizes(self, device: int) -> dict[str, Size]:
        """By slot, for those of the device's alarms that have a size."""

    def take_changed(self) -> set[int]:
        """The devices for which `learning` or `sizes` has changed since the last call."""

    def relearn(self, device: int) -> None:
        """Ends the device's alarms, and takes what it does now and next as normal."""

    def start_over(self, device: int) -> None:
        """Forgets the device, alarms included, and takes only what it does next as normal."""

    def keep(self, devices: Ints) -> None:
        """Keeps only these, in ascending order, and numbers them anew from 0. What was judged and not taken is lost."""

    def duplicate(self, device: int, copies: Ints) -> None:
        """Makes other devices just like this one, so that faults can be tried on them."""

    def accept(self, device: int, channel: int) -> list[Finding]:
        """Takes what one channel does now as normal, and ends the alarms on it."""

    def align(self, device: int, active: Sequence[Finding]) -> None:
        """Makes these the device's alarms, whoever raised them, and watches for their end. Their rows are ignored."""

    def dump(self) -> Arrays: ...

    def load(self, arrays: Arrays) -> None:
        """Of a dump by another version of the method, it keeps what it can. Call `align` afterwards."""
