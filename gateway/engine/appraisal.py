"""Judging models, as opposed to devices: whether the active one is stale, and how a candidate compares."""

from dataclasses import dataclass

import numpy as np

from gateway.detect.monitor import BESIDE_THE_MODEL, Monitor
from gateway.engine.framing import Scored
from gateway.model import Model
from gateway.records import Bools, Readings
from gateway.wire.frames.codec import FrameEncoder

_LEAST_WINDOW, _PER_DEVICE, _MOST_WINDOW = 2000, 500, 200_000  # readings
_WINDOWS = 2  # in a row, so that the last holds nothing from before the change
_WHOLE_PROCESS = {"process", "residual", "distance"}  # alarms that may as well mean that the model no longer fits


@dataclass(frozen=True)
class ShadowResult:
    model: str
    readings: int
    over_limit: float  # the share of readings with Q over the model's own limit
    error: float  # RMS of reconstruction from the scores alone, in the active model's standard deviations
    bytes_per_reading: float


class Shadow:
    """Runs the same readings through the active model and a candidate of the same channels."""

    def __init__(self, contenders: list[tuple[Model, FrameEncoder]]) -> None:
        self._contenders = contenders
        pca = contenders[0][0].pca
        self._yardstick = np.where(pca.sd > 0, pca.sd, pca.scale)
        self._count = 0
        self._totals = np.zeros((len(contenders), 3))
        self._waiting: list[Readings] = []

    def add(self, readings: Readings) -> None:
        """Gathers up to a frame. Any more is passed over, which bounds the cost."""
        room = self._contenders[0][1].frame_size(len(readings.names)) - sum(map(len, self._waiting))
        if room and len(readings):
            self._waiting.append(readings.take(slice(room)))

    def compare(self) -> None:
        if not self._waiting:
            return
        readings, self._waiting = Readings.concatenate(self._waiting), []
        self._count += len(readings)
        for totals, (model, encoder) in zip(self._totals, self._contenders, strict=True):
            projection = model.pca.project(readings.values)
            # Capped, so that one absurd reading does not decide the comparison.
            errors = np.minimum((projection.residual * model.pca.scale / self._yardstick) ** 2, 100).mean(axis=1)
            frame = encoder.encode(readings, projection.scores, 0, 0)
            totals += np.array([np.count_nonzero(projection.q > model.pca.q_limit), errors.sum(), len(frame)])

    def results(self) -> list[ShadowResult]:
        means = (self._totals / self._count).tolist() if self._count else []
        return [
            ShadowResult(model.ref, self._count, over, squared**0.5, size)
            for (model, _), (over, squared, size) in zip(self._contenders, means, strict=False)
        ]


class Appraisal:
    """A model is stale when most readings are over its Q limit, which it was fitted to put one in a hundred over."""

    def __init__(self) -> None:
        self.shadow: Shadow | None = None
        self.window = 0  # readings in the last whole one
        self.share = 0.0  # of those, over the limit
        self._bad_in_a_row = self._count = self._over = 0

    @property
    def stale(self) -> bool:
        return self._bad_in_a_row >= _WINDOWS

    def add(self, scored: Scored, running: Bools, model: Model, monitor: Monitor) -> None:
        """Only the readings of running devices with no faulty sensor say something about the model."""
        rows = running & ~np.isnan(scored.q) & ~np.isin(scored.readings.device, faulty_devices(monitor))
        self._count += int(np.count_nonzero(rows))
        self._over += int(np.count_nonzero(scored.q[rows] > model.pca.q_limit))
        if self._count >= min(max(_LEAST_WINDOW, _PER_DEVICE * len(scored.readings.names)), _MOST_WINDOW):
            self.window, self.share = self._count, self._over / self._count
            self._bad_in_a_row = self._bad_in_a_row + 1 if self.share > 0.5 else 0
            self._count = self._over = 0
        if self.shadow:
            self.shadow.add(scored.readings.take(rows))


def faulty_devices(monitor: Monitor) -> list[int]:
    """Those whose alarms point at a sensor."""
    troubled = monitor.troubled().items()
    return [device for device, kinds in troubled if kinds - BESIDE_THE_MODEL and not kinds & _WHOLE_PROCESS]
