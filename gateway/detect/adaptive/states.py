"""What holds, escalates and clears an alarm.

Each alarm follows one value from block to block, and its fault shows while that is beyond the alarm's tolerance.

| kind         | the value                             | it escalates at      |
| ------------ | ------------------------------------- | -------------------- |
| bias         | the residual, less any that was there | WORSE times its size |
| noise        | the change from the block before      |                      |
| process      | the surprise                          |                      |
| spike        | the residual; one holds it a window   |                      |
| drift, novel | its own control chart                 |                      |

An alarm clears when the blocks without its fault outnumber those with it by its patience: a sign CUSUM (Page 1954).
Only blocks from the kind of running in which the fault showed count, since a stopped pump cannot show a hot bearing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gateway.detect.adaptive import tuning
from gateway.detect.findings import Kind
from gateway.durations import DAY

Verdict = Literal["recovered", "accepted", "worse"]
ADVISORIES: tuple[Kind, ...] = ("drift", "novel", "spike")
SUPERVISED: tuple[Kind, ...] = ("bias", "noise", "process", *ADVISORIES)  # the others are those of runs.py
_NEWS = 0.1  # the share by which a size must move to be worth telling


def is_own_slot(slot: str) -> bool:
    """Whether the detector could have raised an alarm there: one of its kinds, then a channel's number."""
    kind, _, channel = slot.partition(":")
    return bool(channel) and kind in ("missing", "stuck", *SUPERVISED)


@dataclass(frozen=True, slots=True)
class Trip:
    """A control chart over its limit."""

    chart: int
    channel: int
    value: float
    limit: float


@dataclass(slots=True)
class Trend:
    """A line through the sizes so far, by least squares, with most of the weight on the later half."""

    count: int = 0
    time: float = 0.0
    size: float = 0.0
    time_variance: float = 0.0
    covariance: float = 0.0

    def add(self, time: float, size: float) -> None:
        self.count += 1
        weight, later, larger = 3 / (self.count + 2), time - self.time, size - self.size
        self.time, self.size = self.time + weight * later, self.size + weight * larger
        self.time_variance = (1 - weight) * (self.time_variance + weight * later * later)
        self.covariance = (1 - weight) * (self.covariance + weight * later * larger)

    def per_day(self) -> float | None:
        """None unless the change is a good part of the size."""
        if self.count < 2 * tuning.WINDOW or not self.time_variance:
            return None
        clear = abs(self.covariance) > _NEWS * abs(self.size) * math.sqrt(self.time_variance)
        return DAY * self.covariance / self.time_variance if clear else None


@dataclass(slots=True)
class Standing:
    """An active alarm."""

    kind: Kind
    channels: list[int]  # the first is the one that is followed
    tolerance: float  # signed, for a bias
    size: float = 0.0  # the followed value's recent mean
    origin: float = 0.0  # a biased channel's residual before its fault
    blocks: int = 0  # its age, counting from when the fault may have begun
    seconds: float = 0.0  # since it was raised
    watched: float = 0.0  # of those, without the gaps, which one wrong timestamp can make years long
    trip: Trip | None = None  # that raised it, unless another detector did
    evidence: int = 0  # that it has gone
    back: int = 1 << 30  # blocks since the machine was last in another kind of running
    run: int = 1 << 30  # the length of the last run before that
    shown: dict[int, int] = field(default_factory=dict)  # by mode, the blocks in which the fault has shown
    first_size: float = 0.0
    published_size: float = 0.0
    last: float | None = None  # the value a block ago, while a jump that raised it has not been undone
    worse: bool = False  # whether it has been raised again
    trend: Trend = field(default_factory=Trend)

    @property
    def slot(self) -> str:
        return f"{self.kind}:{0 if self.kind in ('process', 'novel') else self.channels[0]}"

    @property
    def worse_slot(self) -> str:
        return f"{self.slot}:worse"

    def step(self, value: float, mode: int, alike: Sequence[bool], seconds: float, lag: float) -> Verdict | None:
        """Takes a block: the followed value, its mode, and which modes are the same kind of running as that one."""
        self.blocks, self.seconds = self.blocks + 1, self.seconds + seconds
        if math.isnan(value):
            return None
        value = value - self.origin if self.kind == "bias" else abs(value)
        if self.last is not None:
            self.last = None if (self.last - value) / self.tolerance > 1 else value
        # A fault that has shrunk to a third of its size is over, and what is left must earn an alarm of its own.
        shows = value / self.tolerance > max(self.size / self.tolerance / 3, 1)
        if shows:
            self.shown[mode] = self.shown.get(mode, 0) + 1
        usual_mode = max(self.shown, key=self.shown.__getitem__, default=mode)
        if self.kind not in ("novel", "spike") and not alike[usual_mode]:
            self.back, self.run = 0, self.back if self.back > tuning.PATIENCE[0] else self.run
        else:
            self.back += 1
        # After a start, a bearing takes a while to become hot again. Where runs are short, their later half counts.
        if self.back <= min(lag, self.run / 2):
            return None
        least, part, most = tuning.PATIENCE
        patience = tuning.WINDOW if self.kind == "spike" else min(max(self.blocks / part, least), most)
        patience = patience if self.last is None else most  # a channel can wander back to where it was, still biased
        self.evidence = 0 if shows and self.kind == "spike" else max(self.evidence + (-1 if shows else 1), 0)
        if self.evidence >= patience:
            return "recovered"
        if self.kind not in ("bias", "noise") or 2 * self.evidence > least:  # the size stands while it may have gone
            return None
        self.size += (value - self.size) / tuning.WINDOW
        self.trend.add(self.seconds, value)
        return (
            "worse" if self.kind == "bias" and not self.worse and self.size / self.first_size > tuning.WORSE else None
        )

    def take_news(self) -> bool:
        """Whether a bias has moved enough to publish its size again. It is looked at once a window."""
        moved = abs(self.size - self.published_size) > _NEWS * abs(self.size)
        if news := self.kind == "bias" and moved and self.blocks % tuning.WINDOW == 0:
            self.published_size = self.size
        return news
