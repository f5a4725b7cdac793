"""The alarms that the gateway would have raised on a recording, and how long each device was watched."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gateway.detect.alarms import Event
from gateway.detect.findings import Kind, Statistic
from gateway.detect.monitor import Change
from gateway.detect.settings import DetectionSettings, Rule
from gateway.engine.runtime import Outcome, Runtime
from gateway.errors import UserError
from gateway.model import Model
from gateway.offline.report.incidents import Incident, during
from gateway.offline.report.recording import Recording
from gateway.records import SECOND, Bools, DeviceGroups, Floats, Ints, group_by_device
from gateway.tables.progress import Progress

_OCTAVES = 64  # of microseconds, in which the steps between a device's readings are counted
_LONGEST_STEP = 3  # octaves above its usual one; a longer pause is time in which nothing was watched


@dataclass(frozen=True)
class Setup:
    """What is tested, and on what."""

    model: Model
    settings: DetectionSettings
    recording: Recording  # in order of time
    timed: bool = True
    incidents: Sequence[Incident] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    rules: Sequence[Rule] = ()

    def runtime(self) -> Runtime:
        return Runtime(self.model, self.settings, self.units, self.rules)

    def replay(self, runtime: Runtime, label: str) -> Iterator[Outcome]:
        done = 0
        with Progress(label) as progress:
            for chunk in self.recording.chunks():
                yield runtime.process(chunk)
                runtime.monitor.tick(0.0, 0)
                progress.show((done := done + len(chunk)) / len(self.recording))


@dataclass(slots=True)
class Episode:
    """An alarm or an advisory, from the time of the reading that raised it to that of the one that cleared it."""

    device: int
    kind: Kind
    channel: str | None  # the most suspect
    message: str
    start: int
    statistic: Statistic | None
    catch: bool  # it was raised during a known incident
    end: int | None = None
    worse: int | None = None  # when it was raised again as getting worse


@dataclass(frozen=True)
class Backtest:
    """Each array is by device, and leaves out stops and known incidents."""

    alarms: list[Episode]
    advisories: list[Episode]
    urgent: Ints  # the times of all raises but those of advisories
    readings: Ints
    in_alarm: Ints  # of those readings, in an alarm that is no catch
    watched: Floats  # seconds
    interval: Floats  # the usual seconds between readings; 0 if there are too few
    stopped: int  # readings of all devices

    @cached_property
    def unexplained(self) -> list[Episode]:
        return [alarm for alarm in self.alarms if not alarm.catch]

    @cached_property
    def counts(self) -> Ints:
        """Of each device's unexplained alarms."""
        return np.bincount(np.array([alarm.device for alarm in self.unexplained], int), minlength=len(self.readings))

    @property
    def alarmed_share(self) -> float:
        return float(self.in_alarm.sum() / max(self.readings.sum(), 1))

    @cached_property
    def devices(self) -> int:
        return max(int(np.count_nonzero(self.readings)), 1)


def spread(count: int, most: int) -> Ints:
    """Up to `most` rows, evenly spread."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.int64)


def backtest(setup: Setup, watcher: Callable[[Outcome, Bools], None] | None = None) -> Backtest:
    """`watcher` gets each chunk's outcome, and which of its readings are in an alarm that is no catch."""
    devices = len(setup.recording.names)
    episodes, steps = _Episodes(setup.incidents, devices), _Steps(devices)
    (readings, in_alarm), stopped = np.zeros((2, devices), np.int64), 0
    for outcome in setup.replay(setup.runtime(), "Backtest"):
        chunk, groups = outcome.readings, group_by_device(outcome.readings.device)
        alarmed, counted = episodes.add(outcome, groups), outcome.running & ~during(setup.incidents, chunk)
        readings += np.bincount(chunk.device[counted], minlength=devices)
        in_alarm += np.bincount(chunk.device[counted & alarmed], minlength=devices)
        stopped += int(np.count_nonzero(~outcome.running))
        steps.add(groups, chunk.time, counted)
        if watcher:
            watcher(outcome, alarmed)
    if stopped == len(setup.recording):
        raise UserError(
            "By the running condition, every reading is from a stopped device. Check --running and --settle."
        )
    urgent = sorted(time for alarm in episodes.alarms for time in (alarm.start, alarm.worse) if time is not None)
    return Backtest(
        episodes.alarms, episodes.advisories, np.array(urgent, np.int64), readings, in_alarm, *steps.usual(), stopped
    )


