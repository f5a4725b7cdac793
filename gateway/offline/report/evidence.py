"""The chart of each alarm: its channel as measured and as expected, from before it began until after it ended."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from gateway.detect.findings import Judged
from gateway.fields import numbers_only
from gateway.offline.report.backtest import Backtest, Episode, Setup
from gateway.records import SECOND, Floats, Readings

MOST_CHARTS = 200
_POINTS, _FEWEST_POINTS, _ALL_POINTS = 360, 120, 12_000  # in one chart, and in all as far as that allows
_AROUND = 90  # readings on either side, at least


@dataclass(frozen=True)
class Evidence:
    """Each array is (points,), with NaN for none. A point is the mean of the readings in a stretch of time."""

    alarm: Episode
    name: str  # of the channel, or of the field that a rule tests
    time: Floats  # seconds
    width: float  # of a stretch, or else between readings
    measured: Floats
    least: Floats
    most: Floats
    expected: Floats
    half_width: Floats


def charted(alarms: list[Episode]) -> list[Episode]:
    """If there are too many, every device's first few, so that one noisy device cannot hide another's alarm."""
    seen: Counter[int] = Counter()
    ranks = []
    for alarm in alarms:
        seen[alarm.device] += 1
        ranks.append(seen[alarm.device])
    return [alarms[at] for at in sorted(np.argsort(ranks, kind="stable")[:MOST_CHARTS].tolist())]


def gather(setup: Setup, test: Backtest) -> list[Evidence]:
    """Only the backtest has shown where to look, so the devices that have alarms are replayed again."""
    alarms = charted(test.alarms)
    if not alarms:
        return []
    recording, channels = setup.recording, setup.model.channels
    first, last = recording.time_at(0), recording.time_at(-1)
    points = min(max(_ALL_POINTS // len(alarms), _FEWEST_POINTS), _POINTS)
    charts = [_Chart(alarm, channels, test.interval[alarm.device], first, last, points) for alarm in alarms]
    of_device = defaultdict(list)
    for chart in charts:
        of_device[chart.alarm.device].append(chart)
    until = np.full(len(recording.names), first - 1)
    until[list(of_device)] = [max(chart.end for chart in own) for own in of_device.values()]
    needed = np.concatenate([chunk.time <= until[chunk.device] for chunk in recording.chunks()])

    runtime = setup.runtime()
    runtime.monitor.methods.take_judged()
    for outcome in replace(setup, recording=recording.take(needed)).replay(runtime, "Charting alarms"):
        readings, judged = outcome.readings, runtime.monitor.methods.take_judged()
        for device, own in of_device.items():
            mine = readings.take(readings.device == device)
            blocks = [each.take(each.readings.device == device) for each in judged]
            for chart in own:
                chart.add_readings(mine)
                for each in blocks:
                    chart.add_blocks(each)
    return [chart.evidence() for chart in charts]


class _Chart:
    def __init__(
        self, alarm: Episode, channels: list[str], interval: float, first: int, last: int, points: int
    ) -> None:
        self.alarm, self._name = alarm, alarm.channel or channels[0]
        self._column = channels.index(self._name) if self._name in channels else None
        cleared = last if alarm.end is None else alarm.end
        around = max(round(_AROUND * interval * SECOND), (cleared - alarm.start) // 3)
        averaged = (alarm.statistic and alarm.statistic.seconds) or 0  # the fault may have begun that long before
        self.start = max(alarm.start - max(around, round(2 * averaged * SECOND)), first)
        self.end, self._interval = min(cleared + around, last), interval
        self._width = (self.end - self.start) // points + 1
        self._count, self._times, self._known, self._sum, self._blocks, self._weight, self._residual = np.zeros(
            (7, points)
        )
        self._least, self._most = np.full((2, points), np.nan)

    def add_readings(self, readings: Readings) -> None:
        time = readings.time
        if self._column is None:
            values = numbers_only(readings.field_values(self._name))
        else:
            values = readings.values[:, self._column]
        inside = (time >= self.start) & (time <= self.end)
        since, values = time[inside] - self.start, values[inside]
        at = since // self._width
        np.add.at(self._count, at, 1)
        np.add.at(self._times, at, since)
        np.add.at(self._known, at, ~np.isnan(values))
        np.add.at(self._sum, at, np.nan_to_num(values))
        np.fmin.at(self._least, at, values)
        np.fmax.at(self._most, at, values)

    def add_blocks(self, judged: Judged) -> None:
        if self._column is None:
            return
        time, half_width = judged.readings.time, judged.band.half_width[:, self._column]
        residual = judged.readings.values[:, self._column] - judged.band.expected[:, self._column]
        inside = (time >= self.start) & (time <= self.end) & ~np.isnan(residual)
        # A block counts for less where its band is wide, as at a start. It does so for the detector too.
        at, weight = (time[inside] - self.start) // self._width, half_width[inside] ** -2.0
        np.add.at(self._blocks, at, 1)
        np.add.at(self._weight, at, weight)
        np.add.at(self._residual, at, weight * residual[inside])

    def evidence(self) -> Evidence:
        heard = self._count > 0

        def ratio(total: Floats, count: Floats) -> Floats:
            return total[heard] / np.where(count, count, np.nan)[heard]

        measured, time = ratio(self._sum, self._known), (self.start + ratio(self._times, self._count)) / SECOND
        expected = measured - ratio(self._residual, self._weight)
        half_width = np.sqrt(ratio(self._blocks, self._weight))
        width = max(self._width / SECOND, self._interval)
        return Evidence(
            self.alarm, self._name, time, width, measured, self._least[heard], self._most[heard], expected, half_width
        )
