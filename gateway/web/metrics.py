"""Prometheus metrics, built from `Stats` when scraped."""

from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.detect.findings import Kind
from gateway.health import Health
from gateway.web.device_metrics import device_metrics
from gateway.web.stats import Histogram, ModelStatus, Stats

PREFIX = "pca_gateway_"


class GatewayCollector(Collector):
    def __init__(self, stats: Stats, health: Health, most_devices: int) -> None:
        self._stats, self._health, self._most_devices = stats, health, most_devices

    def collect(self) -> Iterator[Metric]:
        stats, health = self._stats, self._health
        ready, (condition, _) = health.ready and health.alive, health.verdict
        yield _family("info", "The program's version.", {stats.version: 1}, "version")
        yield _family("ready", "1 while subscribed and able to store readings.", ready)
        yield _family("scoring", "1 while readings are being scored.", condition == "scoring")
        yield _family("condition", "1 for what the gateway is doing.", {condition: 1}, "condition")
        models = stats.board.models()
        yield _family("model_version", "The active version.", {each.name: each.version for each in models}, "model")
        yield from _models(stats.models)

        yield _family("messages_received_total", "Messages on the input topic.", stats.messages)
        yield _family("payload_received_bytes_total", "Their payloads.", stats.payload_bytes)
        yield _family("messages_rejected_total", "Messages that gave no reading.", stats.rejected, "reason")
        yield _family("messages_ignored_total", "Messages in good order that hold none.", stats.ignored, "reason")
        yield _family("readings_scored_total", "Readings scored and stored.", stats.scored)
        yield _family("readings_repeated_total", "Readings dropped because they had come before.", stats.repeated)
        yield _family("readings_odd_time_total", "Readings scored despite an odd time.", stats.odd_times, "kind")
        if stats.last_scored is not None:
            yield _family("last_scored_timestamp_seconds", "When a reading was last scored.", stats.last_scored)
        yield _histogram("q_ratio", "Q over the model's limit.", stats.q_ratios)
        yield _histogram("reading_delay_seconds", "From a reading's own time to its commit.", stats.delays)

        # From zero, since `increase` cannot see the step with which a series begins.
        raised = dict.fromkeys(get_args(Kind), 0) | dict(stats.board.log.raised)
        yield _family("alarms_raised_total", "Alarms and advisories raised.", raised, "kind")
        yield _family("devices", "Devices in each condition.", stats.devices, "condition")
        yield from device_metrics(stats.board, PREFIX, self._most_devices, ready)

        yield _family("readings_sent_total", "Readings whose scores the broker accepted.", stats.readings_sent)
        yield _family("frames_sent_total", "Score frames that the broker accepted.", stats.frames_sent)
        yield _family("frame_sent_bytes_total", "Their payloads.", stats.frame_bytes_sent)
        yield _family("outbox_frames", "Frames waiting to be accepted.", stats.outbox_frames)
        yield _family("outbox_bytes", "Their payloads.", stats.outbox_bytes)
        yield _family("outbox_alarms", "Alarm events waiting to be accepted.", stats.outbox_alarms)
        yield _family("losses_total", "Losses since the state folder was made.", stats.losses, "cause")

        failing = {each.name: bool(each.problem) for each in health.notifications}
        yield _family("notification_failing", "1 while a service's last attempt has failed.", failing, "service")
        for name, field, text in (
            ("notifications_waiting", "waiting", "Raises and clears that it has not been told of."),
            ("notifications_sent_total", "sent", "Messages that it accepted."),
            ("notification_failures_total", "failures", "Attempts that failed."),
        ):
            yield _family(name, text, {each.name: getattr(each, field) for each in health.notifications}, "service")

        for name, field, text in (
            ("broker_connected", "connected", "1 while connected."),
            ("mqtt_received_bytes_total", "bytes_in", "All MQTT packets received, without TLS and TCP."),
            ("mqtt_sent_bytes_total", "bytes_out", "All MQTT packets sent, without TLS and TCP."),
            ("publishes_refused_total", "refusals", "Messages that the broker refused; they are kept."),
        ):
            yield _family(name, text, {role: getattr(each, field) for role, each in stats.brokers.items()}, "broker")


def _histogram(name: str, text: str, histogram: Histogram) -> Metric:
    bounds = [*map(str, histogram.bounds.tolist()), "+Inf"]
    buckets = list(zip(bounds, histogram.counts.cumsum().tolist(), strict=True))
    return HistogramMetricFamily(PREFIX + name, text, buckets, histogram.sum)


def _models(models: list[ModelStatus]) -> Iterator[Metric]:
    stale, troubled = ({each.name: bool(getattr(each, key)) for each in models} for key in ("stale", "problem"))
    yield _family("model_stale", "1 while most readings are over the model's Q limit.", stale, "model")
    yield _family("model_problem", "1 while a version cannot be loaded or fitted.", troubled, "model")
    learned = {each.name: each.learning[0] / each.learning[1] for each in models if each.learning}
    yield _family("model_learned_ratio", "How far a first model is from being fitted.", learned, "model")
    marks = [mark for each in models for mark in each.shadow]
    for name, field, text in (
        ("shadow_over_limit_ratio", "over_limit", "Readings over the Q limit"),
        ("shadow_error_ratio", "error", "Reconstruction error in standard deviations"),
        ("shadow_reading_bytes", "bytes_per_reading", "Frame bytes for each reading"),
    ):
        values = {mark.model: getattr(mark, field) for mark in marks}
        yield _family(name, f"{text}, for a candidate and the active version.", values, "version")


def _family(name: str, text: str, values: float | Mapping[str, float], label: str = "") -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    if not isinstance(values, Mapping):
        return kind(PREFIX + name, text, value=values)
    family = kind(PREFIX + name, text, labels=[label])
    for key, value in sorted(dict(values).items()):  # copied at once, as the service may be adding a key
        family.add_metric([key], value)
    return family
