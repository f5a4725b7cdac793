"""The page's alarm lists. A row is a fault, which is an alarm with its escalations, or a flood of like faults."""

from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from gateway.detect import wording
from gateway.detect.alarms import WAITING, Alarm
from gateway.detect.findings import Size
from gateway.detect.listing import action_record, alarms_csv, by_fault
from gateway.records import SECOND
from gateway.store.alarms import query_alarms
from gateway.web.board import Board
from gateway.web.history.evidence import time_of
from gateway.web.query import Query

Fault = list[Alarm]  # oldest first
Row = dict[str, object]

_FLOOD, _ADVICE_FLOOD = 5, 3  # like faults, and advisories of one kind, that become one row
_BURST = 3600 * SECOND  # in which past faults must have begun to be one flood
_NEWEST = 3000  # alarms of the log that the first, unfiltered list looks at
_SEVERITIES = ("critical", "warning", "advisory")
_WHOLE_DEVICE = ("process", "residual", "distance", "rule")  # kinds that are not about their first channel
# In place of messages that give the figures of the moment when they were raised.
_PLAINLY = {
    "silent": "it {be} sending nothing",
    "noise": "{subject} {be} much noisier than usual",
    "drift": "{subject} {be} far outside its range in training",
    "novel": "it {be} running in a new way, in which small faults can go unseen",
    "residual": "the readings' misfit, Q, {be} over its limit",
    "distance": "the distance from usual running, T², {be} over its limit",
}


def active_faults(board: Board, query: Query) -> Row:
    faults = [fault for device in board.devices() if device.alarms for fault in by_fault(device.alarms)]
    found = [fault for fault in faults if _matches(fault, query)]
    groups = _floods(found, query, lambda fault: fault[-1].state)

    def urgency(group: list[Fault]) -> tuple[object, ...]:
        alarm = group[0][-1]
        severity = _SEVERITIES.index(alarm.raised.severity)
        # One that is unlike the rest goes before a flood, in which it would drown.
        return alarm.state == "shelved", severity, alarm.state not in WAITING, len(group) > 1, -(alarm.began or 0)

    advisories = sum(fault[-1].raised.severity == "advisory" for fault in faults)
    counts = {"alarms": len(faults) - advisories, "advisories": advisories, "found": len(found)}
    return counts | _rows(sorted(groups, key=urgency), board, query)


