"""The statistic of every check, for a tile of readings: (depth, devices, channels).

| check    | statistic                                                                   |
| -------- | --------------------------------------------------------------------------- |
| missing  | readings in a row without a value                                           |
| stuck    | repeats of one value                                                        |
| step     | by how much one change stands out from the four on either side              |
| spike    | the sudden residual                                                         |
| level    | moving average of the static residual                                       |
| noise    | moving average of the squared change, as a multiple of the device's usual   |
| surprise | moving average of the surprise, as a multiple of its mean in training       |
| q        | the same for Q                                                              |
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.columns import Columns
from gateway.detect.adaptive.relations import LAGS, Relations
from gateway.detect.adaptive.scans import accumulate, cusum, highest, sliding, streak
from gateway.detect.adaptive.state import BLOCK, RECENT, STEP, State, put_rows
from gateway.pca.projection import Pca
from gateway.records import Bools, Floats, Ints

# The weight of the newest reading in each moving average.
LEVEL_RATE, NOISE_RATE, SURPRISE_RATE, Q_RATE = 1 / 32, 1 / 96, 1 / 8, 1 / 16
# One reading counts for at most this many limits, so it cannot trip an average or linger in one.
_MOST = 4.0
ROUGHEST = 9.0
CHANGE_FREEDOM = 2 / 3  # successive changes share a reading, so each is worth less than a fresh sample
_STEP_PENALTY = 3.5  # times the largest change nearby, taken off a step
_FARTHEST = 1e9  # standard deviations; keeps rounding in other channels small
_RESET = -(2**40)
_PAST = np.arange(-2 * STEP, 0)[:, None]  # the readings before a tile that the checks need


@dataclass
class Measured:
    """Every array begins (depth, devices). A channel that is aside keeps its own residual here."""

    limit: Floats  # (devices, columns) what the statistics are held against
    centred: Floats  # (..., channels), with what is missing or aside filled in
    static: Floats  # (..., channels)
    change: Floats  # (..., channels); NaN unless the channel is in this reading and the last
    sudden: Floats  # (..., channels)
    step: NDArray[np.float32]  # (..., channels), signed
    roughness: Floats  # (..., channels) what the noise check averages
    averages: Floats  # (..., smoothed columns), signed
    scaled: Floats  # the averages as `State.smooth` holds them
    runs: Ints
    last: Floats

    @cached_property
    def statistics(self) -> Floats:
        """(..., columns), never negative."""
        statistics: Floats = np.concatenate(self._signed(), axis=2)
        np.abs(statistics, out=statistics)
        return statistics

    def peaks(self) -> Floats:
        """(devices, columns) the highest statistics. A quiet tile needs no more, so it is spared joining them all."""
        if "statistics" in vars(self):
            return highest(self.statistics)
        return np.concatenate([highest(np.abs(part)) for part in self._signed()], axis=1)

    def leave_out(self, readings: Bools) -> None:
        """Makes these (depth, devices) readings trip nothing and teach nothing."""
        places = readings.nonzero()
        self.statistics[places] = self.centred[places] = self.roughness[places] = 0.0

    def _signed(self) -> list[NDArray[Any]]:
        return [self.runs, self.step, self.sudden, self.averages]


class Checks:
    def __init__(self, baseline: Baseline, pca: Pca) -> None:
        self.baseline, self.relations = baseline, Relations(baseline.whitening, baseline.scale, pca)
        self.columns = columns = Columns(len(baseline.mean))
        self.neutral = columns.row(noise=1.0, surprise=1.0, q=1.0)
        rates = columns.row(level=LEVEL_RATE, noise=NOISE_RATE, surprise=SURPRISE_RATE, q=Q_RATE)[columns.smoothed]
        # An average is kept divided by its decay since the block began. That makes it a running sum, which
        # numpy can take along time. A trip under examination may hold a block open a little longer.
        self._decay = (1 - rates) ** np.arange(BLOCK + RECENT)[:, None]
        self._gain = rates / self._decay

    def new_device(self) -> State:
        """A device at the baseline, with no limits yet."""
        state = State(self.columns)
        state.noise[:], state.usual[:], state.seen[:] = self.baseline.noise, self.baseline.usual, self.baseline.rows
        state.smooth[:] = self.neutral[self.columns.smoothed]
        return state

    def standardise(self, values: Floats) -> Floats:
        scaled = values - self.baseline.mean
        scaled /= self.baseline.scale
        return scaled if np.vdot(scaled, scaled) < _FARTHEST**2 else scaled.clip(-_FARTHEST, _FARTHEST)

    def averages(self, state: State, devices: Ints | int) -> Floats:
        averages: Floats = state.smooth[devices] * self._decay[state.count[devices] - state.start[devices]]
        return averages

    def set_averages(self, state: State, devices: Ints | int, averages: Floats | None = None) -> None:
        """With none given, the averages start again from neutral."""
        averages = self.neutral[self.columns.smoothed] if averages is None else averages
        state.smooth[devices] = averages / self._decay[state.count[devices] - state.start[devices]]

    def next_block(self, state: State, devices: Ints | int) -> None:
        state.smooth[devices] = self.averages(state, devices)
        state.begin_block(devices)

    def replay(self, state: State, devices: Ints | int, aside: Bools, skip: slice = slice(0)) -> Measured:
        """The checks run afresh over each device's recent readings, without some channels or some readings."""
        devices = np.atleast_1d(devices)
        values, trial, every = state.history(devices), state.copy(devices), np.arange(len(devices))
        values[skip] = np.nan
        trial.forget(every)
        trial.aside[:], trial.start[:] = aside, trial.count
        self.set_averages(trial, every)
        return self.measure(trial, every, values)

    def measure(self, state: State, devices: Ints, values: Floats, held: Bools | None = None) -> Measured:
        """What the checks would read if `values` came next. The state is left as it is."""
        columns, width = self.columns, self.columns.width
        count = state.count[devices]
        past = _in_ring(devices, count + _PAST)
        rows = self.standardise(np.concatenate([_rows(state.recent, past[-LAGS:]), values]))
        rows -= state.centre.take(devices, axis=0)
        aside, unknown = state.aside.take(devices, axis=0), np.isnan(rows)
        incomplete, faults = np.count_nonzero(unknown), np.count_nonzero(aside)
        known = np.where(aside, np.nan, rows) if faults else rows
        residuals = self.relations.residuals(known, incomplete=bool(incomplete or faults))
        window, static, change = residuals.window, residuals.static, residuals.change
        centred = window[..., -width:]
        if faults:
            own = rows[LAGS:] - centred
            np.copyto(own, 0.0, where=unknown[LAGS:])
            static += own
            change += own - (rows[LAGS - 1 : -1] - window[..., width:-width])
        if incomplete:
            change[unknown[LAGS:] | unknown[LAGS - 1 : -1]] = np.nan
        step = _step(np.concatenate([_rows(state.changes, past), change], dtype=np.float32))
        roughness = 0.5 * np.square(change / state.noise.take(devices, axis=0))
        if incomplete:
            roughness[np.isnan(roughness)] = 1.0

        surprise, q = residuals.surprise / self.baseline.typical[0], residuals.q / self.baseline.typical[1]
        inputs = np.concatenate([static, roughness, surprise[..., None], q[..., None]], axis=2)
        limit = state.limit.take(devices, axis=0)
        most = _MOST * limit[:, columns.smoothed]
        most[:, width:-2] = ROUGHEST
        np.maximum(np.minimum(inputs, most, out=inputs), -most, out=inputs)
        age = count - state.start[devices] + np.arange(1, len(values) + 1)[:, None]
        inputs *= self._gain.take(age, axis=0, mode="clip")
        scaled = accumulate(np.add, state.smooth.take(devices, axis=0), inputs)
        averages = scaled * self._decay.take(age, axis=0, mode="clip")

        runs, last = _runs(state, devices, values, unknown[LAGS:] if incomplete else None, held)
        return Measured(limit, centred, static, change, residuals.sudden, step, roughness, averages, scaled, runs, last)

    def advance(self, state: State, devices: Ints, values: Floats, measured: Measured, taken: Ints) -> None:
        """Moves each device past its first `taken` readings of the tile."""
        count = state.count[devices]
        # The newest rows of each device. One that took fewer repeats its first, which does no harm.
        row = np.maximum(taken - np.arange(min(len(values), RECENT), 0, -1)[:, None], 0)
        source, target = row * len(devices) + np.arange(len(devices)), _in_ring(devices, count + row)
        put_rows(state.recent, target, _rows(values, source))
        put_rows(state.changes, target, _rows(measured.change, source).astype(np.float32))
        for kept, rows in ((state.smooth, measured.scaled), (state.runs, measured.runs), (state.last, measured.last)):
            put_rows(kept, devices, _rows(rows, source[-1]))
        state.count[devices] = count + taken


