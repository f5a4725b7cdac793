"""The three Grafana dashboards. Write them out with `python -m deploy.grafana.generate`."""

from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders.common import TableSortByFieldState
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.panels import (
    figure,
    graph,
    listing,
    mappings,
    new_dashboard,
    properties,
    ratio_graph,
    timeline,
    variable,
)
from deploy.grafana.queries import CONDITIONS, GATEWAYS, averaged, condition, highest, metric, rate, total

FOLDER = Path(__file__).with_name("dashboards")

_ALARM_STATES = {1: ("active", "red"), 0: ("just cleared", "yellow")}
_DEVICE = 'device="$device"'
_FAULTS = 'severity!="advisory"'
_TO_DEVICE = {
    "title": "Show this device",
    "url": "/d/pca-gateway-device?var-device=${__data.fields.Device:percentencode}"
    "&var-gateway=${__data.fields.Gateway:percentencode}&${datasource:queryparam}&${__url_time_range}",
}


def scoring() -> Any:
    query = f'min({metric("scoring")} or 0 * up{{job="pca-gateway", {GATEWAYS}}})'
    panel = figure("Scoring", "Whether every chosen gateway is up and scoring readings.", "none", query)
    return panel.mappings(mappings({0: ("NO", "red"), 1: ("yes", "green")}))


def bytes_saved() -> Any:
    # Reading for reading, so that a dead uplink does not count as a saving.
    sent = f"({total('frame_sent_bytes_total')} / ({total('readings_sent_total')} > 0))"
    received = f"({total('payload_received_bytes_total')} / ({total('readings_scored_total')} > 0))"
    text = "How much smaller a reading's scores are than its payload, over the time range."
    return figure("Bytes saved", text, "percentunit", f"1 - {sent} / {received}").decimals(1)


def fleet() -> list[Any]:
    def census(title: str, text: str, conditions: str, red_from: float | None = None) -> Any:
        series = metric("devices", f'condition=~"{conditions}"')
        return figure(title, text, "none", f"sum({series})", red_from)

    by_device = "max by (instance, device)"
    off = metric("device_band_ratio")
    return [
        scoring(),
        census("In alarm", "Devices with any alarm but silence. Advisories do not count.", "alarm|degraded", 1),
        census("Silent", "Devices that have stopped sending readings.", "silent", 1),
        census("Devices", "Devices in any condition.", ".+"),
        figure(
            "Not listed",
            "Devices beyond --metrics-devices. They are the healthiest, and the live page has them.",
            "none",
            f"sum({metric('devices_omitted')})",
        ),
        bytes_saved(),
        listing(
            "Devices, worst first",
            "By condition, then by how far the furthest channel is from expected. 1× is the edge of its normal band.",
            {"device": "Device", "instance": "Gateway"},
            {
                "Condition": f"{by_device} ({condition()})",
                "From expected": f"{by_device} ({off})",
                "Last reading": f"{by_device} ({metric('device_reading_age_seconds')})",
            },
            width=12,
            height=11,
        )
        .sort_by([TableSortByFieldState().display_name(name).desc(True) for name in ("Condition", "From expected")])
        .override_by_name("Device", properties(links=[_TO_DEVICE], unit="string"))
        .override_by_name("Condition", properties(mappings=mappings(CONDITIONS), cell={"type": "color-text"}))
        .override_by_name("From expected", properties(unit="suffix:×", decimals=1))
        .override_by_name("Last reading", properties(unit="s", decimals=0)),
        listing(
            "Active alarms",
            "Alarms and advisories, with the most suspect channel.",
            {"device": "Device", "kind": "Kind", "channel": "Channel", "severity": "Severity", "instance": "Gateway"},
            {"": f"{metric('device_alarm')} == 1"},
            width=12,
            height=11,
        ).override_by_name("Device", properties(links=[_TO_DEVICE], unit="string")),
        timeline(
            "Alarms over time",
            "A row for each device that was in alarm during the time range.",
            {"{{device}} on {{instance}}": f"{by_device} ({highest(metric('device_alarm', _FAULTS))})"},
            _ALARM_STATES,
        ).per_page(10),
        ratio_graph(
            "Furthest from expected",
            "The ten devices furthest off on average. 1× is the edge of the normal band; a slow fault climbs past it.",
            {"{{device}}": f"{averaged(off)} and topk(10, avg_over_time({off}[$__range] @ end()))"},
        ),
        graph(
            "Devices by condition",
            "Every device counts here, listed or not.",
            "none",
            {"{{condition}}": f"sum by (condition) ({metric('devices')})"},
        ),
    ]


