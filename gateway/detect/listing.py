"""The alarm log as people read it: flat records for JSON and CSV, and alarms grouped by fault."""

import csv
import io
import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from typing import Any

from gateway.detect.alarms import Action, Alarm
from gateway.records import SECOND, rfc3339

_COLUMNS = (
    *("id", "escalates", "device", "kind", "severity", "state", "raised", "cleared", "reason", "message"),
    *("channel", "observed", "expected", "unit", "model", "acknowledged_by", "acknowledged", "note", "actions"),
)
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")  # how a cell starts that a spreadsheet would run


def by_fault(alarms: Iterable[Alarm]) -> list[list[Alarm]]:
    """Each fault's first alarm together with its escalations, in the order given."""
    faults: dict[str, list[Alarm]] = {}
    for alarm in alarms:
        faults.setdefault(alarm.raised.fault, []).append(alarm)
    return list(faults.values())


def alarm_record(alarm: Alarm) -> dict[str, Any]:
    event, ack = alarm.raised, action_record(alarm.acknowledged) if alarm.acknowledged else {}
    first = event.channels[0] if event.channels else None
    return {
        "id": event.id,
        "escalates": event.escalates,
        "device": event.device,
        "kind": event.kind,
        "severity": event.severity,
        "state": alarm.state,
        "raised": event.time,
        "cleared": alarm.cleared and alarm.cleared.time,
        "reason": alarm.cleared and alarm.cleared.reason,
        "message": event.message,
        "channel": first and first.name,
        "observed": first and _finite(first.observed),
        "expected": first and _finite(first.expected),
        "unit": first and first.unit,
        "model": event.model,
        "acknowledged_by": ack.get("user"),
        "acknowledged": ack.get("time"),
        "note": ack.get("note"),
        "actions": [{"what": action.what, **action_record(action)} for action in alarm.actions],
    }


def action_record(action: Action) -> dict[str, str]:
    """Who did it and when, and those of the other fields that it has."""
    more = {"channel": action.channel, "kind": action.kind, "until": action.until and rfc3339(action.until)}
    given = {key: value for key, value in (more | {"note": action.note}).items() if value}
    return {"user": action.user, "time": rfc3339(action.time // SECOND * SECOND), **given}


def action_text(action: Action, zone: tzinfo | None = None) -> str:
    """Such as "2026-03-10 08:05:00 UTC ack by ann: Fitter called"."""
    scope = f" of {shelf_scope(action.kind, action.channel)}" if action.kind or action.channel else ""
    until = f" until {clock_time(rfc3339(action.until), zone)}" if action.until else ""
    note = f": {action.note}" if action.note else ""
    return f"{clock_time(rfc3339(action.time), zone)} {action.what}{scope}{until} by {action.user}{note}"


def clock_time(time: str, zone: tzinfo | None) -> str:
    """An event's time as a clock in that zone shows it."""
    return f"{datetime.fromisoformat(time).astimezone(zone or UTC):%Y-%m-%d %H:%M:%S %Z}"


def shelf_scope(kind: str | None, channel: str | None) -> str:
    """Such as "noise alarms on flow"."""
    return f"{f'{kind} ' if kind else ''}alarms{f' on {channel}' if channel else ''}"


def alarms_csv(alarms: Iterable[Alarm]) -> str:
    """A row for each alarm. A leading apostrophe makes a spreadsheet show a text, not run it."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    for alarm in alarms:
        row = alarm_record(alarm) | {"actions": " | ".join(map(action_text, alarm.actions))}
        writer.writerow(row | {key: f"'{cell}" for key, cell in row.items() if _is_formula(cell)})
    return text.getvalue()


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and _FORMULA.match(cell) is not None


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
