"""What a device's active alarms mean for its control charts."""

from collections.abc import Sequence

import numpy as np

from gateway.detect.adaptive.charts import CHARTS, JUMP, LEVEL, NOISE, NOVELTY, OUTSIDE, RESIDUAL, WHOLE
from gateway.detect.adaptive.states import Standing, Trip
from gateway.records import Bools


def arming(
    alarms: Sequence[Standing], on_trial: Bools, trip: Trip | None, most_aside: int
) -> tuple[Bools, Bools, Bools]:
    """The charts that can trip, those whose peaks may be learned, and the channels that must predict no others.

    Channels are `on_trial` just after a change was accepted, and `trip` is one that waits to be examined.
    """
    armed, aside = np.tile(~on_trial, (CHARTS, 1)), np.zeros_like(on_trial)
    healthy = np.ones_like(armed)
    armed[WHOLE] = not on_trial.any()
    for alarm in alarms:
        first = alarm.channels[0]
        if alarm.kind in ("bias", "noise"):
            aside[first] |= aside.sum() < most_aside
            healthy[LEVEL, first] = healthy[NOISE:] = False
            armed[:WHOLE, first] = armed[RESIDUAL:, first] = False
        elif alarm.kind == "process":
            armed[:OUTSIDE] = armed[WHOLE:] = healthy[:] = False
        elif alarm.kind != "spike":
            armed[NOVELTY if alarm.kind == "novel" else (OUTSIDE, first)] = False
    if aside.sum() >= most_aside:
        armed[:OUTSIDE] = armed[RESIDUAL:] = False
    if trip:  # a jump shows for one block only, so it must not be missed meanwhile
        armed[:JUMP] = False
        armed[JUMP] &= trip.chart != JUMP
    return armed, healthy, aside