def device() -> list[Any]:
    def own(name: str, by: str = "") -> str:
        return f"max by ({by}) ({metric(f'device_{name}', _DEVICE)})"

    def ratios(name: str) -> dict[str, str]:
        peak = highest(metric(f"device_{name}_peak_ratio", _DEVICE))
        return {"when scraped": own(f"{name}_ratio"), "highest of the last minute": f"max({peak})"}

    state = f"max({condition(_DEVICE)})"
    observed, expected, band = (own(f"channel_{name}", "channel") for name in ("observed", "expected", "band"))
    alarms = f"max by (kind, channel, severity) ({highest(metric('device_alarm', _DEVICE))})"
    off = "How far its furthest channel is from expected. 1× is the edge of the normal band."
    return [
        figure("Condition", "As the gateway judges it now.", "none", state).mappings(mappings(CONDITIONS)).span(8),
        figure("From expected", off, "suffix:×", own("band_ratio")).span(8).decimals(1),
        figure("Last reading", "The time since one was scored.", "s", own("reading_age_seconds")).span(8),
        timeline(
            "Alarms",
            "By kind and most suspect channel. A fault that has grown has a second, critical row.",
            {"{{kind}} {{channel}}, {{severity}}": alarms},
            _ALARM_STATES,
        ),
        graph(
            "Suspect channels",
            "Channels that an alarm names, in their own units, and what the detector expected. Empty while healthy.",
            "none",
            {"{{channel}} measured": observed, "{{channel}} expected": expected},
        ).no_value("no suspects"),
        graph(
            "Measured minus expected",
            "How far off each suspect channel is, in its own units, and the edges of its normal band.",
            "none",
            {
                "{{channel}}": f"{observed} - {expected}",
                "{{channel}} upper edge": band,
                "{{channel}} lower edge": f"-{band}",
            },
        ).no_value("no suspects"),
        ratio_graph(
            "Furthest from expected",
            f"{off} A slow fault shows here before its alarm.",
            {"furthest channel": f"max({averaged(metric('device_band_ratio', _DEVICE))})"},
            width=24,
        ),
        ratio_graph(
            "Q over its limit",
            "How badly readings fit the model. Only the textbook method raises alarms on it.",
            ratios("q"),
        ),
        ratio_graph("T² over its limit", "How far the device is from its usual operating point.", ratios("t2")),
        graph(
            "Scores",
            "The numbers sent upstream, as of each scrape.",
            "none",
            {"score {{component}}": own("score", "component")},
            width=24,
        ),
    ]


def gateway() -> list[Any]:
    def delay(share: float) -> str:
        return f"histogram_quantile({share}, {rate('reading_delay_seconds_bucket', 'le, instance')})"

    return [
        scoring(),
        figure("Readings", "Scored in the time range.", "short", total("readings_scored_total")),
        bytes_saved(),
        figure("Sent", "Score payloads sent in the time range.", "decbytes", total("frame_sent_bytes_total")),
        figure("Backlog", "Scores that wait for the broker.", "decbytes", f"sum({metric('outbox_bytes')})"),
        figure("Losses", "Of any cause, in the time range.", "short", total("losses_total"), red_from=0.5).decimals(0),
        listing(
            "Models",
            "The active version of each. A stale model has a candidate that waits to be promoted.",
            {"instance": "Gateway", "model": "Model"},
            {
                "Version": f"max by (instance, model) ({metric('model_version')})",
                "Stale": f"max by (instance, model) ({metric('model_stale')})",
            },
            width=8,
        ).override_by_name("Stale", properties(unit="bool_yes_no")),
        listing(
            "Gateways",
            "What each is doing. One that is down is not listed.",
            {"instance": "Gateway", "condition": "Condition", "version": "Program"},
            {"": f"{metric('condition')} * on (instance) group_left (version) {metric('info')}"},
            width=8,
        ),
        listing(
            "Alerts",
            "Prometheus's alerts that are firing now.",
            {"alertname": "Alert", "device": "Device", "instance": "Gateway"},
            {"": f'ALERTS{{alertname=~"PcaGateway.+", alertstate="firing", {GATEWAYS}}}'},
            width=8,
        ),
        graph(
            "Rates",
            "Messages in, readings scored, and readings whose scores the broker accepted.",
            "cps",
            {
                "received": rate("messages_received_total"),
                "scored": rate("readings_scored_total"),
                "sent": rate("readings_sent_total"),
                "repeats dropped": rate("readings_repeated_total"),
            },
        ),
        graph(
            "Rejections and losses",
            "Messages that gave no reading, by reason, and losses by cause. The gateway's log has examples.",
            "cps",
            {
                "rejected: {{reason}}": rate("messages_rejected_total", "reason"),
                "lost: {{cause}}": rate("losses_total", "cause"),
            },
        ),
        graph(
            "Bytes",
            "Payloads in and out, and all that MQTT sent to each broker, without TLS and TCP.",
            "Bps",
            {
                "readings in": rate("payload_received_bytes_total"),
                "scores out": rate("frame_sent_bytes_total"),
                "MQTT to the {{broker}} broker": rate("mqtt_sent_bytes_total", "broker"),
            },
        ),
        graph(
            "Backlog",
            "Scores on disk that wait for the broker. At --outbox-mb the oldest are dropped.",
            "decbytes",
            {"{{instance}}": metric("outbox_bytes")},
        ),
        graph(
            "Latency",
            "From a reading's own time to its commit. It includes the network and any error in the device's clock.",
            "s",
            {"median, {{instance}}": delay(0.5), "99%, {{instance}}": delay(0.99)},
            width=8,
        ),
        graph(
            "CPU",
            "The share of one core.",
            "percentunit",
            {"{{instance}}": f'rate(process_cpu_seconds_total{{job="pca-gateway", {GATEWAYS}}}[$__rate_interval])'},
            width=8,
        ),
        graph(
            "Memory",
            "Resident.",
            "decbytes",
            {"{{instance}}": f'process_resident_memory_bytes{{job="pca-gateway", {GATEWAYS}}}'},
            width=8,
        ),
    ]


def documents() -> dict[str, str]:
    """Each dashboard's JSON, by file name."""
    devices = variable("device", f"label_values({metric('device_condition')}, device)")
    return {
        "fleet.json": _encode(new_dashboard("fleet", "Every device, worst first."), fleet()),
        "device.json": _encode(new_dashboard("device", "One device.").with_variable(devices), device()),
        "gateway.json": _encode(new_dashboard("gateway", "The gateways themselves."), gateway()),
    }


def _encode(dashboard: Dashboard, panels: list[Any]) -> str:
    for number, panel in enumerate(panels, 1):
        dashboard.with_panel(panel.id(number))
    return JSONEncoder(sort_keys=True, indent=1).encode(dashboard.build()) + "\n"


if __name__ == "__main__":
    for file_name, document in documents().items():
        (FOLDER / file_name).write_text(document)
