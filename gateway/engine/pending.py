"""What a runtime gathers from one commit to the next."""

from dataclasses import dataclass, field

from gateway.detect.monitor import Change
from gateway.engine.framing import Scored
from gateway.records import Bools, Readings

EVERY_CHANNEL, FORGET = -1, -2  # orders, besides the number of a channel to rebaseline


@dataclass
class Pending:
    devices_before: int = 0  # those known at the last commit
    scored: list[Scored] = field(default_factory=list)  # each batch, with the rows that only bring a field
    running: list[Bools] = field(default_factory=list)  # which of those were judged
    unscored: list[Readings] = field(default_factory=list)  # in place of both, while there is no model
    caught_up: bool = False  # whether the readings are the backlog's
    orders: list[tuple[int, int]] = field(default_factory=list)  # an operator's, by device


@dataclass(frozen=True)
class Settled:
    pending: Pending
    readings: Readings | None  # every row, for the journal
    scored: Scored | None  # without the rows that only bring a field
    changes: list[Change]  # those that no reading has caused
    now: int
