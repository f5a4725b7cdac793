"""The detector's rules, each with a patch that switches it off. A patch holds for both fitting and scoring."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from gateway.detect.adaptive import calibration, charts, isolation, tuning
from gateway.detect.adaptive.charts import Charts
from gateway.detect.adaptive.expectation import Expectation
from gateway.detect.adaptive.isolation import Examination
from gateway.detect.adaptive.learning import Learner
from gateway.detect.adaptive.limits import Limits
from gateway.detect.adaptive.mixture import Mixture
from gateway.detect.adaptive.states import Standing
from gateway.detect.adaptive.supervisor import Supervisor

Patch = AbstractContextManager[Any]


def _set(**constants: Any) -> Callable[[], Patch]:
    return partial(patch.multiple, tuning, **constants)


def _skip(owner: type, name: str) -> Callable[[], Patch]:
    return partial(patch.object, owner, name, lambda *_: None)


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> Patch:
    """`wrapper` gets the original function, then its arguments."""
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *arguments: wrapper(original, *arguments))


def _both(*patches: Patch) -> Patch:
    stack = ExitStack()
    for each in patches:
        stack.enter_context(each)
    return stack


def _no_lags() -> Patch:
    def drowned(original, stream, values, lags):
        rows = original(stream, values, lags)
        return replace(rows, ridge=rows.ridge + 100 * (np.arange(len(rows.ridge)) >= values.shape[1]))

    return _around(calibration, "_rows", drowned)


def _no_weighting() -> Patch:
    return _both(*(patch.object(each, "weights_of", lambda spread, _: spread * 0 + 1) for each in (charts, isolation)))


def _disarmed(chart: slice | int, channel: slice | int = slice(None)) -> Callable[[], Patch]:
    def disarm(original, supervisor, devices):
        original(supervisor, devices)
        supervisor.armed[devices, chart, channel] = False

    return lambda: _both(_around(Supervisor, "greet", disarm), _around(Supervisor, "_arm", disarm))


def _no_clipping() -> Patch:
    def unclipped(original, own, spreads):
        original(own, spreads)
        own._clip[:] = np.inf

    return _around(Charts, "__init__", unclipped)


def _no_guard_on_offsets() -> Patch:
    def settle(original, own, device, aside, limits):
        return original(own, device, aside & False, limits + np.inf)

    return _around(Expectation, "settle", settle)


def _no_holding() -> Patch:
    def step(original, alarm, value, mode, alike, *rest):
        return original(alarm, value, mode, [True] * len(alike), *rest)

    return _around(Standing, "step", step)


def _no_wait() -> Patch:
    return _around(Standing, "step", lambda original, *arguments: original(*arguments[:-1], 0))


def _jumps_at_starts() -> Patch:
    def measure(original, own, *rest):
        measured = original(own, *rest)
        measured.statistics[:, :, charts.JUMP] = own._jumps(measured.changes)
        return measured

    def jump(original, examination):
        with patch.object(Mixture, "alike", property(lambda mixture: [[True] * mixture.modes] * mixture.modes)):
            return original(examination)

    return _both(_around(Charts, "measure", measure), _around(Examination, "_jump", jump))


def _no_alternation() -> Patch:
    def noise(_, own):
        channel = int((own._averages[charts.NOISE] / own._limits[charts.NOISE] * ~own._aside).argmax())
        found = own._describe("noise", channel, slice(-1, None))
        return replace(found, blocks=int(own._charts.lengths[charts.NOISE, channel]))

    return _around(Examination, "_noise", noise)


WITHOUT: dict[str, Callable[[], Patch]] = {
    "several modes": _set(MODES=1),
    "lags": _no_lags,
    "weighting by spread": _no_weighting,
    "learning new running": _skip(Expectation, "learn"),
    "not learning familiar running": _set(NOVEL=0),
    "not learning brief upsets": partial(patch.object, Learner, "_lasts", lambda *_: True),
    "audit": _set(AUDIT=(math.inf, 1)),
    "offsets that were there from the start": partial(patch.object, isolation, "SETTLED", 0),
    "offsets of a sister": _skip(Supervisor, "meet_sister"),
    "keeping faults out of offsets": _no_guard_on_offsets,
    "quick level charts": _disarmed(slice(charts.QUICK)),
    "slow level charts": _disarmed(slice(charts.QUICK, charts.LEVEL.stop)),
    "noise chart": _disarmed(charts.NOISE),
    "outside chart": _disarmed(charts.OUTSIDE),
    "surprise chart": _disarmed(*charts.SURPRISE),
    "novelty chart": _disarmed(*charts.NOVELTY),
    "residual chart": _disarmed(charts.RESIDUAL),
    "jump chart": _disarmed(charts.JUMP),
    "clipping": _no_clipping,
    "floor": _set(TRIVIAL=0),
    "allowance for a young history": _set(MATURE=1),
    "ignoring creep in the first day": partial(patch.object, Examination, "gradual", lambda _: False),
    "widening after an alarm": _skip(Limits, "widen"),
    "holding through stops": _no_holding,
    "waiting after a start": _no_wait,
    "ignoring jumps at starts": _jumps_at_starts,
    "noise must alternate": _no_alternation,
    "naming rivals": _set(ALIKE=math.inf),
}
