"""Every device by name, worst first: its condition, its alarms and its trace. The metrics and the page show this.

The service's thread writes and the HTTP threads read. Each record is replaced whole and each reader copies a
container in one step, so no lock is needed.
"""

import heapq
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from gateway.detect.alarms import Alarm, AlarmLog
from gateway.detect.monitor import Condition
from gateway.engine.framing import Scored
from gateway.engine.runtime import Runtime, Stage
from gateway.model import Model
from gateway.records import SECOND
from gateway.web.history.buffer import Scoring
from gateway.web.history.store import History
from gateway.web.traces import Trace, Traces

HOLD = 60 * SECOND  # for which a cleared alarm still counts, so that no scrape misses it
_DIGITS = re.compile(r"[0-9]+")

# Ranks, worst first. The first four need someone's attention.
_CRITICAL, _ALARM, _DEGRADED, _SILENT, _JUST_CLEARED, _SHELVED, _ADVISED, _WELL, _STOPPED = range(9)
_RANKS = {"alarm": _ALARM, "degraded": _DEGRADED, "silent": _SILENT, "stopped": _STOPPED}


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    model: str  # NAME@vN, or anything else while it has none
    condition: str
    alarms: tuple[Alarm, ...]  # active, oldest first
    sizes: dict[str, str]  # by the alarm's id, in words
    shelved: bool  # all its alarms, and any to come
    revision: tuple[object, ...]  # changes when one of its alarms is raised, cleared or acted on
    rank: int
    sort_name: str  # puts pump9 before pump10

    @property
    def in_trouble(self) -> bool:
        return self.rank <= _SILENT

    @property
    def hushed(self) -> bool:
        """Whether it would be in trouble but for a shelf."""
        return self.rank == _SHELVED

    @property
    def reporting(self) -> bool:
        return self.condition not in ("silent", "stopped")


class Board:
    def __init__(
        self, log: AlarmLog, clock: Callable[[], float] = time.monotonic, history: History | None = None
    ) -> None:
        self.log, self.clock, self.history = log, clock, history
        self.census: Counter[str] = Counter(dict.fromkeys(get_args(Condition), 0))  # of devices, by condition
        self.revision = 0  # rises with each device's, so that the page knows when to read the log again
        self._traces: dict[str, Traces] = {}  # by the model's name
        self._devices: dict[str, Device] = {}

    def record(self, model: Model, scored: Scored | None) -> None:
        """Call at each commit for each active model. Another version, or another stream, starts its traces afresh."""
        traces = self._traces.get(model.name)
        other_stream = traces and scored and traces.names and traces.names is not scored.readings.names
        if traces is None or traces.model is not model or other_stream:
            traces = self._traces[model.name] = Traces(model)
        traces.add(scored, self.clock())

    def follow(self, runtime: Runtime, scored: Scored | None) -> None:
        """Call after `record`, for every runtime. It takes what the detector expected of the readings."""
        judged = runtime.monitor.methods.take_judged()
        if scored:
            self.remember(Scoring(runtime.model, runtime.stage is not Stage.SCORING, scored, judged))

    def remember(self, commit: Scoring) -> None:
        if self.history:
            self.history.record(commit)
        if traces := self._traces.get(commit.model.name):
            traces.expect(commit.judged)

    def show(self, name: str, state: Mapping[str, Any] | None) -> None:
        """Call when a device's published state has changed; with None when it has been forgotten."""
        before = self._devices.pop(name, None) if state is None else self._devices.get(name)
        if before:
            self.census[before.condition] -= 1
        if state is None:
            # One that was never shown has only lost its model at this start. It may well be back under another.
            self.revision += 1
            if before and self.history:
                self.history.forgotten.append(name)
            return
        model, condition, alarms, shelved = (
            state["model"],
            state["condition"],
            self.log.of(name),
            self.log.whole_shelf(name) is not None,
        )
        self.census[condition] += 1
        log = self.log
        revision = (log.counts.get(name), len(log.returned.get(name, ())), *alarms, *log.shelves_of(name))
        if revision != (before.revision if before else (None, 0)):
            self.revision += 1
            if self.history:
                self.history.alarmed.append(name)
        if (traces := self._traces_of(model)) and before and before.condition == "stopped" != condition:
            traces.forget_q(name)  # a machine at rest fits no model
        rank = _RANKS.get(condition, _ADVISED if alarms else _WELL)
        loud = [alarm.raised.severity for alarm in alarms if alarm.state != "shelved"]
        if rank <= _SILENT and (shelved or (alarms and {*loud} <= {"advisory"})):
            rank = _SHELVED
        elif rank == _ALARM and "critical" in loud:
            rank = _CRITICAL
        sizes = {key: size["text"] for key, size in state["sizes"].items()}
        sort_name = _DIGITS.sub(lambda digits: digits[0].zfill(8), name.casefold())
        self._devices[name] = Device(name, model, condition, tuple(alarms), sizes, shelved, revision, rank, sort_name)

    def models(self) -> list[Model]:
        return [traces.model for traces in list(self._traces.values())]

    def device(self, name: str) -> Device | None:
        return self._devices.get(name)

    def devices(self) -> list[Device]:
        return list(self._devices.values())

    def worst(self, devices: list[Device], count: int) -> list[Device]:
        """Devices that are equally well stay in order of name, so the choice changes only when they do."""
        now = self.clock()
        oddness: dict[str, int] = {}
        for traces in list(self._traces.values()):
            oddness |= traces.oddness(now)
        cleared = {alarm.raised.device for alarm in self.log.ended(HOLD) if alarm.raised.severity != "advisory"}

        def order(device: Device) -> tuple[int, int, str]:
            rank = min(device.rank, _JUST_CLEARED) if device.name in cleared else device.rank
            return rank, -oddness.get(device.name, 0), device.sort_name

        return heapq.nsmallest(count, devices, order)

    def trace(self, device: Device) -> Trace | None:
        traces = self._traces_of(device.model)
        return traces.of(device.name, self.clock()) if traces else None

    def _traces_of(self, model: str) -> Traces | None:
        return self._traces.get(model.partition("@")[0])
