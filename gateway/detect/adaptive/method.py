"""The detector's parts, joined: each batch goes through runs and blocks, then tile by tile through the rest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.blocks import Averager, Blocks, Clock
from gateway.detect.adaptive.charts import NOVELTY, Charts
from gateway.detect.adaptive.expectation import Expectation
from gateway.detect.adaptive.runs import Runs
from gateway.detect.adaptive.supervisor import Supervisor
from gateway.detect.adaptive.tiles import PerDevice, at_depth, work_off
from gateway.detect.findings import Finding, Size
from gateway.records import Arrays, Ints, Readings, group_by_device, nest, part

# Raise it with any change to what the parts store. Devices then start again from the model, and keep their alarms.
STATE_VERSION = 2
_REVIEW = 8 * tuning.WINDOW  # blocks between reviews of a quiet device's limits


class Adaptive:
    def __init__(self, baseline: Baseline, sensitivity: str, accept_after: float | None) -> None:
        self._baseline = baseline
        self._clock, self._runs = Clock(baseline.pace.period), Runs(baseline.habits)
        self._averager, self._expectation = Averager(len(baseline.mean), baseline.pace), Expectation(baseline)
        self._charts = Charts(baseline.spreads, baseline.peaks, tuning.SENSITIVITY[sensitivity])
        self._supervisor = Supervisor(baseline, self._expectation, self._charts, accept_after)
        self._parts: dict[str, PerDevice] = {
            "clock": self._clock,
            "runs": self._runs,
            "blocks": self._averager,
            "expectation": self._expectation,
            "charts": self._charts,
            "alarms": self._supervisor,
        }

    def judge(self, readings: Readings) -> list[Finding]:
        self._grow(len(readings.names))
        groups = group_by_device(readings.device)
        values = readings.values.take(groups.order, axis=0)
        held = None if readings.held is None else readings.held.take(groups.order, axis=0)
        interval, gap = self._clock.intervals(groups, readings.time[groups.order])
        findings, frozen = self._runs.check(groups, values, held, interval)
        if frozen is not None:
            values[frozen] = np.nan
        blocks = self._averager.blocks(groups, values, interval, gap)
        work_off(blocks.device, values.shape[1], self._room, partial(self._take, blocks, findings))
        return sorted(findings, key=lambda finding: finding.row)

    def learning(self, device: int) -> bool:
        self._grow(device + 1)
        return self._supervisor.learning(device)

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
            self._charts.set_limits(np.arange(len(self._charts.limits)))
        elif "centre" in arrays:  # version 1 kept each device's offsets under this name
            self._grow(len(arrays["centre"]))
            self._supervisor.take_offsets(arrays["centre"])

    def _grow(self, devices: int) -> None:
        for each in self._parts.values():
            each.grow(devices)

    def _room(self, devices: Ints) -> Ints:
        """The blocks up to each device's next review or examination."""
        count, due = self._expectation.count[devices], self._supervisor.due[devices]
        every = np.where(self._supervisor.busy[devices], tuning.WINDOW, _REVIEW)
        room: Ints = np.where(due > 0, np.minimum(due - count, every - count % every), every - count % every)
        return room

    def _take(self, blocks: Blocks, findings: list[Finding], devices: Ints, at: Ints, offered: Ints) -> Ints:
        """Measures a tile, moves each device up to the first block at which something happens, and deals with that."""
        expectation, charts, supervisor, tile = self._expectation, self._charts, self._supervisor, blocks.take(at)
        supervisor.greet(devices)
        values, aside = self._baseline.standardise(tile.values), supervisor.aside[devices]
        features, expected = expectation.measure(devices, values, tile.pace, tile.gap, aside)
        change = values - np.concatenate([expectation.before[None, devices, 0], values[:-1]])
        change[tile.gap] = np.nan
        visits = expectation.visits[devices, expected.mode]
        if (unsettled := visits < tuning.WINDOW // 2).any():
            unknown = unsettled.any(axis=2)
            expected.residual[unknown] = expected.surprise[unknown] = expected.others[unknown] = np.nan
        values -= expectation.offsets[devices, expected.mode]
        measured = charts.measure(devices, expected, values, change, tile.pace, aside)

        statistics, depth = measured.statistics, np.arange(1, len(at) + 1)[:, None]
        tripped = (np.abs(statistics) > charts.limits[devices]) & supervisor.armed[devices]
        lesson = (statistics[:, :, *NOVELTY] > tuning.NOVEL) | (visits.min(axis=2) < tuning.SETTLED)
        window_ends = (expectation.count[devices] + depth) % tuning.WINDOW == 0
        stops = tripped.any(axis=(2, 3)) | (lesson & window_ends) | (depth == offered)
        taken: Ints = stops.argmax(axis=0) + 1
        verdicts = supervisor.follow(devices, tile, expected, measured, taken)

        expectation.advance(devices, features, expected, taken)
        charts.advance(devices, measured, taken, supervisor.healthy[devices])
        count, last = expectation.count[devices], taken - 1
        window_end = count % tuning.WINDOW == 0
        lesson = at_depth(lesson, last) & window_end
        eventful = at_depth(tripped, last).any(axis=(1, 2)) | (count == supervisor.due[devices]) | lesson
        eventful |= window_end & supervisor.busy[devices]
        for place in sorted({*np.flatnonzero(eventful).tolist(), *verdicts}):
            block = last[place], place
            found = supervisor.attend(
                int(devices[place]), verdicts.get(place, []), statistics[block], tile.values[block]
            )
            findings += [replace(each, row=int(tile.row[block])) for each in found]
        if len(reviewed := devices[lesson | (count % _REVIEW == 0)]):
            charts.review(reviewed)
        return taken
