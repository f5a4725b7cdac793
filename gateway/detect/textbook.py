"""The textbook method: Q over the model's fixed limit for several readings in a row."""

import numpy as np

from gateway.detect.findings import Finding, Suspect
from gateway.pca.projection import Pca, Projection
from gateway.records import Arrays, Floats, Readings, grown

_TO_RAISE = 4
_TO_CLEAR = 10


class Textbook:
    def __init__(self, pca: Pca) -> None:
        self._pca = pca
        self._raised = np.zeros(0, bool)
        self._against = np.zeros(0, np.int64)  # readings in a row that contradict `_raised`

    def judge(self, readings: Readings, projection: Projection) -> list[Finding]:
        self._raised = grown(self._raised, len(readings.names))
        self._against = grown(self._against, len(readings.names))
        over = projection.q > self._pca.q_limit
        busy = self._raised | (self._against > 0)
        busy[readings.device[over]] = True
        findings = []
        for row in np.flatnonzero(busy[readings.device]).tolist():
            device = readings.device[row]
            raised = self._raised[device]
            self._against[device] = 0 if over[row] == raised else self._against[device] + 1
            if self._against[device] == (_TO_CLEAR if raised else _TO_RAISE):
                self._raised[device], self._against[device] = not raised, 0
                suspects = () if raised else self._suspects(readings.values[row], projection.residual[row])
                findings.append(Finding(row, "q", "residual", suspects, "recovered" if raised else None))
        return findings

    def _suspects(self, values: Floats, residual: Floats) -> tuple[Suspect, ...]:
        # Rank channels by how much Q would fall if each were replaced by what the others predict.
        visible = self._pca.visible
        relief = residual**2 / visible
        expected = values - self._pca.scale * residual / visible
        worst = [c for c in np.argsort(-relief)[:3].tolist() if relief[c] >= 0.5 * relief.max()]
        return tuple(Suspect(c, float(values[c]), float(expected[c])) for c in worst)

    def dump(self) -> Arrays:
        return {"raised": self._raised, "against": self._against}

    def load(self, arrays: Arrays) -> None:
        self._raised, self._against = arrays["raised"], arrays["against"]
