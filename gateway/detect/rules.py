"""Plain limits that a user has set. Each raises an alarm of the kind `rule`, whatever the model says.

A value that hovers at its limit must not chatter, so an alarm ends as ISA-18.2 advises, through a deadband and a delay:
when the value is clearly back for a few readings, or just back for a long time. A value that moves in
coarse steps, or a flag, can be clearly back and still hover. So an alarm that soon returns gets a longer delay.
"""

import fnmatch
import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import TypeAdapter

from gateway.detect.conditions import NO, UNKNOWN, YES, Comparison
from gateway.detect.findings import Statistic
from gateway.detect.predicate import Predicate
from gateway.detect.settings import Rule
from gateway.records import SECOND, Arrays, Bools, Ints, Readings, grown, kept_rows, nest, part

_DEADBAND = 0.02  # of the limit, at least
_NOISES = 5.0  # and this many of the value's mean steps; those on one side of a limit are about 0.7 sd
_MOST_STEPS = 32  # in that mean
_CLEARLY = 3  # readings in a row beyond the deadband
_BARELY, _BARELY_FOR = 60, 1800.0  # readings, and seconds, within it
_PAUSES = 4  # an alarm that returned after a short pause must be over for this many times as long


@dataclass(frozen=True, slots=True)
class Breach:
    """A rule's alarm begins or ends at one row of a batch."""

    row: int
    check: "Check"
    ended: bool = False
    values: tuple[tuple[str, float], ...] = ()  # by name, those that decided it first
    statistic: Statistic | None = None


@dataclass(slots=True)
class _Episode:
    """Of one device, from the first reading at which the condition holds."""

    time: int  # of the last reading
    began: float  # by the listening clock, this run of readings that hold or do not
    raised: bool = False
    delay: float = 0.0  # seconds for which it must not hold, however clearly
    lasted: float = 0.0  # seconds of the run, by the readings' own times
    back: int = 0  # readings in a row at which it does not hold
    clearly: int = 0  # and at which it is beyond the deadband
    steps: int = 0  # readings behind `noise`
    last: list[float | None] = field(default_factory=list)  # for each comparison, as `noise` is
    noise: list[float] = field(default_factory=list)


_Episodes = TypeAdapter(dict[int, _Episode])
_LONG_AGO = -(1 << 60)


class Check:
    """One rule, for the devices of one model."""

    def __init__(self, rule: Rule, slot: str, channels: Sequence[str]) -> None:
        self.rule, self.slot, self.predicate = rule, slot, Predicate(rule.when, channels)
        self._episodes: dict[int, _Episode] = {}
        self._applies: Bools = np.zeros(0, bool)  # by device
        self._over_since: Ints = np.zeros(0, np.int64)  # by device, when its last alarm's condition ceased to hold

    def applies(self, name: str) -> bool:
        return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in self.rule.devices)

    def judge(self, readings: Readings, clock: float) -> Iterator[Breach]:
        """`clock` counts the seconds spent listening, and serves for a device whose own clock stands still."""
        predicate, names = self.predicate, readings.names
        measures = predicate.measure(readings)
        truths = predicate.truths(measures)
        truth = predicate.formula.truth(truths)
        if not self._episodes and truth.max() < YES:
            return
        if len(names) > len(self._applies):
            self._applies = np.append(self._applies, [self.applies(name) for name in names[len(self._applies) :]])
        self._over_since = grown(self._over_since, len(names), _LONG_AGO)
        rows = self._eventful(readings.device, truth)
        columns = (readings.device[rows], readings.time[rows], truth[rows], np.column_stack(measures)[rows])
        for row, device, time, holds, values in zip(rows.tolist(), *(each.tolist() for each in columns), strict=True):
            episode = self._episodes.get(device)
            if episode is None and holds == YES:
                pause = (time - int(self._over_since[device])) / SECOND
                delay = _PAUSES * pause if pause < _BARELY_FOR else 0.0
                episode = self._episodes[device] = _Episode(time, clock, delay=delay)
            if episode is None or holds == UNKNOWN:
                continue
            if episode.raised:
                if self._has_ended(episode, holds == YES, time, clock, values):
                    del self._episodes[device]
                    self._over_since[device] = time - round(episode.lasted * SECOND)
                    yield Breach(row, self, ended=True)
            elif holds == NO:
                del self._episodes[device]
            elif _lasted(episode, time, clock) >= self.rule.seconds:
                episode.raised = True
                yield self._breach(readings, row, values, [each[row] == YES for each in truths])

    def align(self, device: int, raised: bool) -> None:
        """Says whether the device has this rule's alarm."""
        if raised != (device in self._episodes and self._episodes[device].raised):
            self._episodes.pop(device, None)
            self._episodes |= {device: _Episode(0, 0.0, raised=True)} if raised else {}

    def keep(self, devices: Ints) -> None:
        self.predicate.keep(devices)
        renumbered = {old: new for new, old in enumerate(devices.tolist())}
        self._episodes = {renumbered[old]: each for old, each in self._episodes.items() if old in renumbered}
        self._applies, self._over_since = self._applies[:0], kept_rows(self._over_since, devices, _LONG_AGO)

    def dump(self) -> Arrays:
        episodes = np.frombuffer(_Episodes.dump_json(self._episodes), np.uint8)
        return self.predicate.dump() | {"episodes": episodes, "over_since": self._over_since}

    def load(self, arrays: Arrays) -> None:
        if arrays:
            self.predicate.load(arrays)
            self._episodes = _Episodes.validate_json(arrays["episodes"].tobytes())
            self._over_since = arrays.get("over_since", self._over_since)

    def _eventful(self, device: Ints, truth: Ints) -> Ints:
        """The rows of the devices that may change: not those that are fine throughout, nor in alarm throughout."""
        steady = np.full(len(self._applies), NO)
        for index, episode in self._episodes.items():
            if index < len(steady):
                steady[index] = YES if episode.raised and not episode.back else -1
        changing = np.zeros(len(steady), bool)
        changing[device[(truth != steady[device]) & (truth != UNKNOWN)]] = True
        return np.flatnonzero((changing & self._applies)[device])

    def _has_ended(self, episode: _Episode, holds: bool, time: int, clock: float, values: list[float]) -> bool:
        if holds:
            episode.back = episode.clearly = 0
            return False
        if not episode.back:
            episode.time, episode.began, episode.lasted = time, clock, 0.0
        episode.back += 1
        _note_noise(episode, values)
        formula = self.predicate.formula
        widened = formula.truth(list(map(_with_deadband, formula.comparisons, values, episode.noise)))
        episode.clearly = episode.clearly + 1 if widened == NO else 0
        lasted = _lasted(episode, time, clock)
        long_enough = lasted >= _BARELY_FOR and episode.back >= _BARELY
        return (episode.clearly >= _CLEARLY and lasted >= episode.delay) or long_enough

    def _breach(self, readings: Readings, row: int, values: list[float], holding: list[bool]) -> Breach:
        comparisons = self.predicate.formula.comparisons
        order = sorted(range(len(values)), key=lambda at: (not holding[at], comparisons[at].of_state))
        named = {
            name: values[at] if comparisons[at].of_state else float(self.predicate.column(readings, name)[row])
            for at in order
            for name in comparisons[at].names
        }
        first = comparisons[order[0]]
        statistic = None if first.of_state else Statistic(first.subject, values[order[0]], first.limit)
        return Breach(row, self, False, tuple(named.items()), statistic)


