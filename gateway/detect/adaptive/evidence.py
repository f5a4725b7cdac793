"""The evidence of each kind of alarm: what its event says, and what shows afterwards that its fault is still there."""

import math

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import WILDEST, Baseline
from gateway.detect.adaptive.charts import (
    JUMP,
    LEVEL,
    NOISE,
    NOVELTY,
    OUTSIDE,
    RESIDUAL,
    SURPRISE,
    WHOLE,
    Charts,
    Measured,
)
from gateway.detect.adaptive.isolation import EXAMINED, Diagnosis
from gateway.detect.adaptive.mixture import Expected
from gateway.detect.adaptive.states import Standing, Trip
from gateway.detect.adaptive.tiles import Singles
from gateway.detect.findings import Finding, Statistic, Suspect
from gateway.records import Bools, Floats

_NAMES = {NOISE: "noise index", OUTSIDE: "share of range outside", RESIDUAL: "residual", JUMP: "jump ratio"}


def raising(
    baseline: Baseline, charts: Charts, slot: str, found: Diagnosis, trip: Trip, values: Floats, corrected: Bools
) -> Finding:
    """In the channels' own units. `values` are those of the block that shows the fault, as the sensors gave them."""
    suspects = []
    for channel, *both in zip(found.channels, found.observed, found.expected, strict=True):
        observed, expected = (baseline.mean[channel] + baseline.scale[channel] * np.array(both)).tolist()
        if corrected[channel]:
            observed, expected = float(values[channel]), float(values[channel]) - (observed - expected)
        clipped = abs(both[0]) >= WILDEST
        suspects.append(Suspect(channel, float(values[channel]) if clipped else observed, expected))
    name = ("surprise", "novelty")[trip.channel] if trip.chart == WHOLE else _NAMES.get(trip.chart, "mean residual")
    unit = float(baseline.scale[trip.channel]) if trip.chart < LEVEL.stop or trip.chart == RESIDUAL else 1.0
    seconds = float(charts.lengths[trip.chart, trip.channel]) * baseline.pace.step
    statistic = Statistic(name, abs(trip.value) * unit, trip.limit * unit, seconds)
    return Finding(-1, slot, found.kind, tuple(suspects), statistic=statistic)


def escalation(baseline: Baseline, alarm: Standing, values: Floats) -> Finding:
    first, *rivals = alarm.channels
    observed, scale = float(values[first]), float(baseline.scale[first])
    suspects = [Suspect(first, observed, observed - alarm.size * scale)]
    suspects += [Suspect(each, float(values[each]), np.nan) for each in rivals]
    statistic = Statistic("size", abs(alarm.size) * scale, tuning.WORSE * abs(alarm.first_size) * scale)
    return Finding(-1, alarm.worse_slot, "bias", tuple(suspects), statistic=statistic, worse=True)


def standing(found: Diagnosis, charts: Charts, device: int, limits: Singles) -> Standing:
    """The alarm for a diagnosis, with its tolerance for the value that `followed` gives."""
    channel = (found.channels or [0])[0]
    alarm = Standing(found.kind, found.channels or [0], 0.0, origin=found.origin, blocks=EXAMINED * found.blocks)
    match found.kind:
        case "bias":
            alarm.size = alarm.published_size = found.observed[0] - found.expected[0]
            alarm.tolerance = math.copysign(max(found.tolerance, 1e-6), alarm.size)
            alarm.first_size = math.copysign(max(abs(alarm.size), 2 * abs(alarm.tolerance)), alarm.size)
            alarm.last = alarm.size if found.origin else None
        case "noise":  # about the median change of a channel whose chart is at its limit
            alarm.tolerance = (
                1.4
                * math.sqrt(math.expm1(limits[NOISE, channel]))
                * float((charts.change * charts.loudness[device])[channel])
            )
        case "spike":
            alarm.tolerance = float(limits[RESIDUAL, channel])
        case "drift":  # weather comes and goes, so it must have been back for days
            alarm.tolerance = float(limits[OUTSIDE, channel]) / 100
        case _:
            at = SURPRISE if found.kind == "process" else NOVELTY
            alarm.tolerance = float(limits[at] + charts.neutral[at]) / 2
    return alarm


def adopted(baseline: Baseline, finding: Finding, charts: Charts, device: int, limits: Singles) -> Standing:
    """An alarm that another detector raised. Its event says how large the fault was."""
    channel = int(finding.slot.split(":")[1])
    limit = float(limits[1, channel])
    size = sum(each.observed - each.expected for each in finding.suspects[:1]) / baseline.scale[channel]
    size = float(np.nan_to_num(size)) or limit
    found = Diagnosis(finding.kind, [channel], [size], [0.0], 0.0, min(abs(size), limit) / 2, tuning.WINDOW)
    return standing(found, charts, device, limits)


def followed(alarm: Standing, expected: Expected, measured: Measured) -> Singles:
    """(depth, devices) the value that tells whether an alarm's fault is still there."""
    channel = alarm.channels[0]
    match alarm.kind:
        case "bias":
            return expected.residual[:, :, channel]
        case "noise":
            return measured.changes[-len(expected.mode) :, :, channel]
        case "process":
            return expected.surprise
    at = {"novel": NOVELTY, "spike": (RESIDUAL, channel)}.get(alarm.kind, (OUTSIDE, channel))
    return measured.statistics[:, :, *at]
