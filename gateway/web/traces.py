"""The newest measures of every device of one model, for its metrics and its place among the worst.

The service's thread adds readings and the HTTP threads look. Readings are folded in about twice a second, so the cost
follows the readings and not the commits.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gateway.detect.findings import Judged
from gateway.engine.framing import Scored
from gateway.model import Model
from gateway.records import Floats, Ints, grown
from gateway.web.history.buffer import last_rows

_FOLD_EVERY = 0.4  # seconds; a little less than between timed commits
_MOST_WAITING = 4000  # readings, so that memory does not follow the rate
# A peak is remembered for 60 to 80 seconds, so any scrape interval up to a minute sees it.
_PEAK_SLOT, _PEAK_SLOTS = 20, 4
_CEILING = 1e9  # on a ratio
_SMOOTHING = 0.1
# Healthy devices pass the limit on one reading in a hundred. These levels they hardly ever reach.
_ODD_PEAK, _ODD_MEAN = 4.0, 1.5


@dataclass(frozen=True, slots=True)
class Trace:
    """One device as it was last heard. Q and T² are ratios to the model's limits."""

    model: Model
    time: float  # on the monotonic clock
    ratios: Floats  # (2,) the means of Q and T² over its readings of the last fold
    recent_peaks: Floats  # (2,) of Q and T² in the last minute; NaN without a reading in it
    scores: Floats  # (k,) of the newest reading
    observed: Floats  # (channels,) the newest block that the detector judged, or else the newest reading
    expected: Floats  # (channels,) of that block
    half_width: Floats  # (channels,) of its normal band

    @property
    def band_ratio(self) -> float:
        """How far its furthest channel is from what was expected, where 1 is the edge of the band. NaN if unknown."""
        return float(np.fmax.reduce(np.minimum(np.abs(self.observed - self.expected) / self.half_width, _CEILING)))


class Traces:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.names: Sequence[str] = ()
        self._lock = threading.Lock()
        self._pending: list[Scored] = []
        self._folded_at = -np.inf
        self._index: dict[str, int] = {}
        self._times = np.zeros(0)  # NaN until it is heard
        self._ratios = np.zeros((0, 2))
        self._values = np.zeros((0, len(model.channels)))
        self._scores = np.zeros((0, model.pca.k))
        self._usual_q = np.zeros(0)
        self._peaks = np.zeros((0, _PEAK_SLOTS, 2))
        self._judged = np.zeros((0, 3, len(model.channels)))
        self._slot = 0

    def add(self, scored: Scored | None, now: float) -> None:
        if scored:
            self._pending.append(scored)
            self.names = scored.readings.names
        waiting = sum(len(each.readings) for each in self._pending)
        if waiting and (now - self._folded_at >= _FOLD_EVERY or waiting >= _MOST_WAITING):
            with self._lock:
                self._fold(Scored.concatenate(self._pending), now)
            self._pending, self._folded_at = [], now

    def expect(self, judged: Sequence[Judged]) -> None:
        """Notes each device's newest block, and what the detector expected of it."""
        with self._lock:
            for each in judged:
                self._grow(len(self.names))
                devices, rows = last_rows(each.readings.device)
                self._judged[devices, 0] = each.readings.values[rows]
                self._judged[devices, 1] = each.band.expected[rows]
                self._judged[devices, 2] = each.band.half_width[rows]

    def of(self, name: str, now: float) -> Trace | None:
        with self._lock:
            device = self._index.get(name)
            if device is None or np.isnan(self._times[device]):
                return None
            self._forget_peaks(now)
            block, expected, half_width = self._judged[device].copy()
            observed = np.where(np.isnan(block), self._values[device], block)  # a stuck channel is left out of blocks
            ratios, peaks = self._ratios[device].copy(), np.fmax.reduce(self._peaks[device])
            time, scores = float(self._times[device]), self._scores[device].copy()
            return Trace(self.model, time, ratios, peaks, scores, observed, expected, half_width)

    def oddness(self, now: float) -> dict[str, int]:
        """The devices whose Q stands out, by how many doublings. Coarse, so that a ranking by it holds still."""
        with self._lock:
            self._forget_peaks(now)
            peak = np.fmax.reduce(self._peaks[:, :, 0], axis=1)
            level = np.fmax(peak / _ODD_PEAK, self._usual_q / _ODD_MEAN)
        odd = np.flatnonzero(level >= 1)
        doublings = np.log2(level[odd]).astype(int) + 1
        return {self.names[device]: each for device, each in zip(odd.tolist(), doublings.tolist(), strict=True)}

    def forget_q(self, name: str) -> None:
        """Drops what would make the device stand out."""
        with self._lock:
            if (device := self._index.get(name)) is not None:
                self._peaks[device], self._usual_q[device] = np.nan, 0

    def _fold(self, scored: Scored, now: float) -> None:
        pca, device, size = self.model.pca, scored.readings.device, len(self.names)
        self._grow(size)
        self._forget_peaks(now)
        heard, rows = last_rows(device)
        q, q_peak = _mean_and_peak(scored.q / pca.q_limit, device, heard)
        t2, t2_peak = _mean_and_peak(scored.t2 / pca.t2_limit, device, heard)

        self._times[heard], self._ratios[heard, 0], self._ratios[heard, 1] = now, q, t2
        self._values[heard] = scored.readings.values.take(rows, axis=0)
        self._scores[heard] = scored.scores.take(rows, axis=0)
        # Clipped, so that one wild reading fades as soon as its peak is forgotten.
        step = np.clip(q - self._usual_q[heard], None, _ODD_PEAK)
        self._usual_q[heard] += _SMOOTHING * np.nan_to_num(step)
        for peaks, peak in zip(self._peaks[:, self._slot % _PEAK_SLOTS].T, (q_peak, t2_peak), strict=True):
            peaks[heard] = np.fmax(peaks[heard], peak)

    def _forget_peaks(self, now: float) -> None:
        slot = max(int(now // _PEAK_SLOT), self._slot)
        for passed in range(max(self._slot, slot - _PEAK_SLOTS), slot):
            self._peaks[:, (passed + 1) % _PEAK_SLOTS] = np.nan
        self._slot = slot

    def _grow(self, size: int) -> None:
        known = len(self._index)
        self._index.update(zip(self.names[known:size], range(known, size), strict=True))
        self._times, self._judged = grown(self._times, size, np.nan), grown(self._judged, size, np.nan)
        self._ratios, self._values = grown(self._ratios, size), grown(self._values, size)
        self._usual_q = grown(self._usual_q, size)
        self._scores, self._peaks = grown(self._scores, size), grown(self._peaks, size, np.nan)


def _mean_and_peak(ratios: Floats, device: Ints, heard: Ints) -> tuple[Floats, Floats]:
    """For each device heard; NaN if it has only NaN."""
    size, known = int(heard[-1]) + 1, ~np.isnan(ratios)
    if not known.all():
        ratios, device = ratios[known], device[known]
    ratios = np.minimum(ratios, _CEILING)
    peak = np.full(size, np.nan)
    np.fmax.at(peak, device, ratios)
    count = np.bincount(device, minlength=size)[heard]
    return np.bincount(device, ratios, size)[heard] / np.where(count, count, np.nan), peak[heard]
