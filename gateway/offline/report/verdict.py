"""The report's answer in plain sentences. Alarms and bytes are judged apart, so that neither can excuse the other."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gateway.durations import DAY, span
from gateway.names import listed
from gateway.offline.report.backtest import Backtest, Episode, Setup
from gateway.offline.report.incidents import Incident
from gateway.offline.report.later import Later
from gateway.offline.report.phrases import Calendar, counted, figure, size
from gateway.offline.report.trials import WEAK, Sensor, Trials
from gateway.offline.report.uplink import Cost, Framed
from gateway.records import SECOND
from gateway.units import units_of

Tone = Literal["good", "warn", "bad"]
TONES: list[Tone] = ["good", "warn", "bad"]

# Where a figure begins to call for care, and where it becomes bad.
_IN_ALARM = (0.05, 0.25)  # share of readings
_ALARMS = (1, 7)  # for each device and week; without times, for each 10,000 readings
_WEAK_SENSORS = (0, 0.5)  # their share
_OF_FLOATS = (0.5, 1)  # a frame's bytes, over those of its values in float32
ROUGH = 0.1  # of its range, by which a value may come back wrong
_NAMED = 6

_HEADLINES: dict[Tone, str] = {
    "good": "Deploy it.",
    "warn": "Deploy it with care.",
    "bad": "Do not deploy it yet.",
}


@dataclass(frozen=True)
class Point:
    tone: Tone
    text: str


@dataclass(frozen=True)
class Verdict:
    alarms: list[Point]
    bytes: list[Point]

    @property
    def headline(self) -> Point:
        """Bytes alone never stop a deployment, since the alarms are worth having whatever the link carries."""
        alarms, sent = worst(self.alarms), worst(self.bytes)
        if alarms == "good" and sent != "good":
            return Point("warn", "Deploy it for its alarms, but look at its bytes.")
        return Point(alarms, _HEADLINES[alarms])


def worst(points: Iterable[Point]) -> Tone:
    return max((point.tone for point in points), key=TONES.index)


def alarm_points(setup: Setup, later: Later, test: Backtest, trials: Trials, calendar: Calendar) -> list[Point]:
    points = [_alarms(setup, test, calendar), *_devices(setup, test, calendar), *_incidents(setup, test)]
    return [*points, *_sensors(setup, trials), *_data(later, test, setup.timed)]


def byte_points(channels: Sequence[str], framed: Framed, as_json: Cost, as_floats: Cost, timed: bool) -> list[Point]:
    text = f"It sends {size(framed.each)} a reading" + f", or {size(framed.monthly)} a month" * timed
    text += f". That is {framed.each / as_json.each:.1%} of the readings as JSON"
    points = [Point(bytes_tone(framed, as_floats), f"{text}, and {framed.each / as_floats.each:.0%} of bare float32.")]
    ranked = np.argsort(-framed.roughness).tolist()
    if rough := rough_channels(framed):
        names = listed((f"{channels[at]} ({framed.roughness[at]:.0%})" for at in ranked[:rough]), _NAMED)
        return [*points, Point("warn", f"Some values come back wrong by much of their channel's range: {names}.")]
    text = f"Values came back within {framed.roughness.max():.1%} of their channel's range."
    return [*points, Point("good", text)]


def bytes_tone(framed: Framed, as_floats: Cost) -> Tone:
    return _tone(framed.each / as_floats.each, _OF_FLOATS)


def rough_channels(framed: Framed) -> int:
    return int(np.count_nonzero(framed.roughness > ROUGH))


def alarm_rate(test: Backtest, timed: bool, device: int | slice = slice(None)) -> tuple[float, str]:
    """Of the alarms outside known incidents."""
    count, watched = float(np.sum(test.counts[device])), float(np.sum(test.watched[device]))
    if timed and watched:
        return count * 7 * DAY / watched, "a week" + " for each device" * (test.devices > 1)
    return count * 10_000 / max(float(np.sum(test.readings[device])), 1), "per 10,000 readings"


def alarms_tone(test: Backtest, timed: bool, device: int | slice = slice(None)) -> Tone:
    share = float(np.sum(test.in_alarm[device])) / max(float(np.sum(test.readings[device])), 1)
    # A count of rare events varies by its square root, so that much is put down to chance.
    count = max(int(np.sum(test.counts[device])), 1)
    by_rate = _tone(alarm_rate(test, timed, device)[0] * (1 - count**-0.5), _ALARMS)
    return max(by_rate, _tone(share, _IN_ALARM), key=TONES.index)


def ranked_devices(test: Backtest, timed: bool) -> list[tuple[int, Tone]]:
    """Those with alarms outside known incidents, the worst first."""
    tones = {device: alarms_tone(test, timed, device) for device in np.flatnonzero(test.counts).tolist()}
    share = test.in_alarm / np.maximum(test.readings, 1)
    return sorted(tones.items(), key=lambda each: (-TONES.index(each[1]), -share[each[0]]))


def first_catch(incident: Incident, test: Backtest) -> Episode | None:
    return next((alarm for alarm in test.alarms if incident.covers(alarm.device, alarm.start)), None)


def _tone(value: float, limits: tuple[float, float]) -> Tone:
    return "good" if value <= limits[0] else "warn" if value <= limits[1] else "bad"


def _alarms(setup: Setup, test: Backtest, calendar: Calendar) -> Point:
    outside = " outside the known incidents" * bool(setup.incidents)
    if not (alarms := test.unexplained):
        return Point("good", f"It raises no alarm in {counted(int(test.readings.sum()), 'reading')}{outside}.")
    (rate, unit), tone = alarm_rate(test, setup.timed), alarms_tone(test, setup.timed)
    text = f"It raises {counted(len(alarms), 'alarm')}{outside}, or {figure(rate, 2)} {unit}, "
    text += f"and is in alarm for {test.alarmed_share:.1%} of the readings."
    return Point(tone, text if tone == "good" else text + _if_real(setup, alarms, calendar))


def _if_real(setup: Setup, alarms: list[Episode], calendar: Calendar) -> str:
    """How to declare the longest of some alarms a catch."""
    if not setup.timed:
        return ""
    last, names = setup.recording.time_at(-1), setup.recording.names
    longest = max(alarms, key=lambda alarm: (last if alarm.end is None else alarm.end) - alarm.start)
    end = "" if longest.end is None else calendar.flag(longest.end + SECOND)
    period = f"{names[longest.device]}=" * (len(names) > 1) + f"{calendar.flag(longest.start)}..{end}"
    text = f" The {'longest' if len(alarms) > 1 else 'alarm'} is on {longest.channel or 'the whole device'}."
    return f"{text} If its chart shows a real fault, count it as a catch with --incident {shlex.quote(period)}"


def _devices(setup: Setup, test: Backtest, calendar: Calendar) -> Iterator[Point]:
    """One bad device is lost in a fleet's average."""
    ranked = [(device, tone) for device, tone in ranked_devices(test, setup.timed) if tone != "good"]
    if ranked and test.devices > 1:
        names, counts, share = setup.recording.names, test.counts, test.in_alarm / np.maximum(test.readings, 1)
        each = (
            f"{names[at]} ({counted(counts[at], 'alarm')}, in alarm {share[at]:.0%} of the time)" for at, _ in ranked
        )
        text = f"Look at {len(ranked)} of the {test.devices:,} devices first: {listed(each, _NAMED)}."
        (device, tone), *_ = ranked
        if alarms_tone(test, setup.timed) == "good":
            text += _if_real(setup, [alarm for alarm in test.unexplained if alarm.device == device], calendar)
        yield Point(tone, text)


