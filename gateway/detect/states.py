"""A device's state as it is published: its condition, its shelves, and its alarms with their sizes and states."""

import math
from typing import Any

from pydantic_core import to_jsonable_python

from gateway.detect import wording
from gateway.detect.alarms import Alarm, Event
from gateway.detect.findings import Size
from gateway.detect.listing import action_record
from gateway.detect.monitor import Monitor
from gateway.records import rfc3339
from gateway.units import units_of

_MOST_RETURNED = 5  # where nobody acknowledges alarms, the state must not grow with each one


def device_state(monitor: Monitor, device: int, name: str) -> dict[str, Any] | None:
    """None for a device that has been forgotten."""
    if device in monitor.forgotten:
        return None
    shelf, events = monitor.log.whole_shelf(name), monitor.alarms(device)
    sizes = monitor.sizes(device) if events else {}
    returned = monitor.log.returned.get(name, [])[-_MOST_RETURNED:]
    return {
        "device": name,
        "condition": monitor.condition(device),
        "model": monitor.ref,
        "shelved_until": rfc3339(shelf.until) if shelf else None,
        "alarms": [to_jsonable_python(event, exclude={"reason"}, inf_nan_mode="null") for event in events],
        "sizes": {event.id: size for event in events if (size := _size(monitor, event, sizes.get(event.id)))},
        "alarm_states": {key: {"state": "returned_unacknowledged"} for key in returned}
        | {alarm.raised.id: _alarm_state(alarm) for alarm in monitor.log.of(name)},
        "shelves": [action_record(each) for each in monitor.log.shelves_of(name)],
    }


def _alarm_state(alarm: Alarm) -> dict[str, str]:
    return {"state": alarm.state, **(action_record(alarm.acknowledged) if alarm.acknowledged else {})}


def _size(monitor: Monitor, event: Event, size: Size | None) -> dict[str, object] | None:
    if size is None or not event.channels or not math.isfinite(size.deviation + (size.per_day or 0)):
        return None
    (unit,) = units_of([event.channels[0].name], monitor.units)
    return {
        "deviation": float(f"{size.deviation:.3g}"),
        "per_day": None if size.per_day is None else float(f"{size.per_day:.3g}"),
        "unit": unit,
        "text": wording.sized(size, unit),
    }
