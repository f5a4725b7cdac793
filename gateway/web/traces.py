"""The recent past of every device of one model, in arrays of bounded size.

The service's thread adds readings and the HTTP threads look. Readings are folded in about twice a second, each
fold giving one point for each device heard, so the cost follows the readings and not the commits.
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
_BUDGET = 16_000_000  # bytes of points; the larger the fleet, the fewer for each device
MOST_POINTS, _FEWEST_POINTS = 256, 2
# A peak is remembered for 60 to 80 seconds, so any scrape interval up to a minute sees it.
_PEAK_SLOT, _PEAK_SLOTS = 20, 4
_CEILING = 1e9  # on a ratio, to fit float32
_SMOOTHING = 0.1
# Healthy devices pass the limit on one reading in a hundred. These levels they hardly ever reach.
_ODD_PEAK, _ODD_MEAN = 4.0, 1.5

_Q, _Q_PEAK, _T2, _CHANNELS = range(4)  # the columns of a point


@dataclass(frozen=True, slots=True)
class Trace:
    """One device's points, oldest first. Q and T² are ratios to the model's limits."""

    model: Model
    time: Floats  # (points,) on the monotonic clock
    q: Floats  # (points,) the mean over the point's readings
    q_peak: Floats  # (points,)
    t2: Floats  # (points,)
    values: Floats  # (points, channels) the last of the point's readings
    scores: Floats  # (k,) of the newest reading
    recent_peaks: Floats  # (2,) of Q and T² in the last minute; NaN without a reading in it

    def expected(self) -> Floats:
        """(points, channels) what each channel should read, going by the model and the other channels."""
        pca = self.model.pca
        projection = pca.project(self.values)
        expected: Floats = pca.reconstruct(projection.scores) + pca.scale * projection.residual * (1 - 1 / pca.visible)
        return expected


class Traces:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.names: Sequence[str] = ()
        self._lock = threading.Lock()
        self._pending: list[Scored] = []
        self._folded_at = -np.inf
        self._index: dict[str, int] = {}
        self._count: Ints = np.zeros(0, np.int64)  # points ever made; a device's point n is in column n % depth
        self._times = np.zeros((0, MOST_POINTS))
        self._points = np.zeros((0, MOST_POINTS, _CHANNELS + len(model.channels)), np.float32)
        self._scores = np.zeros((0, model.pca.k))
        self._usual_q = np.zeros(0)
        self._peaks = np.zeros((0, _PEAK_SLOTS, 2))
        self._judged = np.zeros((0, 2, len(model.channels)))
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
                self._judged = grown(self._judged, len(each.readings.names), np.nan)
                devices, rows = last_rows(each.readings.device)
                self._judged[devices, 0] = each.readings.values[rows]
                self._judged[devices, 1] = each.band.expected[rows]

    def of(self, name: str, now: float, points: int) -> Trace | None:
        with self._lock:
            device = self._index.get(name)
            if device is None or not (count := int(self._count[device])):
                return None
            self._forget_peaks(now)
            depth = self._times.shape[1]
            columns = np.arange(count - min(count, depth, points), count) % depth
            kept = self._points[device, columns].astype(np.float64)
            return Trace(
                self.model,
                self._times[device, columns],
                *(kept[:, _Q], kept[:, _Q_PEAK], kept[:, _T2]),
                kept[:, _CHANNELS:] + self.model.pca.mean,
                self._scores[device].copy(),
                np.fmax.reduce(self._peaks[device]),
            )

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
        """Drops what would make the device stand out. Its points stay."""
        with self._lock:
            if (device := self._index.get(name)) is not None:
                self._peaks[device], self._usual_q[device] = np.nan, 0

    def _fold(self, scored: Scored, now: float) -> None:
        pca, device, size = self.model.pca, scored.readings.device, len(self.names)
        self._grow(size)
        self._forget_peaks(now)
        newest = np.full(size, -1)
        newest[device] = np.arange(len(device))  # of repeated indexes, the last one stands
        heard = np.flatnonzero(newest >= 0)
        rows = newest[heard]
        q, q_peak = _mean_and_peak(scored.q / pca.q_limit, device, heard)
        t2, t2_peak = _mean_and_peak(scored.t2 / pca.t2_limit, device, heard)

        points = np.empty((len(heard), self._points.shape[2]), np.float32)
        points[:, _Q], points[:, _Q_PEAK], points[:, _T2] = q, q_peak, t2
        # Centred, or float32 would lose a small variation on a large offset.
        points[:, _CHANNELS:] = scored.readings.values.take(rows, axis=0) - pca.mean
        column = self._count[heard] % self._times.shape[1]
        self._points[heard, column], self._times[heard, column] = points, now
        self._count[heard] += 1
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
        if size <= len(self._count):
            return
        depth = self._times.shape[1]
        point_bytes = self._points.shape[2] * self._points.itemsize + self._times.itemsize
        fitting = max(_BUDGET // (max(size, len(self._count) * 5 // 4) * point_bytes), _FEWEST_POINTS)
        if fitting < depth:
            # Column c of the shorter ring takes the newest point whose number is c, modulo its depth.
            newest = self._count[:, None] - 1
            kept = np.arange(len(self._count))[:, None], (newest - (newest - np.arange(fitting)) % fitting) % depth
            self._times, self._points = self._times[kept], self._points[kept]
        self._count, self._usual_q = grown(self._count, size), grown(self._usual_q, size)
        self._times, self._points = grown(self._times, size), grown(self._points, size)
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
