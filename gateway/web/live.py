"""What the live page shows, as one JSON document whose size does not follow the fleet's."""

import heapq
from collections.abc import Mapping

import numpy as np
from pydantic_core import to_json

from gateway.detect.alarms import Alarm
from gateway.health import Health
from gateway.records import SECOND, Floats
from gateway.web.board import Board, Device
from gateway.web.stats import Stats
from gateway.web.traces import MOST_POINTS, Trace

_DEVICES, _ACTIVE, _ENDED = 50, 30, 15  # the most that are listed
_SPARK_POINTS = 40


def live_document(stats: Stats, health: Health, gateway_id: str, query: Mapping[str, str]) -> bytes:
    """`query` may have `find`, part of a name, and the `device` and `channel` to show in detail."""
    board, now = stats.board, stats.board.clock()
    part = query.get("find", "").casefold()
    found = [device for device in board.devices() if part in device.name.casefold()]
    listed = board.worst(found, _DEVICES)
    chosen = board.device(query.get("device", "")) or next(iter(listed), None)
    ended, moment = board.log.ended(), board.log.clock()
    active = [(device, alarm) for device in found for alarm in device.alarms]
    urgent = heapq.nsmallest(_ACTIVE, active, lambda pair: (pair[0].rank, -(pair[1].began or 0)))
    document = {
        "now": now,
        "gateway": _gateway(stats, health, gateway_id),
        "found": len(found),
        "devices": [_row(board, device, health.ready) for device in listed],
        "active_count": len(active),
        "active": [_alarm(alarm, moment, device) for device, alarm in urgent],
        "ended": [_alarm(alarm, moment) for alarm in ended if part in alarm.raised.device.casefold()][:_ENDED],
        "detail": chosen and _detail(board, chosen, ended, query.get("channel"), now),
    }
    return to_json(document, inf_nan_mode="null")


def _gateway(stats: Stats, health: Health, gateway_id: str) -> dict[str, object]:
    brokers = list(stats.brokers.values())
    condition, message = health.verdict
    return {
        "id": gateway_id,
        "version": stats.version,
        "models": [model.ref for model in stats.board.models()],
        "stale": [each.name for each in stats.models if each.stale],
        "condition": condition,
        "message": message,
        "census": stats.devices,
        "scored": stats.scored,
        "rejected": dict(stats.rejected),
        "losses": {cause: count for cause, count in stats.losses.items() if count},
        "bytes_replaced": stats.bytes_replaced,
        "bytes_sent": stats.frame_bytes_sent,
        "uplink": bool(brokers) and brokers[-1].connected,
        "refusals": sum(broker.refusals for broker in brokers),
        "backlog_frames": stats.outbox_frames,
        "backlog_bytes": stats.outbox_bytes,
    }


def _row(board: Board, device: Device, listening: bool) -> dict[str, object]:
    trace = board.trace(device, _SPARK_POINTS) if listening and device.reporting else None
    return {
        "name": device.name,
        "condition": device.condition,
        "shelved": device.shelved,
        "q": _rounded(trace.q, 0.001) if trace else [],
    }


def _alarm(alarm: Alarm, now: int, device: Device | None = None) -> dict[str, object]:
    """`now` is by the log's clock, and `device` is given while the alarm is active."""
    event = alarm.raised
    return {
        "id": event.id,
        "device": event.device,
        "channel": event.channels[0].name if event.channels else None,
        "kind": event.kind,
        "severity": event.severity,
        "shelved": bool(device and device.shelved),
        "message": event.message,
        "size": device and device.sizes.get(event.id),
        "time": event.time,
        "reason": alarm.cleared and alarm.cleared.reason,
        # Seconds from now, so they are negative, like the times of a trace.
        "began": None if alarm.began is None else min(alarm.began - now, 0) / SECOND,
        "ended": None if alarm.ended is None else min(alarm.ended - now, 0) / SECOND,
    }


def _detail(board: Board, device: Device, ended: list[Alarm], channel: str | None, now: float) -> dict[str, object]:
    alarms = [*reversed(device.alarms), *(alarm for alarm in ended if alarm.raised.device == device.name)]
    trace = board.trace(device, MOST_POINTS)
    return {
        "name": device.name,
        "model": device.model,
        "condition": device.condition,
        "alarms": [_alarm(alarm, board.log.clock()) for alarm in alarms],
        "trace": trace and _trace(trace, [channel, *(each.name for a in alarms for each in a.raised.channels)], now),
    }


def _trace(trace: Trace, wanted: list[str | None], now: float) -> dict[str, object]:
    channels = trace.model.channels
    at = next((channels.index(name) for name in wanted if name in channels), 0)
    step = trace.model.pca.residual_sd[at] / 100
    return {
        "time": _rounded(trace.time - now, 0.01),
        "q": _rounded(trace.q, 0.001),
        "q_peak": _rounded(trace.q_peak, 0.001),
        "channels": channels,
        "channel": channels[at],
        "observed": _rounded(trace.values[:, at], step),
        "expected": _rounded(trace.expected()[:, at], step),
    }


def _rounded(values: Floats, step: float) -> object:
    return values.round(-int(np.floor(np.log10(step)))).tolist()