def _in_ring(devices: Ints, number: Ints) -> Ints:
    """Where the rings hold each device's reading of that number, as places for `_rows`."""
    return devices * RECENT + (number & RECENT - 1)


def _rows(array: NDArray[Any], places: Ints) -> NDArray[Any]:
    """Rows by their place in the first two axes as one, which is quicker than a pair of indexes."""
    rows: NDArray[Any] = array.reshape(-1, array.shape[2]).take(places, axis=0)
    return rows


def _step(changes: NDArray[np.float32]) -> NDArray[np.float32]:
    # Nature's jumps ramp up or die away, and a spike comes back. A bias is one change between quiet ones.
    size = np.abs(changes)
    around = sliding(np.fmax, size, STEP)
    alone = size[STEP:-STEP] - _STEP_PENALTY * np.maximum(around[: -STEP - 1], around[STEP + 1 :])
    step: NDArray[np.float32] = np.copysign(np.fmax(alone, 0), changes[STEP:-STEP])
    return step


def _runs(state: State, devices: Ints, values: Floats, absent: Bools | None, held: Bools | None) -> tuple[Ints, Floats]:
    """The runs of missing and of repeated values, and each channel's last value that was present."""
    width, start = values.shape[2], state.runs.take(devices, axis=0)
    runs = np.zeros((*values.shape[:2], 2 * width), np.int64)
    last = np.concatenate([state.last.take(devices, axis=0)[None], values])
    if absent is None and held is None:
        repeated = values == last[:-1]
        if np.count_nonzero(repeated):
            some = repeated.any(axis=0)
            runs[..., width:][:, some] = streak(start[:, width:][some], repeated[:, some])
        return runs, values
    absent = np.zeros(values.shape, bool) if absent is None else absent
    source = np.where(absent, 0, np.arange(1, len(last))[:, None, None])
    last[1:] = np.take_along_axis(last, accumulate(np.maximum, np.zeros_like(source[0]), source), axis=0)
    repeated = values == last[:-1]
    runs[..., :width] = streak(start[:, :width], absent)
    # A missing or held value was not measured again, so it neither lengthens a run of repeats nor ends one.
    again = repeated if held is None else repeated & ~held
    runs[..., width:] = cusum(start[:, width:], np.where(repeated | absent, again, _RESET))
    return runs, last[1:]