def _incidents(setup: Setup, test: Backtest) -> Iterator[Point]:
    caught, standing, missed = [], [], []
    for incident in setup.incidents:
        earlier = (alarm for alarm in test.alarms if incident.devices[alarm.device] and alarm.start < incident.start)
        if alarm := first_catch(incident, test):
            caught.append(f"{incident.text} after {span((alarm.start - incident.start) / SECOND)}")
        elif any(alarm.end is None or alarm.end > incident.start for alarm in earlier):
            standing.append(incident.text)
        else:
            missed.append(incident.text)
    total = counted(len(setup.incidents), "known incident")
    if caught:
        yield Point("good", f"It catches {len(caught)} of {total}: {listed(caught, _NAMED)}.")
    if standing:
        text = f"An alarm was already standing at the start of {listed(standing, _NAMED)}."
        yield Point("warn", f"{text} If that was an early warning, begin the period before it.")
    if missed:
        tone: Tone = "bad" if 2 * len(missed) > len(setup.incidents) else "warn"
        yield Point(tone, f"It misses {len(missed)} of {total}: {listed(missed, _NAMED)}.")


def _sensors(setup: Setup, trials: Trials) -> Iterator[Point]:
    tried = [sensor for sensor in trials.sensors if sensor.tried]

    def described(sensor: Sensor) -> str:
        (unit,), drift = units_of([sensor.name], setup.units), sensor.tallies["drift"]
        missed = sensor.tried and drift.usual_size == np.inf
        amount = f"{figure(sensor.drift_end if missed else sensor.blindness * sensor.sd, 2)} {unit or ''}".strip()
        return f"{sensor.name} ({'missed at' if missed else 'caught at' if sensor.tried else 'not before'} {amount})"

    if not tried:
        yield Point("warn", "No fault could be tried, since the data has no stretch that is long and free of alarms.")
    if weak := trials.weak:
        text = f"In {len(weak)} of {len(trials.sensors)} sensors, a slow drift goes further than {WEAK:g} standard "
        text += f"deviations unseen: {listed(map(described, weak), _NAMED)}. Do not count on it for those."
        yield Point(_tone(len(weak) / len(trials.sensors), _WEAK_SENSORS), text)
    elif tried:
        every = "every sensor" if len(tried) == len(trials.sensors) else f"the {len(tried)} sensors that were tried"
        yield Point("good", f"It catches a slow drift in {every}. The least sensitive is {described(tried[0])}.")


def _data(later: Later, test: Backtest, timed: bool) -> Iterator[Point]:
    if later.certain:
        yield Point("warn", "These are the readings that it was fitted on, so they flatter it. Test it on later ones.")
    elif 2 * later.doubtful > len(later.recording):
        text = f"{later.doubtful / len(later.recording):.0%} of these readings are from the training period."
        yield Point("warn", f"{text} If it was fitted on them, they flatter it.")
    if timed and (longest := float(test.watched.max())) < 0.95 * DAY:
        yield Point("warn", f"The data covers only {span(longest)}, so it cannot show how a day's changes affect it.")