class _Episodes:
    def __init__(self, incidents: Sequence[Incident], devices: int) -> None:
        self.alarms: list[Episode] = []
        self.advisories: list[Episode] = []
        self._incidents = incidents
        self._active: dict[int, dict[str, Episode]] = {}  # by device, and by the id of the raise
        self._standing = np.zeros(devices, np.int64)  # each device's alarms that are no catches

    def add(self, outcome: Outcome, groups: DeviceGroups) -> Bools:
        """Says which readings are in an alarm that is no catch."""
        steps = np.zeros(len(outcome.readings), np.int64)
        for change in outcome.changes:
            steps[change.row] += self._apply(change, int(outcome.readings.time[change.row]))
        steps = steps[groups.order]
        standing, first = steps.cumsum(), groups.first
        standing += (self._standing[groups.device[first]] - (standing - steps)[first])[first.cumsum() - 1]
        groups.carry(standing, self._standing)
        alarmed = np.empty(len(steps), bool)
        alarmed[groups.order] = standing > 0
        return alarmed

    def _apply(self, change: Change, time: int) -> int:
        """Returns how the count of the device's standing alarms changes."""
        event, active = change.event, self._active.setdefault(change.device, {})
        counts = event.severity != "advisory"
        if event.state != "raised":
            if not (episode := active.pop(event.id, None)):
                return 0
            episode.end = time
            return -(counts and not episode.catch)
        if earlier := _escalated(event, active):
            earlier.worse = time
            return 0
        catch = any(each.covers(change.device, time) for each in self._incidents)
        episode = Episode(change.device, event.kind, _channel(event), event.message, time, event.statistic, catch)
        (self.alarms if counts else self.advisories).append(episode)
        active[event.id] = episode
        return int(counts and not catch)


def _channel(event: Event) -> str | None:
    return event.channels[0].name if event.channels else None


def _escalated(event: Event, active: Mapping[str, Episode]) -> Episode | None:
    """The alarm that this raises again, since its bias has grown."""
    same = (each for each in active.values() if (each.kind, each.channel) == (event.kind, _channel(event)))
    return next(same, None) if event.kind == "bias" else None


class _Steps:
    """The times between each device's readings, by octave, since devices may report at very different rates."""

    def __init__(self, devices: int) -> None:
        self._last = np.full(devices, np.iinfo(np.int64).max)
        self._counts, self._seconds, self._counted = np.zeros((3, devices, _OCTAVES))
        self._readings = np.zeros(devices)

    def add(self, groups: DeviceGroups, time: Ints, counted: Bools) -> None:
        time, counted = time[groups.order], counted[groups.order]
        before = groups.previous(time, self._last)
        groups.carry(time, self._last)
        np.add.at(self._readings, groups.device, before <= time)
        moved = before < time
        steps = (time - before)[moved]
        cells = groups.device[moved], np.log2(steps).astype(np.int64)
        np.add.at(self._counts, cells, 1)
        np.add.at(self._seconds, cells, steps / SECOND)
        np.add.at(self._counted, cells, steps / SECOND * counted[moved])

    def usual(self) -> tuple[Floats, Floats]:
        """The seconds that each device was watched, and its mean interval meanwhile."""
        median = (2 * self._counts.cumsum(axis=1) >= self._counts.sum(axis=1, keepdims=True)).argmax(axis=1)
        short = np.arange(_OCTAVES) <= median[:, None] + _LONGEST_STEP
        readings = self._readings - (self._counts * ~short).sum(axis=1)
        return (self._counted * short).sum(axis=1), (self._seconds * short).sum(axis=1) / np.maximum(readings, 1)
