"""The numbers behind the report's charts, as report.js takes them."""

from typing import Any

import numpy as np

from gateway.offline.report.backtest import Backtest, Setup
from gateway.offline.report.evidence import Evidence
from gateway.offline.report.overview import Overview
from gateway.offline.report.phrases import Calendar
from gateway.records import SECOND, Floats
from gateway.units import units_of

_SCREE = 30  # components, at most


def chart_data(
    setup: Setup, test: Backtest, overview: Overview, evidence: list[Evidence], calendar: Calendar
) -> dict[str, Any]:
    pca, shift = setup.model.pca, 0 if setup.timed else 1  # rows are numbered from 1
    time, dots = overview.time + shift, overview.dots[np.argsort(overview.dots[:, 0])]
    # Each point of the timeline stands for a stretch, and counts the alarms that stood at any time in it.
    edges, standing = (overview.time[1:] + overview.time[:-1]) / 2 * SECOND, np.zeros((2, len(time) + 1))
    for alarm in test.alarms:
        first, last = edges.searchsorted([alarm.start, np.inf if alarm.end is None else alarm.end])
        standing[int(alarm.catch), [first, last + 1]] += 1, -1
    unexplained, catches = standing.cumsum(axis=1)[:, :-1]
    return {
        "axis": {"time": setup.timed, "timeZone": _zone_name(calendar)},
        "time": _rounded(time, float(np.ptp(time)) / len(time)),
        "unexplained": unexplained.astype(int).tolist(),
        "catches": catches.astype(int).tolist(),
        "incidents": [{"from": x.start / SECOND, "to": x.end / SECOND, "look": "other"} for x in setup.incidents],
        "alarms": [_alarm(each, setup, shift) for each in evidence],
        "means": [_plain(row) for row in overview.means],
        "peaks": [_plain(row) for row in overview.peaks],
        "k": pca.k,
        "shares": _plain(pca.explained[:_SCREE]),
        "cumulative": _plain(pca.explained.cumsum()[:_SCREE]),
        "dots": {"x": _plain(dots[:, 0]), "y": _plain(dots[:, 1]), "alarmed": dots[:, 2].astype(int).tolist()},
        "radii": _plain(np.sqrt(pca.t2_limit * pca.variances[:2])),
    }


def _alarm(evidence: Evidence, setup: Setup, shift: int) -> dict[str, Any]:
    alarm, name = evidence.alarm, evidence.name
    # Digits go by what must be seen, since a small fault can sit on a large value.
    swing = np.fmax.reduce(evidence.most) - np.fmin.reduce(evidence.least)
    detail = float(np.fmin.reduce(evidence.half_width, initial=swing / 30 if swing > 0 else 1e-4))
    arrays = ("measured", "least", "most", "expected", "half_width")
    return {
        "name": name,
        "unit": units_of([name], setup.units)[0],
        "x": _rounded(evidence.time + shift, evidence.width),
        "gap": 3 * evidence.width,
        "spans": [
            {"from": alarm.start / SECOND + shift, "to": None if alarm.end is None else alarm.end / SECOND + shift}
        ],
    } | {key: _rounded(getattr(evidence, key), detail) for key in arrays}


def _zone_name(calendar: Calendar) -> str:
    """As a browser takes it: a name such as Europe/Berlin, or an offset."""
    return str(calendar.zone).removeprefix("UTC") or "UTC"


def _rounded(values: Floats, detail: float) -> list[float | None]:
    """To a tenth of `detail`, or finer."""
    decimals = 1 - int(np.floor(np.log10(detail or 1)))
    return [
        round(value, decimals if decimals > 0 else None) if np.isfinite(value) else None for value in values.tolist()
    ]


def _plain(values: Floats) -> list[float | None]:
    return [float(f"{value:.4g}") if np.isfinite(value) else None for value in values.tolist()]
