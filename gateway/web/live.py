"""What the live page shows of the present, as one JSON document whose size does not follow the fleet's."""

import shlex
import time

from gateway.durations import span
from gateway.health import Health
from gateway.settings import Settings
from gateway.web.board import Device
from gateway.web.faults import active_faults
from gateway.web.query import Query
from gateway.web.stats import NO_MESSAGES, ModelStatus, Stats

_DEVICES = 50  # the most that are listed
_PATIENCE = 10  # seconds without a first message, after which something is likely wrong


def live_document(stats: Stats, health: Health, settings: Settings, query: Query) -> dict[str, object]:
    board, part = stats.board, query.find.strip().casefold()
    devices = board.devices()
    found = [device for device in devices if part in device.name.casefold()]
    return {
        "now": board.clock(),
        "revision": board.revision,
        "gateway": _gateway(stats, health, settings),
        "watching": health.ready and health.verdict[0] in ("scoring", "learning"),
        "troubled": sum(device.in_trouble for device in devices),
        "shelved": sum(device.hushed for device in devices),
        "found": len(found),
        "devices": [_row(device) for device in board.worst(found, _DEVICES)],
        "active": active_faults(board, query),
    }


def _gateway(stats: Stats, health: Health, settings: Settings) -> dict[str, object]:
    brokers, history = list(stats.brokers.values()), stats.board.history
    condition, message = health.verdict
    # Devices that are known may only be slow, until they are found silent.
    overdue = stats.devices["silent"] == sum(stats.devices.values())
    if condition == "waiting" and overdue and not stats.messages and time.monotonic() - stats.started > _PATIENCE:
        message += f" Nothing has arrived. {NO_MESSAGES} `pca-gateway inspect` shows what the broker carries."
    problems = [
        *(each.problem for each in stats.models),
        *(f"Cannot notify {each.name}: {each.problem}." for each in health.notifications if each.problem),
        history.problem if history else None,
        f"The charts lack {history.missed:,} readings, as the disk was slow." if history and history.missed else None,
    ]
    return {
        "id": settings.id,
        "version": stats.version,
        "state_flag": shlex.join(["--state", str(settings.state.absolute())]),
        "models": [model.ref for model in stats.board.models()],
        "stale": [each.name for each in stats.models if each.stale],
        "learning": [_learning(each, stats.time_left(each)) for each in stats.models if each.learning],
        "notices": health.notices,
        "problems": [problem for problem in problems if problem],
        "condition": condition,
        "message": message,
        "census": stats.devices,
        "scored": stats.scored,
        "since_scored": stats.last_scored and time.time() - stats.last_scored,
        "rejected": stats.rejected.total() - stats.rejected["retained"],  # those come with every subscription
        "messages": stats.messages,
        "last_rejection": stats.last_rejection,
        "losses": {cause: count for cause, count in stats.losses.items() if count},
        "bytes_replaced": stats.bytes_replaced,
        "bytes_sent": stats.frame_bytes_sent,
        "uplink": bool(brokers) and brokers[-1].connected,
        "refusals": sum(broker.refusals for broker in brokers),
        "backlog_frames": stats.outbox_frames,
        "backlog_bytes": stats.outbox_bytes,
    }


def _learning(model: ModelStatus, seconds_left: float | None) -> str:
    left = "" if seconds_left is None else f" About {span(max(seconds_left, 1))} left."
    return f"Learning what is normal for {model.name}: {model.progress}.{left}"


def _row(device: Device) -> dict[str, object]:
    events = [alarm.raised for alarm in device.alarms if alarm.raised.severity != "advisory"]
    return {
        "name": device.name,
        "condition": device.condition,
        "shelved": device.shelved or device.hushed,
        "channels": list(dict.fromkeys(each.name for event in events for each in event.channels[:1]))[:3],
    }
