"""What the service has counted, in plain numbers. The service writes them, and a scrape reads them."""

import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gateway.engine.appraisal import Marks
from gateway.engine.stage import Scored
from gateway.model import Model
from gateway.records import SECOND, Floats
from gateway.web.board import Board

_STUCK = 60  # seconds without a heartbeat


class Histogram:
    def __init__(self, *bounds: float) -> None:
        self.bounds = np.array(bounds)
        self.counts = np.zeros(len(bounds) + 1, np.int64)
        self.sum = 0.0

    def add(self, values: Floats) -> None:
        # Capped, so that one absurd value does not swamp the sum for good.
        known = values[~np.isnan(values)].clip(0, 1e6)
        self.counts = self.counts + np.bincount(self.bounds.searchsorted(known), minlength=len(self.counts))
        self.sum += float(known.sum())


@dataclass
class BrokerStats:
    connected: bool = False
    bytes_in: int = 0
    bytes_out: int = 0
    refusals: int = 0


@dataclass(frozen=True)
class ModelStatus:
    model: str  # NAME@vN, or NAME while it is being learned
    learning: tuple[int, int] | None = None  # readings so far, and needed
    stale: bool = False
    candidate: str | None = None
    problem: str | None = None
    shadow: list[Marks] = field(default_factory=list)  # the active model's, then the candidate's

    @property
    def name(self) -> str:
        return self.model.partition("@")[0]

    @property
    def published(self) -> dict[str, object]:
        """What the status topic says. It changes seldom, since each change is a message."""
        learned = self.learning and 10 * self.learning[0] // self.learning[1] / 10
        return {
            "model": self.model,
            "learned": learned,
            "stale": self.stale,
            "candidate": self.candidate,
            "problem": self.problem,
        }


@dataclass
class Stats:
    version: str
    heartbeat: float  # the monotonic time at which the service last updated these
    ready: bool = False
    condition: str = "starting"
    message: str = "Starting."

    messages: int = 0
    payload_bytes: int = 0
    scored_bytes: int = 0  # `payload_bytes` when `scored` last rose
    rejected: Counter[str] = field(default_factory=Counter)  # by reason
    scored: int = 0
    repeated: int = 0
    odd_times: dict[str, int] = field(default_factory=dict)  # by kind
    last_scored: float | None = None  # epoch seconds
    q_ratios: Histogram = field(default_factory=lambda: Histogram(0.25, 0.5, 1, 2, 5, 10, 100))
    delays: Histogram = field(default_factory=lambda: Histogram(0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600))
    models: list[ModelStatus] = field(default_factory=list)

    raised: Counter[str] = field(default_factory=Counter)  # by kind
    devices: dict[str, int] = field(default_factory=dict)  # by condition
    board: Board = field(default_factory=Board)

    readings_sent: int = 0
    frames_sent: int = 0
    frame_bytes_sent: int = 0
    outbox_frames: int = 0
    outbox_bytes: int = 0
    outbox_alarms: int = 0
    losses: dict[str, int] = field(default_factory=dict)  # by cause
    brokers: dict[str, BrokerStats] = field(default_factory=dict)  # "local" and "upstream"

    @property
    def alive(self) -> bool:
        return time.monotonic() - self.heartbeat < _STUCK

    @property
    def verdict(self) -> tuple[str, str]:
        """The condition and its message. A service that has hung cannot say so itself."""
        return (self.condition, self.message) if self.alive else ("stuck", "The service has stopped making progress.")

    @property
    def bytes_replaced(self) -> int:
        """The payload bytes of the readings whose scores have been sent. A backlog has saved nothing yet."""
        return round(self.scored_bytes * self.readings_sent / self.scored) if self.scored else 0

    def count_scored(self, model: Model, scored: Scored | None) -> None:
        """Call at each commit for each active model, with or without readings."""
        self.board.record(model, scored)
        if scored:
            self.scored += len(scored.readings)
            self.scored_bytes, self.last_scored = self.payload_bytes, time.time()
            self.q_ratios.add(scored.q / model.pca.q_limit)
            self.delays.add(self.last_scored - scored.readings.time / SECOND)
