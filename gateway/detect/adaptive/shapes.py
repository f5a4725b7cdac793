"""Which fault a channel's recent residuals look most like."""

from typing import Literal

import numpy as np

from gateway.records import Floats, Ints

Shape = Literal["bias", "spike", "noise"]
_FAVOUR = 8.0
_PARAMETER = 2.0  # the price of each fitted number (Akaike 1974)


def shape_of(sudden: Floats, echo: Floats, favour: Shape | None) -> tuple[Shape, int, float]:
    """The likeliest shape, the row at which it began, and its lead in twice the log likelihood.

    `sudden` has unit variance in health, and `echo` is what a spike of 1 does to it. `favour` names a shape
    that the tripped check already speaks for.
    """
    rows = len(sudden)
    spike = np.concatenate([echo, np.zeros(rows - len(echo))])
    since = np.arange(rows) - np.arange(rows)[:, None]  # (onset, row)
    # A spike, a step, a steady ramp, and nothing but more noise.
    patterns = np.where(since >= 0, np.array([spike, np.cumsum(spike), np.ones(rows)])[:, since], 0.0)
    explained = np.concatenate([(patterns @ sudden) ** 2 / (patterns**2).sum(axis=2), np.zeros((1, rows))])
    before = np.cumsum(sudden**2) - sudden**2
    after = np.cumsum(sudden[::-1] ** 2)[::-1]
    cost = _cost(before, np.arange(rows)) + _cost(np.maximum(after - explained, 0), rows - np.arange(rows))
    cost[:3] += _PARAMETER + np.log1p(explained[:3])
    costs: dict[Shape, Floats] = {"bias": cost[1:3].min(axis=0), "spike": cost[0], "noise": cost[3]}
    best = {shape: float(each.min()) - _FAVOUR * (shape == favour) for shape, each in costs.items()}
    first, second, _ = sorted(best, key=best.__getitem__)
    return first, int(np.argmin(costs[first])), best[second] - best[first]


def _cost(energy: Floats, rows: Ints) -> Floats:
    """Twice the negative log likelihood of what is left, which may be as noisy as it likes at a price."""
    variance = np.maximum(energy / np.maximum(rows, 1), 1)
    cost: Floats = np.minimum(energy, rows * np.log(variance) + energy / variance + _PARAMETER)
    return cost