def past_faults(board: Board, state: Path, query: Query) -> Row:
    """The latest to clear come first."""
    whole = query != Query()
    alarms = query_alarms(state, limit=None if whole else _NEWEST)
    found = [fault for fault in by_fault(alarms) if all(alarm.cleared for alarm in fault) and _matches(fault, query)]
    found.sort(key=lambda fault: (fault[0].ended or 0, fault[0].number), reverse=True)
    rows = _rows(_floods(found, query, lambda fault: time_of(fault[0].raised) // _BURST), board, query)
    return rows | {"more": rows["more"] or (not whole and len(alarms) == _NEWEST)}


def export(state: Path, query: Query) -> bytes:
    """All that pass the filters, active and past. Excel needs the byte order mark to read UTF-8."""
    faults = by_fault(query_alarms(state))
    return alarms_csv(alarm for fault in faults if _matches(fault, query) for alarm in fault).encode("utf-8-sig")


def fault_row(fault: Fault, board: Board) -> Row:
    first, alarm = fault[0], fault[-1]
    event, device = alarm.raised, board.device(alarm.raised.device)
    cleared = first.cleared if all(each.cleared for each in fault) else None
    sizes = [device.sizes.get(each.raised.id) for each in fault] if device and not cleared else []
    forgotten = any(action.what == "forget" for action in alarm.actions)  # its clear says only that it did not recover
    return {
        "id": event.fault,
        "device": event.device,
        "kind": event.kind,
        "severity": event.severity,
        "state": next((each.state for each in fault if each.state in WAITING), alarm.state),
        "channel": _subject(alarm),
        "headline": _headline(alarm, next(filter(None, sizes), None)),
        "raised": time_of(first.raised) / SECOND,
        "cleared": cleared and time_of(cleared) / SECOND,
        "reason": cleared and ("forgotten" if forgotten else cleared.reason),
    }


def fault_detail(fault: Fault, board: Board) -> Row:
    """With all that has happened to it."""
    events = [*(alarm.raised for alarm in fault), *filter(None, [fault[0].cleared])]
    actions = sorted({action for alarm in fault for action in alarm.actions}, key=lambda action: action.time)
    return fault_row(fault, board) | {
        "events": [{"time": time_of(each) / SECOND, "state": each.state, "text": each.message} for each in events],
        "actions": [{"what": action.what, **action_record(action)} for action in actions],
    }


def _headline(alarm: Alarm, size_now: str | None) -> str:
    """A bias is given as a difference, so that nobody has to subtract. No old value passes for the present."""
    event, subject = alarm.raised, _subject(alarm)
    others = " or ".join(each.name for each in event.channels[1:]) if event.kind in ("bias", "noise") else ""
    doubt = f", unless {others} is wrong" if others else ""
    if size_now and subject:
        return f"{subject} is {size_now}{doubt}"
    if event.kind in ("bias", "spike") and event.channels:
        raised = f"when it became {event.severity}" if event.escalates else "when the alarm was raised"
        channel, when = event.channels[0], "for a moment" if event.kind == "spike" else raised
        if channel.observed is not None and channel.expected is not None:
            size = wording.sized(Size(channel.observed - channel.expected, None), channel.unit)
            return f"{subject} was {size} {when}{doubt}"
    if event.kind in _PLAINLY:
        return _PLAINLY[event.kind].format(subject=subject, be="was" if alarm.cleared else "is") + doubt
    text = event.message.removeprefix(f"{event.device}: ").removesuffix(".")
    if event.kind == "rule" and event.channels:
        what, found, values = text.rpartition(opening := f" ({event.channels[0].name} reads ")
        return f"{what}{(opening + values).replace(' reads ', ' read ')[:-1]} when it was raised)" if found else text
    return text


def _subject(alarm: Alarm) -> str | None:
    event = alarm.raised
    return event.channels[0].name if event.channels and event.kind not in _WHOLE_DEVICE else None


def _matches(fault: Fault, query: Query) -> bool:
    alarm = fault[-1]
    event = alarm.raised
    shown = {
        "all": True,
        "waiting": any(each.state in WAITING for each in fault),
        "serious": event.severity != "advisory",
        "shelved": alarm.shelved or alarm.withheld,
    }
    if not shown[query.show] or query.kind not in ("", event.kind) or query.on not in ("", _subject(alarm)):
        return False
    return query.text.casefold() in f"{event.device}\n{event.message}".casefold()


def _floods(faults: Iterable[Fault], query: Query, also: Callable[[Fault], Hashable]) -> list[list[Fault]]:
    """Like faults together if they are many, and the rest alone, in the order given. Choosing a kind opens them up."""
    alike: dict[Hashable, list[Fault]] = {}
    placed = []
    for fault in faults:
        event = fault[-1].raised
        # Rules have one kind, and may say anything.
        rule = fault[0].slot if event.kind == "rule" else None
        advisory = event.severity == "advisory"
        details = None if advisory else (_subject(fault[-1]), also(fault))
        group = alike.setdefault((event.kind, rule, event.severity, details), [])
        group.append(fault)
        placed.append((fault, group, _ADVICE_FLOOD if advisory else _FLOOD))
    groups = [(fault, group if len(group) >= many and not query.kind else [fault]) for fault, group, many in placed]
    return [group for fault, group in groups if fault is group[0]]


def _rows(groups: list[list[Fault]], board: Board, query: Query) -> Row:
    rows = []
    for group in groups[: query.rows]:
        devices = len({fault[0].raised.device for fault in group})
        mixed = {"channel": None} if len({_subject(fault[-1]) for fault in group}) > 1 else {}
        rows.append(fault_row(group[0], board) | {"count": len(group), "devices": devices} | mixed)
    return {"rows": rows, "more": len(groups) > query.rows}
