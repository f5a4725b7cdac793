"""What the service has counted, in plain numbers. The service writes them, and a scrape reads them."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gateway.records import Floats, Ints

Q_RATIO_BUCKETS = (0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 100.0)


@dataclass
class BrokerStats:
    connected: bool = False
    bytes_in: int = 0
    bytes_out: int = 0
    refusals: int = 0


@dataclass
class Stats:
    version: str
    model: str
    heartbeat: float  # the monotonic time at which the service last updated these
    ready: bool = False
    condition: str = "starting"
    message: str = "Starting."

    messages: int = 0
    payload_bytes: int = 0
    rejected: Counter[str] = field(default_factory=Counter)  # by reason
    scored: int = 0
    repeated: int = 0
    odd_times: dict[str, int] = field(default_factory=dict)  # by kind
    last_scored: float | None = None  # epoch seconds
    q_ratios: Ints = field(default_factory=lambda: np.zeros(len(Q_RATIO_BUCKETS) + 1, np.int64))
    q_ratio_sum: float = 0.0

    raised: Counter[str] = field(default_factory=Counter)  # by kind
    devices: dict[str, int] = field(default_factory=dict)  # by condition

    readings_sent: int = 0
    frames_sent: int = 0
    frame_bytes_sent: int = 0
    outbox_frames: int = 0
    outbox_bytes: int = 0
    outbox_alarms: int = 0
    losses: dict[str, int] = field(default_factory=dict)  # by cause
    brokers: dict[str, BrokerStats] = field(default_factory=dict)  # "local" and "upstream"

    def count_q(self, ratios: Floats) -> None:
        # Capped, so that one absurd reading does not swamp the sum for good.
        known = np.minimum(ratios[~np.isnan(ratios)], 1e6)
        buckets = np.searchsorted(Q_RATIO_BUCKETS, known)
        self.q_ratios = self.q_ratios + np.bincount(buckets, minlength=len(self.q_ratios))
        self.q_ratio_sum += float(known.sum())
