"""The textbook method: Q or T² over a fixed limit for several readings in a row."""

from collections.abc import Sequence

import numpy as np

from gateway.detect.findings import Band, Finding, Judged, Kind, Size, Suspect
from gateway.pca.projection import Pca, Projection
from gateway.records import Arrays, Floats, Ints, Readings, group_by_device, grown, kept_rows

_TO_RAISE = 4
_TO_CLEAR = 10
_NORMAL_99 = 2.326348
_KINDS: tuple[Kind, ...] = ("residual", "distance", "missing")


def theoretical_limits(pca: Pca) -> tuple[float, float]:
    """The 99% limits of Q (Jackson and Mudholkar 1979) and of T² (chi-squared) for Gaussian readings."""
    return max(_quadratic_limit(pca.variances[pca.k :]), 1e-6 * pca.q_limit), _quadratic_limit(np.ones(pca.k))


def _quadratic_limit(variances: Floats) -> float:
    largest = max(float(variances.max()), 1e-300)
    one, two, three = (max(float(np.sum((variances / largest) ** power)), 1.0) for power in (1, 2, 3))
    # The power that makes the sum nearly normal. The approximation fails if that is not positive.
    power = max(1 - 2 * one * three / (3 * two**2), 1e-3)
    normal = 1 + _NORMAL_99 * power * (2 * two) ** 0.5 / one + two * power * (power - 1) / one**2
    return float(largest * one * normal ** (1 / power))


class Textbook:
    def __init__(self, pca: Pca, theoretical: bool = False) -> None:
        self._pca = pca
        self._q_limit, self._t2_limit = theoretical_limits(pca) if theoretical else (pca.q_limit, pca.t2_limit)
        self._raised = np.zeros((0, len(_KINDS)), bool)
        self._run = np.zeros((0, len(_KINDS)), np.int64)  # readings in a row that were over (+) or under (−)
        self._judged: list[Readings] | None = None

    def judge(self, readings: Readings) -> list[Finding]:
        if self._judged is not None:
            self._judged.append(readings)
        self._raised = grown(self._raised, len(readings.names))
        self._run = grown(self._run, len(readings.names))
        groups = group_by_device(readings.device)
        order, device, first, place = groups.order, groups.device, groups.first, np.arange(len(readings))[:, None]
        projection, missing = self._pca.project(readings.values), np.isnan(readings.values).any(axis=1)
        flags = np.column_stack([projection.q > self._q_limit, projection.t2 > self._t2_limit, missing])
        side = np.where(flags[order], 1, -1)

        began = np.maximum.accumulate(np.where(first[:, None] | (side != np.roll(side, 1, axis=0)), place, 0))
        run = side * (place - began + 1 + first[began] * np.maximum(side * self._run[device], 0))
        groups.carry(run, self._run)

        findings = []
        for at, check in np.argwhere((run == _TO_RAISE) | (run == -_TO_CLEAR)).tolist():
            row, kind, over = int(order[at]), _KINDS[check], run[at, check] > 0
            if over != self._raised[device[at], check]:
                self._raised[device[at], check] = over
                suspects = self._suspects(kind, readings.values[row], projection, row) if over else ()
                findings.append(Finding(row, kind, kind, suspects, None if over else "recovered"))
        return sorted(findings, key=lambda finding: finding.row)

    def _suspects(self, kind: Kind, values: Floats, projection: Projection, row: int) -> tuple[Suspect, ...]:
        pca = self._pca
        if kind == "missing":
            expected = pca.reconstruct(projection.scores[row, None])[0]
            return tuple(Suspect(c, np.nan, float(expected[c])) for c in np.flatnonzero(np.isnan(values)).tolist())
        if kind == "residual":
            # By how much Q would fall if each channel were replaced by what the others predict.
            blame = projection.residual[row] ** 2 / pca.visible
            expected = values - pca.scale * projection.residual[row] / pca.visible
        else:
            blame, expected = np.nan_to_num((values - pca.mean) / np.maximum(pca.sd, pca.scale)) ** 2, pca.mean
        worst = [c for c in np.argsort(-blame)[:3].tolist() if blame[c] >= 0.5 * blame.max()]
        return tuple(Suspect(c, float(values[c]), float(expected[c])) for c in worst)

    def band(self, readings: Readings) -> Band:
        """The band ends where one channel alone would take Q to its limit."""
        pca, values = self._pca, readings.values
        projection = pca.project(values)
        expected = values - pca.scale * projection.residual / pca.visible
        expected = np.where(np.isnan(values), pca.reconstruct(projection.scores), expected)
        return Band(expected, np.where(np.isnan(expected), np.nan, pca.scale * np.sqrt(self._q_limit / pca.visible)))

    def take_judged(self) -> list[Judged]:
        batches, self._judged = self._judged, []
        return [Judged(readings := Readings.concatenate(batches), self.band(readings))] if batches else []

    def owns(self, slot: str) -> bool:
        return slot in _KINDS

    def sizes(self, device: int) -> dict[str, Size]:
        return {}

    def align(self, device: int, active: Sequence[Finding]) -> None:
        self._raised, self._run = grown(self._raised, device + 1), grown(self._run, device + 1)
        raised = np.isin(_KINDS, [finding.slot for finding in active])
        self._run[device, raised != self._raised[device]] = 0
        self._raised[device] = raised

    def learning(self, device: int) -> bool:
        return False

    def knows(self, device: int) -> bool:
        return True

    def take_changed(self) -> set[int]:
        return set()

    def relearn(self, device: int) -> None:
        self._raised[device : device + 1] = self._run[device : device + 1] = 0

    start_over = relearn

    def keep(self, devices: Ints) -> None:
        self._raised, self._run = kept_rows(self._raised, devices), kept_rows(self._run, devices)
        self._judged = self._judged and []

    def duplicate(self, device: int, copies: Ints) -> None:
        self._raised, self._run = (grown(each, int(copies.max()) + 1) for each in (self._raised, self._run))
        self._raised[copies], self._run[copies] = self._raised[device], self._run[device]

    def accept(self, device: int, channel: int) -> list[Finding]:
        return []  # its limits are the model's, and no channel has one of its own

    def dump(self) -> Arrays:
        return {"raised": self._raised, "run": self._run}

    def load(self, arrays: Arrays) -> None:
        self._raised, self._run = arrays["raised"], arrays["run"]
