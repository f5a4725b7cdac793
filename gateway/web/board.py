"""Every device by name, worst first: its condition, its alarms and its trace. The metrics and the page show this.

The service's thread writes and the HTTP threads read. Each record is replaced whole and each reader copies a
container in one step, so no lock is needed.
"""

import heapq
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gateway.detect.alarms import Event
from gateway.engine.stage import Scored
from gateway.model import Model
from gateway.web.traces import Trace, Traces

HOLD = 60  # seconds for which a cleared alarm still counts, so that no scrape misses it
_ENDED = 500  # cleared alarms remembered
_DIGITS = re.compile(r"[0-9]+")

# Ranks, worst first. The first four need someone's attention.
_CRITICAL, _ALARM, _DEGRADED, _SILENT, _JUST_CLEARED, _SHELVED, _ADVISED, _WELL, _STOPPED = range(9)
_RANKS = {"alarm": _ALARM, "degraded": _DEGRADED, "silent": _SILENT, "stopped": _STOPPED}


@dataclass(frozen=True, slots=True)
class Alarm:
    """Times are on the monotonic clock: the event's own may be from replayed history."""

    event: Event
    began: float | None  # None if it was before this run
    clear: Event | None = None
    ended: float | None = None


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    model: str  # NAME@vN, or anything else while it has none
    condition: str
    alarms: tuple[Alarm, ...]  # active, oldest first
    shelved: bool
    rank: int
    sort_name: str  # puts pump9 before pump10

    @property
    def in_trouble(self) -> bool:
        return self.rank <= _SILENT

    @property
    def reporting(self) -> bool:
        return self.condition not in ("silent", "stopped")


class Board:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._traces: dict[str, Traces] = {}  # by the model's name
        self._devices: dict[str, Device] = {}
        self._active: dict[str, Alarm] = {}  # raised in this run, by id
        self._ended: deque[Alarm] = deque(maxlen=_ENDED)

    def record(self, model: Model, scored: Scored | None) -> None:
        """Call at each commit for each active model. Another version, or another stream, starts its traces afresh."""
        traces = self._traces.get(model.name)
        other_stream = traces and scored and traces.names and traces.names is not scored.readings.names
        if traces is None or traces.model is not model or other_stream:
            traces = self._traces[model.name] = Traces(model)
        traces.add(scored, self.clock())

    def note(self, event: Event) -> None:
        """Call for each raise and clear, before the `update` that follows from it."""
        if event.state == "raised":
            self._active[event.id] = Alarm(event, self.clock())
            return
        device = self._devices.get(event.device)
        earlier = [alarm for alarm in device.alarms if alarm.event.id == event.id] if device else []
        alarm = self._active.pop(event.id, earlier[0] if earlier else Alarm(event, None))
        self._ended.append(replace(alarm, clear=event, ended=self.clock()))

    def update(self, name: str, model: str, condition: str, alarms: Sequence[Event], shelved: bool = False) -> None:
        """Call when a device is new, or any of these has changed."""
        before, traces = self._devices.get(name), self._traces_of(model)
        if traces and before and before.condition == "stopped" and condition != "stopped":
            traces.forget_q(name)  # a machine at rest fits no model
        rank = _RANKS.get(condition, _ADVISED if alarms else _WELL)
        if rank <= _SILENT and shelved:
            rank = _SHELVED
        elif rank == _ALARM and any(event.severity == "critical" for event in alarms):
            rank = _CRITICAL
        active = tuple(self._active.get(event.id) or Alarm(event, None) for event in alarms)
        sort_name = _DIGITS.sub(lambda digits: digits[0].zfill(8), name.casefold())
        self._devices[name] = Device(name, model, condition, active, shelved, rank, sort_name)

    def remove(self, name: str) -> None:
        self._devices.pop(name, None)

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
        cleared = {alarm.event.device for alarm in self.ended(HOLD) if alarm.event.severity != "advisory"}

        def order(device: Device) -> tuple[int, int, str]:
            rank = min(device.rank, _JUST_CLEARED) if device.name in cleared else device.rank
            return rank, -oddness.get(device.name, 0), device.sort_name

        return heapq.nsmallest(count, devices, order)

    def ended(self, within: float = float("inf")) -> list[Alarm]:
        """Alarms cleared in the last `within` seconds, newest first."""
        since = self.clock() - within
        return [alarm for alarm in reversed(list(self._ended)) if alarm.ended is not None and alarm.ended > since]

    def trace(self, device: Device, points: int) -> Trace | None:
        traces = self._traces_of(device.model)
        return traces.of(device.name, self.clock(), points) if traces else None

    def _traces_of(self, model: str) -> Traces | None:
        return self._traces.get(model.partition("@")[0])
