"""What the service has counted, in plain numbers. The service writes them, and a scrape reads them."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gateway.detect.alarms import AlarmLog
from gateway.durations import DAY, HOUR, MINUTE
from gateway.engine.appraisal import ShadowResult
from gateway.engine.framing import Scored
from gateway.model import Model
from gateway.records import SECOND, Floats
from gateway.web.board import Board

_PACE_KNOWN = 3  # seconds of learning
NO_MESSAGES = (
    "Check --topic, and that the broker's access list lets this client read it: a broker may grant the subscription "
    "and then deliver nothing."
)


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
    learning: tuple[int, int] | None = None  # so far, and needed
    learning_in: Literal["readings", "seconds"] = "readings"
    stale: bool = False
    candidate: str | None = None
    problem: str | None = None
    shadow: list[ShadowResult] = field(default_factory=list)  # the active model's, then the candidate's

    @property
    def name(self) -> str:
        return self.model.partition("@")[0]

    @property
    def progress(self) -> str | None:
        """Such as "2.5 of 7 days"."""
        if not self.learning:
            return None
        done, needed = self.learning
        if self.learning_in == "readings":
            return f"{done:,} of {needed:,} readings"
        units = ((DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes"))
        size, unit = next((each for each in units if needed >= 2 * each[0]), (1, "seconds"))
        return f"{10 * done // size / 10:g} of {needed / size:.4g} {unit}"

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
    started: float = field(default_factory=time.monotonic)
    _first_learned: dict[str, tuple[float, int]] = field(default_factory=dict)  # by model, when and how much

    messages: int = 0
    payload_bytes: int = 0
    scored_bytes: int = 0  # `payload_bytes` when `scored` last rose
    rejected: Counter[str] = field(default_factory=Counter)  # by reason
    ignored: Counter[str] = field(default_factory=Counter)  # messages in good order that hold no reading, by reason
    last_rejection: str = ""  # the topic, and what was wrong
    scored: int = 0
    repeated: int = 0
    odd_times: dict[str, int] = field(default_factory=dict)  # by kind
    last_scored: float | None = None  # epoch seconds
    q_ratios: Histogram = field(default_factory=lambda: Histogram(0.25, 0.5, 1, 2, 5, 10, 100))
    delays: Histogram = field(default_factory=lambda: Histogram(0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600))
    models: list[ModelStatus] = field(default_factory=list)

    board: Board = field(default_factory=lambda: Board(AlarmLog()))

    readings_sent: int = 0
    frames_sent: int = 0
    frame_bytes_sent: int = 0
    outbox_frames: int = 0
    outbox_bytes: int = 0
    outbox_alarms: int = 0
    losses: dict[str, int] = field(default_factory=dict)  # by cause
    brokers: dict[str, BrokerStats] = field(default_factory=dict)  # "local" and "upstream"

    @property
    def devices(self) -> dict[str, int]:
        """By condition."""
        return dict(self.board.census)

    @property
    def bytes_replaced(self) -> int:
        """The payload bytes of the readings whose scores have been sent. A backlog has saved nothing yet."""
        return round(self.scored_bytes * self.readings_sent / self.scored) if self.scored else 0

    def time_left(self, model: ModelStatus) -> float | None:
        """The seconds until it has been learned, at the pace so far. None until that is known."""
        if not model.learning:
            return None
        (done, needed), now = model.learning, self.board.clock()
        since, done_then = self._first_learned.get(model.name, (now, done))
        if done > done_then and now - since > _PACE_KNOWN:
            return (needed - done) * (now - since) / (done - done_then)
        return needed - done if model.learning_in == "seconds" and done else None

    def count_scored(self, model: Model | None, scored: Scored | None) -> None:
        """Call at each commit for each runtime, with or without readings. `model` is None while it is being learned."""
        for each in self.models:
            if each.learning and each.learning[0]:
                self._first_learned.setdefault(each.name, (self.board.clock(), each.learning[0]))
        if model:
            self.board.record(model, scored)
        if scored:
            self.scored += len(scored.readings)
            self.scored_bytes, self.last_scored = self.payload_bytes, time.time()
            self.delays.add(self.last_scored - scored.readings.time / SECOND)
        if model and scored:
            self.q_ratios.add(scored.q / model.pca.q_limit)
