"""The detector's parts, joined: each batch goes through runs and blocks, then tile by tile through the rest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.audit import Audit
from gateway.detect.adaptive.band import Recorder
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.blocks import Averager, Blocks, Clock
from gateway.detect.adaptive.charts import NOVELTY, SURPRISE, Charts, Measured
from gateway.detect.adaptive.corrections import Corrections
from gateway.detect.adaptive.expectation import SETTLED, Expectation
from gateway.detect.adaptive.learning import Learner
from gateway.detect.adaptive.limits import REVIEW, Limits
from gateway.detect.adaptive.mixture import Expected
from gateway.detect.adaptive.runs import Runs
from gateway.detect.adaptive.states import is_own_slot
from gateway.detect.adaptive.supervisor import Supervisor
from gateway.detect.adaptive.tiles import PerDevice, Singles, at_depth, work_off
from gateway.detect.findings import Finding, Judged, Size
from gateway.records import Arrays, Bools, Ints, Readings, group_by_device, nest, part

# Raise it with any change to what the parts store. Devices then start again from the model, and keep their alarms.
STATE_VERSION = 5
_MEASURED = tuning.WINDOW // 2  # blocks in a mode, before which a device's offsets there are unknown


class Adaptive:
    def __init__(self, baseline: Baseline, sensitivity: str, accept_after: float | None) -> None:
        self._baseline = baseline
        self._clock, self._runs = Clock(baseline.pace.period), Runs(baseline.habits)
        self._averager, self._expectation = Averager(len(baseline.mean), baseline.pace), Expectation(baseline)
        self._charts, self._corrections = Charts(baseline.spreads), Corrections(baseline)
        self._limits = Limits(self._charts, baseline.spreads, baseline.peaks, sensitivity)
        parts = self._expectation, self._corrections, self._charts, self._limits
        learning, audit = Learner(*parts), Audit(baseline.spreads, self._expectation, self._limits)
        self._supervisor = Supervisor(baseline, *parts, learning, audit, accept_after)
        self._recorder: Recorder | None = None
        self._names: Sequence[str] = ()
        self._parts: dict[str, PerDevice] = {
            "clock": self._clock,
            "runs": self._runs,
            "blocks": self._averager,
            "expectation": self._expectation,
            "corrections": self._corrections,
            "charts": self._charts,
            "limits": self._limits,
            "learning": learning,
            "audit": audit,
            "alarms": self._supervisor,
        }

    def judge(self, readings: Readings) -> list[Finding]:
        self._names = readings.names
        self._grow(len(readings.names))
        groups = group_by_device(readings.device)
        values = readings.values.take(groups.order, axis=0)
        held = None if readings.held is None else readings.held.take(groups.order, axis=0)
        interval, gap = self._clock.intervals(groups, readings.time[groups.order])
        findings, frozen = self._runs.check(groups, values, held, interval)
        if frozen is not None:
            values[frozen] = np.nan
        blocks = self._averager.blocks(groups, values, interval, gap)
        if self._recorder:
            self._recorder.begin(readings)
        work_off(blocks.device, values.shape[1], self._room, partial(self._take, blocks, findings))
        return sorted(findings, key=lambda finding: finding.row)

    def take_judged(self) -> list[Judged]:
        self._recorder = self._recorder or Recorder(self._baseline)
        return self._recorder.take()

    def owns(self, slot: str) -> bool:
        return is_own_slot(slot)

    def learning(self, device: int) -> bool:
        self._grow(device + 1)
        return self._supervisor.learning(device)

    def knows(self, device: int) -> bool:
        return not self.learning(device) and self._expectation.visited(device)

    def sizes(self, device: int) -> dict[str, Size]:
        return self._supervisor.sizes(device)

    def take_changed(self) -> set[int]:
        changed, self._supervisor.changed = self._supervisor.changed, set()
        return changed

    def relearn(self, device: int) -> None:
        self._grow(device + 1)
        for channel in self._runs.faulty(device):
            self._runs.accept(device, channel)
        self._supervisor.relearn(device)

    def start_over(self, device: int) -> None:
        self._grow(device + 1)
        for each in self._parts.values():
            each.reset(device)
        self._supervisor.relearn(device)

    def keep(self, devices: Ints) -> None:
        for each in self._parts.values():
            each.keep(devices)
        self._recorder = self._recorder and Recorder(self._baseline)

    def duplicate(self, device: int, copies: Ints) -> None:
        self._grow(int(copies.max()) + 1)
        for each in self._parts.values():
            each.duplicate(device, copies)

    def accept(self, device: int, channel: int) -> list[Finding]:
        self._grow(device + 1)
        return self._runs.accept(device, channel) + self._supervisor.accept(device, channel)

    def align(self, device: int, active: Sequence[Finding]) -> None:
        self._grow(device + 1)
        self._runs.align(device, active)
        self._supervisor.align(device, active)

    def dump(self) -> Arrays:
        return {"version": np.array(STATE_VERSION)} | nest(**{name: each.dump() for name, each in self._parts.items()})

    def load(self, arrays: Arrays) -> None:
        if arrays.get("version") == STATE_VERSION:
            for name, each in self._parts.items():
                each.load(part(arrays, name))
            self._limits.update(np.arange(len(self._limits.values)))
        elif "centre" in arrays:  # version 1 kept each device's offsets under this name
            self._grow(len(arrays["centre"]))
            self._supervisor.take_offsets(arrays["centre"])

    def _grow(self, devices: int) -> None:
        for each in self._parts.values():
            each.grow(devices)

    def _room(self, devices: Ints) -> Ints:
        """The blocks up to each device's next review or examination."""
        count, due = self._expectation.count[devices], self._supervisor.due[devices]
        every = np.where(self._supervisor.busy(devices), tuning.WINDOW, REVIEW)
        room: Ints = np.where(due > 0, np.minimum(due - count, every - count % every), every - count % every)
        return room

    def _take(self, blocks: Blocks, findings: list[Finding], devices: Ints, at: Ints, offered: Ints) -> Ints:
        """Measures a tile, moves each device up to the first block at which something happens, and deals with that."""
        supervisor, tile = self._supervisor, blocks.take(at)
        supervisor.greet(devices)
        count = self._expectation.count[devices] + np.arange(1, len(at) + 1)[:, None]
        values = self._baseline.standardise(tile.values)

        def expect(at: Ints, aside: Bools) -> Expected:
            return self._expectation.measure(devices[at], values[:, at], tile.pace[:, at], tile.gap[:, at], aside)[1]

        lessons = self._corrections.apply(devices, values, supervisor.aside, expect)
        features, expected, measured, settling = self._measure(devices, values, tile, count)
        sizes, window_end = np.abs(measured.statistics), count % tuning.WINDOW == 0
        lesson = window_end & (settling | (sizes[:, :, *NOVELTY] > tuning.NOVEL))
        events = lesson | (window_end & supervisor.busy(devices)) | (count == supervisor.due[devices])
        events |= ((count % REVIEW == 0) & self._expectation.adapted[devices]) | (count == tuning.WINDOW)
        if (tripped := (sizes > self._limits.values[devices]) & supervisor.armed[devices]).any():
            events |= tripped.any(axis=(2, 3))
        taken: Ints = np.minimum(np.where(events.any(axis=0), events.argmax(axis=0) + 1, offered), offered)
        verdicts = supervisor.follow(devices, tile, expected, measured, taken)
        if self._recorder:
            self._recorder.add(tile, expected, taken, self._limits.values[devices])

        self._corrections.advance(lessons, count[0], taken)
        self._expectation.advance(devices, features, expected, taken)
        self._charts.advance(devices, measured, taken)
        self._limits.note(devices, measured.statistics, taken, supervisor.healthy[devices])
        eventful = set(at_depth(events, taken - 1).nonzero()[0].tolist())
        if unchanged := sorted(eventful - verdicts.keys()):
            supervisor.prepare(devices[unchanged])
        for place in sorted(eventful.union(verdicts)):
            block, device = (taken[place] - 1, place), int(devices[place])
            found = supervisor.attend(device, verdicts.get(place, []), measured.statistics[block], tile.values[block])
            findings += [replace(each, row=int(tile.row[block])) for each in found]
            if count[block] == tuning.WINDOW and self._baseline.is_sister(self._names[device]):
                supervisor.meet_sister(device)
        if len(reviewed := devices[at_depth(lesson | (count % REVIEW == 0), taken - 1)]):
            self._charts.review(reviewed)
            self._limits.review(reviewed)
        return taken

    def _measure(
        self, devices: Ints, values: Singles, tile: Blocks, count: Ints
    ) -> tuple[Singles, Expected, Measured, Bools]:
        """A tile's features, expectation and charts; and the blocks in modes whose offsets are still being measured."""
        expectation, aside = self._expectation, self._supervisor.aside[devices]
        features, expected = expectation.measure(devices, values, tile.pace, tile.gap, aside)
        change = values - np.concatenate([expectation.before[None, devices, 0], values[:-1]])
        change[tile.gap] = np.nan
        # A new device's moving averages start from its first block, which looks like new running and is not.
        expected.others[count < 2 * self._baseline.lags[-1]] = np.nan
        visits, settling = expectation.visits[devices, expected.mode], np.zeros(count.shape, bool)
        if visits.min() < SETTLED:
            settling, unknown = visits.min(axis=2) < SETTLED, visits.min(axis=2) < _MEASURED
            expected.residual[unknown] = expected.surprise[unknown] = expected.others[unknown] = np.nan
        values -= expectation.offsets[devices, expected.mode]
        limit = self._limits.values[devices, *SURPRISE]
        return (
            features,
            expected,
            self._charts.measure(devices, expected, values, change, tile.pace, aside, limit),
            settling,
        )
