"""The report's answer, in a few plain sentences."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gateway.durations import DAY, span
from gateway.model import Model
from gateway.offline.report.backtest import Backtest
from gateway.offline.report.later import Later
from gateway.offline.report.trials import Trials
from gateway.pca.projection import POORLY_EXPLAINED, Pca

Tone = Literal["good", "warn", "bad"]

# Where a figure begins to call for care, and where it becomes bad.
_IN_ALARM = (0.05, 0.25)  # share of readings
_ALARMS = (1, 10)  # for each device and day; without times, for each 10,000 readings
_MISSED = (0.25, 0.6)  # share of the largest bias
_OVER_LIMIT = 0.1  # share of readings; a poor fit costs bytes and raises no alarm, so it is never bad
_FEW_PLACES = 10

_HEADLINES: dict[Tone, str] = {
    "good": "This model does well on this data.",
    "warn": "This model needs care: read the points below.",
    "bad": "Do not rely on this model until you can explain the points below.",
}


@dataclass(frozen=True)
class Point:
    tone: Tone
    text: str


def judge(model: Model, later: Later, test: Backtest, trials: Trials, timed: bool) -> list[Point]:
    """The headline, then the points behind it."""
    points = [_alarms(test, timed), _catches(trials), _scores(model.pca), _fit(test)]
    if later.doubt:
        points.insert(0, Point("warn", f"{later.doubt} Run the report on later data."))
    elif timed and test.watched < DAY * test.devices:
        covered = span(test.watched / test.devices)
        text = f"The data covers only {covered}, so it cannot show how the model copes with a day's changes."
        points.append(Point("warn", text))
    worst = max((point.tone for point in points), key=list(_HEADLINES).index)
    return [Point(worst, _HEADLINES[worst]), *points]


def alarm_rate(test: Backtest, timed: bool) -> tuple[float, str]:
    if timed and test.watched:
        return len(test.alarms) * DAY / test.watched, "a day" + " for each device" * (test.devices > 1)
    return len(test.alarms) * 10_000 / len(test.readings), "per 10,000 readings"


def figure(value: float, digits: int = 3) -> str:
    """Significant digits, with an exponent only where it is needed."""
    if np.isnan(value):
        return "\N{EN DASH}"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"


def _tone(value: float, limits: tuple[float, float]) -> Tone:
    return "good" if value <= limits[0] else "warn" if value <= limits[1] else "bad"


def _alarms(test: Backtest, timed: bool) -> Point:
    if not test.alarms:
        return Point("good", f"It raises no alarm in {len(test.readings):,} readings.")
    (rate, unit), share = alarm_rate(test, timed), test.alarmed_share
    tone = max(_tone(rate, _ALARMS), _tone(share, _IN_ALARM), key=list(_HEADLINES).index)
    count = f"{len(test.alarms):,} alarm{'s' * (len(test.alarms) > 1)}"
    text = f"It raises {count}, or {figure(rate, 2)} {unit}, and is in alarm for {share:.1%} of the readings."
    advice = " If nothing was wrong then, fit again on data that covers those conditions, or try --sensitivity low."
    return Point(tone, text + advice * (tone != "good"))


def _catches(trials: Trials) -> Point:
    if not trials.places:
        return Point("warn", "No fault could be tried, since the data has no stretch that is long and free of alarms.")
    caught = len(trials.tallies[0].delays)
    text = f"It catches {caught} of {trials.places} injected biases of two standard deviations."
    if (tone := _tone(1 - caught / trials.places, _MISSED)) != "good":
        text += " A fault shows only in a channel that others move with: add related channels, or fit on more data."
    elif trials.places < _FEW_PLACES:
        tone, text = "warn", f"{text} That is too few trials to go by; give it more healthy data."
    return Point(tone, text)


def _scores(pca: Pca) -> Point:
    # Not the share of the whole variance: a few channels can hold nearly all of that.
    typical = float(np.nanmean(pca.channel_explained))
    text = f"Its {pca.k} score{'s' * (pca.k > 1)} held {typical:.0%} of the average channel's variance in training."
    if typical >= POORLY_EXPLAINED:
        return Point("good", text)
    return Point("warn", f"{text} Values rebuilt upstream will be rough: raise --components, or set --bound.")


def _fit(test: Backtest) -> Point:
    text = f"Q is over its limit in {test.over_limit:.1%} of these readings, against 1% in training."
    if test.over_limit <= _OVER_LIMIT:
        return Point("good", text)
    return Point("warn", f"{text} That costs bytes and makes the Q charts less useful. Fit on more varied data.")