class Rules:
    def __init__(self, rules: Sequence[Rule], channels: Sequence[str]) -> None:
        self.rules, self.checks = list(rules), dict[str, Check]()
        for rule in rules:
            # A rule keeps its alarms through a change of its message or its devices.
            key = hashlib.sha256(f"{' '.join(rule.when.split())} {rule.seconds} {rule.severity}".encode()).hexdigest()
            slot = f"rule:{key[:12]}"
            slot += "+" * sum(other.startswith(slot) for other in self.checks)
            self.checks[slot] = Check(rule, slot, channels)

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(name for check in self.checks.values() for name in check.predicate.fields))

    def judge(self, readings: Readings, clock: float) -> list[Breach]:
        return [breach for check in self.checks.values() for breach in check.judge(readings, clock)]

    def covers(self, slot: str, name: str) -> bool:
        return slot in self.checks and self.checks[slot].applies(name)

    def align(self, device: int, slots: Collection[str]) -> None:
        for slot, check in self.checks.items():
            check.align(device, slot in slots)

    def keep(self, devices: Ints) -> None:
        for check in self.checks.values():
            check.keep(devices)

    def dump(self) -> Arrays:
        return nest(**{slot: check.dump() for slot, check in self.checks.items()})

    def load(self, arrays: Arrays) -> None:
        """Of the rules that are still the same."""
        for slot, check in self.checks.items():
            check.load(part(arrays, slot))


def _lasted(episode: _Episode, time: int, clock: float) -> float:
    """A step back counts for nothing. If the device's clock has fallen far behind the gateway's, that one is used."""
    episode.lasted += max(time - episode.time, 0) / SECOND
    episode.time, listened = time, clock - episode.began
    return listened if episode.lasted < listened / 2 - 1 else episode.lasted + 1e-9


def _note_noise(episode: _Episode, values: list[float]) -> None:
    if not episode.last:
        episode.last, episode.noise = [None] * len(values), [0.0] * len(values)
    else:
        episode.steps = min(episode.steps + 1, _MOST_STEPS)
    for at, (value, last) in enumerate(zip(values, episode.last, strict=True)):
        if not math.isnan(value):
            episode.last[at] = value
            episode.noise[at] += 0.0 if last is None else (abs(value - last) - episode.noise[at]) / episode.steps


def _with_deadband(comparison: Comparison, value: float, noise: float) -> int:
    """Its truth, with the limit moved by the deadband so that it holds for longer."""
    if math.isnan(value):
        return UNKNOWN
    if comparison.of_state:
        return YES if (value == comparison.limit) == (comparison.operator == "==") else NO
    beyond = value - comparison.limit if comparison.operator in (">", ">=") else comparison.limit - value
    return NO if beyond <= -max(_DEADBAND * abs(comparison.limit), _NOISES * noise) else YES
