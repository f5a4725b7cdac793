"""What a runtime gathers from one commit to the next."""

from dataclasses import dataclass, field

from gateway.detect.monitor import Change
from gateway.engine.framing import Scored
from gateway.records import Bools, Readings

EVERY_CHANNEL, FORGET = -1, -2  # orders, besides the number of a channel to rebaseline


@dataclass
class Pending:
    devices_before: int = 0  # those known at the last commit
    rows: list[Readings] = field(default_factory=list)  # each batch, with the rows that only bring a field
    scored: list[Scored] = field(default_factory=list)  # each batch without those
    running: list[Bools] = field(default_factory=list)  # which of the scored were judged
    caught_up: bool = False  # whether the readings are the backlog's
    orders: list[tuple[int, int]] = field(default_factory=list)  # an operator's, by device


@dataclass(frozen=True)
class Settled:
    pending: Pending
    scored: Scored | None
    changes: list[Change]  # those that no reading has caused
    now: int

    @property
    def readings(self) -> Readings | None:
        """All the rows as one. They are nearly always the scored ones, which need not be copied again."""
        if self.scored and len(self.scored.readings) == sum(map(len, self.pending.rows)):
            return self.scored.readings
        return Readings.concatenate(self.pending.rows) if self.pending.rows else None
