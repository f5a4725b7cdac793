"""Runs the tests on a table and fills the report's template. Its size does not follow the number of rows."""

from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gateway.durations import DAY, span
from gateway.errors import UserError
from gateway.fitting import MIN_ROWS
from gateway.model import Model
from gateway.offline.report.backtest import Backtest, backtest, spread
from gateway.offline.report.later import later_rows
from gateway.offline.report.trials import inject
from gateway.offline.report.uplink import costs
from gateway.offline.report.verdict import Point, alarm_rate, figure, judge
from gateway.records import SECOND, Floats, rfc3339
from gateway.settings import Settings
from gateway.tables.progress import Progress
from gateway.tables.read import Table
from gateway.web import PAGE_FOLDER
from gateway.wire.frames.codec import FrameEncoder

_BINS, _DOTS, _SCREE = 500, 2000, 30  # the most that a chart draws


def make_report(table: Table, model: Model, settings: Settings) -> tuple[str, list[Point]]:
    """The HTML, and its verdict."""
    encoder = FrameEncoder(model, settings.encoding, settings.bound, settings.bound_sd)
    whole, timed = table.whole(), table.timed
    if len(whole) < MIN_ROWS:
        raise UserError(
            f"{table.path} has {len(whole)} readings. Give a report {MIN_ROWS} or more; thousands are best."
        )
    later = later_rows(model, whole.take(table.time_order(whole)), timed)
    readings = later.readings
    if (np.diff(readings.time) < 0).any():  # the file lists one device after another
        readings = readings.take(np.argsort(readings.time, kind="stable"))
    with Progress("Backtest") as progress:
        test = backtest(model, settings.detection, readings, progress.show, settings.unit)
    with Progress("Injecting faults") as progress:
        trials = inject(model, settings.detection, readings, progress.show)
    verdict = judge(model, later, test, trials, timed)

    def when(row: int) -> str:
        time = int(readings.time[row])
        return rfc3339(time - time % SECOND) if timed else f"row {time // SECOND + 1:,}"

    environment = Environment(
        loader=FileSystemLoader([Path(__file__).parent, PAGE_FOLDER]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": figure,
        "duration": span,
        "size": _size,
        "median": np.median,
        "when": when,
        "thousands": "{:,}".format,
        "percent": lambda share, decimals=0: f"{share:.{decimals}%}",
    }
    html = environment.get_template("report.html").render(
        model=model,
        pca=model.pca,
        settings=settings,
        table=table,
        later=later,
        test=test,
        trials=trials,
        verdict=verdict,
        rate=alarm_rate(test, timed),
        costs=costs(model, encoder, settings, readings),
        bounds=encoder.bounds if settings.encoding == "packed" else None,
        daily=DAY * test.devices / test.interval if timed and test.interval else None,
        charts=_charts(model, test, timed),
    )
    return html, verdict


def _charts(model: Model, test: Backtest, timed: bool) -> dict[str, object]:
    pca, count = model.pca, len(test.readings)
    # Bins of equal count, so that none is empty however the readings are spread in time.
    starts = spread(count, _BINS)

    def binned(ratios: Floats) -> dict[str, object]:
        known = np.add.reduceat(~np.isnan(ratios), starts)
        mean = np.add.reduceat(np.nan_to_num(ratios), starts) / np.where(known, known, np.nan)
        return {"mean": _plain(mean), "peak": _plain(np.fmax.reduceat(ratios, starts))}

    time = test.readings.time[np.append(starts, count - 1)] / SECOND + (not timed)
    marked = np.logical_or.reduceat(test.in_alarm, starts)
    spans = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    dots = spread(count, _DOTS)
    dots = dots[~np.isnan(test.scores[dots, 0])]
    across, up = test.scores[dots, 0], test.scores[dots, 1] if pca.k > 1 else np.nan_to_num(test.q[dots])
    alarmed = test.in_alarm[dots]
    return {
        "k": pca.k,
        "shares": _plain(pca.explained[:_SCREE]),
        "cumulative": _plain(pca.explained.cumsum()),
        "timed": timed,
        "time": time[:-1].tolist(),
        "q": binned(test.q),
        "t2": binned(test.t2),
        "spans": time[spans].tolist(),
        "calm": {"x": _plain(across[~alarmed]), "y": _plain(up[~alarmed])},
        "alarmed": {"x": _plain(across[alarmed]), "y": _plain(up[alarmed])},
        "radii": _plain(np.sqrt(pca.t2_limit * pca.variances[:2])),
    }


def _plain(values: Floats) -> list[float | None]:
    return [float(f"{value:.4g}") if np.isfinite(value) else None for value in values.tolist()]


def _size(count: float) -> str:
    power = min(int(np.log10(max(count, 1))) // 3, 4)
    return f"{figure(count / 1000**power)} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"
