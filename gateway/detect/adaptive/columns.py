"""Where each check sits in a row of statistics, limits or alarms."""

import numpy as np

from gateway.records import Bools, Floats


class Columns:
    """Six checks on every channel, then two on the whole device."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.missing, self.stuck, self.step, self.spike, self.level, self.noise = (
            slice(check * width, (check + 1) * width) for check in range(6)
        )
        self.surprise, self.q = 6 * width, 6 * width + 1
        self.count = 6 * width + 2
        self.runs = slice(0, self.stuck.stop)  # counts of readings, which need no diagnosis
        self.residual = slice(self.step.start, self.count)
        self.smoothed = slice(self.level.start, self.count)
        self.whole = slice(self.surprise, self.count)

    def row(
        self,
        *,
        missing: Floats | float = 0.0,
        stuck: Floats | float = 0.0,
        step: Floats | float = 0.0,
        spike: Floats | float = 0.0,
        level: Floats | float = 0.0,
        noise: Floats | float = 0.0,
        surprise: float = 0.0,
        q: float = 0.0,
    ) -> Floats:
        checks = (missing, stuck, step, spike, level, noise)
        return np.concatenate([*(np.broadcast_to(check, self.width) for check in checks), [surprise, q]])

    def watched(self, aside: Bools) -> Bools:
        """The checks that apply while some channels are set aside. Those can still go missing."""
        return np.concatenate([np.ones(self.width, bool), np.tile(~aside, 5), [True, True]])
