"""`pca-gateway alarms`: list or export the alarm log."""

import json
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.cli.options import with_settings
from gateway.clock import wall_time
from gateway.detect.alarms import WAITING, Alarm
from gateway.detect.listing import action_text, alarm_record, alarms_csv, by_fault, clock_time
from gateway.durations import parse_duration
from gateway.errors import UserError
from gateway.names import printable
from gateway.records import EPOCH, SECOND
from gateway.settings import Settings
from gateway.store.alarms import query_alarms


@with_settings("state", "timezone")
def command(
    settings: Settings,
    since: Annotated[
        str | None, typer.Option(metavar="T", help="Leave out what cleared before a time, or a duration such as 8h.")
    ] = None,
    device: Annotated[str | None, typer.Option(metavar="PATTERN", help="A name, or a pattern like 'feed-*'.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write a table with a row for each.")] = None,
) -> None:
    """List the alarm log, active and past. The gateway need not be running."""
    if out and out.suffix.lower() != ".csv":
        raise UserError(f"--out is {out}. End it in .csv, or use --json.")
    alarms = query_alarms(settings.state, device=device, **_period(since, settings))
    if out:
        out.write_text(alarms_csv(alarms), "utf-8", newline="")
    if as_json:
        print(json.dumps([alarm_record(alarm) for alarm in alarms], indent=2))
        return
    # What is still active comes last, where a terminal shows it.
    faults = sorted(by_fault(alarms), key=lambda fault: not fault[0].cleared)
    lines = [] if out else [line for fault in faults for line in _fault_lines(fault, settings)]
    lines.append(_summary(faults) + (f" Written to {out}." if out else ""))
    print("\n".join(lines))


def _period(since: str | None, settings: Settings) -> dict[str, Any]:
    """A duration goes by the gateway's clock, so that a device's wrong clock cannot hide last night's alarm."""
    if since is None:
        return {}
    with suppress(ValueError):
        return {"ended_after": max(wall_time() - round(parse_duration(since) * SECOND), 0)}
    try:
        moment = datetime.fromisoformat(since.strip())
    except ValueError:
        raise UserError(f"--since is {since!r}. Write it like 8h, 7d, 2026-03-14 or 2026-03-14T08:00+01:00.") from None
    return {
        "since": (moment.replace(tzinfo=moment.tzinfo or settings.zone or UTC) - EPOCH) // timedelta(microseconds=1)
    }


def _fault_lines(fault: list[Alarm], settings: Settings) -> list[str]:
    lines, first = [], fault[0]
    for alarm in fault:
        event, state = alarm.raised, alarm.state.replace("_", " ")
        time = clock_time(event.time, settings.zone)
        if alarm is first:
            lines.append(f"{time}  {event.id}  {event.severity} {event.kind}, {state}")
        else:
            lines.append(f"    The same fault became {event.severity} at {time}  {event.id}, {state}")
        lines.append(f"    {printable(event.message)}")
    actions = sorted({action for alarm in fault for action in alarm.actions}, key=lambda action: action.time)
    lines += [f"    {printable(action_text(action, settings.zone))}" for action in actions]
    if first.cleared:
        lines.append(f"    Cleared as {first.cleared.reason} at {clock_time(first.cleared.time, settings.zone)}.")
    return lines


def _summary(faults: list[list[Alarm]]) -> str:
    if not faults:
        return "No alarms."
    count = Counter[str]()
    for fault in faults:
        count["active"] += not fault[0].cleared
        count["waiting"] += any(alarm.state in WAITING for alarm in fault)
    total = f"{len(faults):,} fault{'s' * (len(faults) > 1)}"
    return f"{total}: {count['active']:,} active, {count['waiting']:,} not acknowledged."
