"""The Prometheus series of single devices. Only the worst devices get them, so their number is bounded."""

import math
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from gateway.detect.alarms import Alarm
from gateway.web.board import HOLD, Board, Device
from gateway.web.traces import Trace

# For each device.
_MOST_SCORES, _MOST_ALARMS, _MOST_SUSPECTS = 5, 5, 3

# Each has the label `device`, and these.
_FAMILIES = {
    "condition": ("1 for the device's condition.", "condition", "model"),
    "shelved": ("1 while the device's alarms are shelved.",),
    "alarm": ("1 for an active alarm, 0 for a minute after it clears.", "kind", "severity", "channel"),
    "reading_age_seconds": ("Since the device's newest reading was scored.",),
    "band_ratio": ("How far the furthest channel is from its expected value; 1 is the edge of the normal band.",),
    "q_ratio": ("Q over the model's limit, in the newest readings.",),
    "q_peak_ratio": ("The highest Q of the last minute, over the model's limit.",),
    "t2_ratio": ("T2 over the model's limit, in the newest readings.",),
    "t2_peak_ratio": ("The highest T2 of the last minute, over the model's limit.",),
    "score": ("A score of the newest reading.", "component"),
    "channel_observed": ("The mean of the newest few readings of a channel that an alarm names.", "channel"),
    "channel_expected": ("What the detector expected of that.", "channel"),
    "channel_band": ("How far the normal band reaches on each side of the expected value.", "channel"),
}
_Sample = tuple[str, float, *tuple[str, ...]]  # family, value, labels


def device_metrics(board: Board, prefix: str, most: int, listening: bool) -> Iterator[Metric]:
    devices = board.devices()
    kept = board.worst(devices, most)
    omitted = GaugeMetricFamily(
        prefix + "devices_omitted", "Devices beyond --metrics-devices, which have no series.", labels=["alarmed"]
    )
    troubled = sum(device.in_trouble for device in devices) - sum(device.in_trouble for device in kept)
    omitted.add_metric(["true"], troubled)
    omitted.add_metric(["false"], len(devices) - len(kept) - troubled)
    yield omitted

    families = {
        name: GaugeMetricFamily(f"{prefix}device_{name}", text, labels=["device", *labels])
        for name, (text, *labels) in _FAMILIES.items()
    }
    cleared: dict[str, list[Alarm]] = defaultdict(list)
    for alarm in board.log.ended(HOLD):
        cleared[alarm.raised.device].append(alarm)
    for device in kept:
        alarms = [*reversed(device.alarms), *cleared[device.name]]
        samples = list(_state(device, alarms))
        if trace := board.trace(device):
            samples.append(("reading_age_seconds", round(board.clock() - trace.time, 1)))
            if device.condition != "stopped":
                samples += _measures(trace, alarms, current=listening and device.reporting)
        for name, value, *labels in samples:
            if not math.isnan(value):
                families[name].add_metric([device.name, *labels], value)
    yield from families.values()


def _state(device: Device, alarms: list[Alarm]) -> Iterator[_Sample]:
    yield "condition", 1, device.condition, device.model
    if device.shelved:
        yield "shelved", 1
    series: dict[tuple[str, str, str], bool] = {}
    # Active ones first, and of those the advisories last, so that the cap takes what matters least.
    for alarm in sorted(alarms, key=lambda each: (each.cleared is not None, each.raised.severity == "advisory")):
        if alarm.shelved and not device.shelved:
            continue  # an alert rule can tell only the shelf of a whole device
        event = alarm.raised
        series.setdefault(
            (event.kind, event.severity, event.channels[0].name if event.channels else ""), not alarm.cleared
        )
    for labels, active in list(series.items())[:_MOST_ALARMS]:
        yield "alarm", active, *labels


def _measures(trace: Trace, alarms: list[Alarm], current: bool) -> Iterator[_Sample]:
    for name, newest, peak in zip(("q", "t2"), trace.ratios, trace.recent_peaks, strict=True):
        # A slow device's newest reading may be older than a minute.
        yield f"{name}_peak_ratio", newest if current and math.isnan(peak) else peak
        if current:
            yield f"{name}_ratio", newest
    if not current:
        return
    yield "band_ratio", trace.band_ratio
    for at, score in enumerate(trace.scores[:_MOST_SCORES].tolist()):
        yield "score", score, str(at + 1)
    channels = trace.model.channels
    named = dict.fromkeys(each.name for alarm in alarms for each in alarm.raised.channels if each.name in channels)
    for name in list(named)[:_MOST_SUSPECTS]:
        at = channels.index(name)
        yield "channel_observed", trace.observed[at], name
        yield "channel_expected", trace.expected[at], name
        yield "channel_band", trace.half_width[at], name
