"""What a message says: one fault in full, or many in a list."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Literal, Self

from gateway.detect import wording
from gateway.detect.alarms import Alarm, Event
from gateway.detect.findings import Kind, Severity, Size
from gateway.detect.listing import clock_time
from gateway.names import printable
from gateway.notify_settings import SEVERITIES

_LISTED = 20  # faults in one message
_LONGEST_LINE = 700  # characters
_PLAIN = re.compile(r"[\w ./-]{1,60}")  # some services read markup in a title, so other names stay in the body


@dataclass(frozen=True, slots=True)
class Notice:
    """A raise or a clear, as it waits in the outbox."""

    id: str
    fault: str  # the id of the fault's first alarm
    device: str
    kind: Kind
    severity: Severity
    since: str  # when the fault was first raised
    message: str
    rule: str = ""  # tells the alarms of one rule from those of another
    channel: str | None = None
    size: str | None = None  # in words
    cleared: str | None = None  # when
    ending: str = ""  # the clear's message

    @classmethod
    def of(cls, alarm: Alarm, since: str | None = None) -> Self:
        event, clear = alarm.raised, alarm.cleared
        return cls(
            *(event.id, event.fault, event.device, event.kind, event.severity, since or event.time, event.message),
            rule=alarm.slot if event.kind == "rule" else "",
            channel=event.channels[0].name if event.channels and event.kind != "process" else None,
            size=_size_at_raise(event),
            cleared=clear.time if clear else None,
            ending=clear.message if clear else "",
        )


@dataclass(frozen=True)
class Letter:
    title: str
    body: str
    level: Severity | Literal["cleared", "test"]


@dataclass(frozen=True)
class Letterhead:
    """What is the same in all of a gateway's messages."""

    gateway: str
    page: str
    zone: tzinfo | None = None


def one_for_each_fault(notices: Sequence[Notice]) -> list[Notice]:
    """The worst and latest word on each fault. Active ones come first, the most severe and then the oldest ahead."""
    faults: dict[str, Notice] = {}
    for notice in notices:
        earlier = faults.get(notice.fault, notice)
        worst = max(notice, earlier, key=lambda each: SEVERITIES.index(each.severity))
        since = min(earlier.since, notice.since, key=datetime.fromisoformat)
        faults[notice.fault] = replace(worst, since=since, cleared=notice.cleared, ending=notice.ending)
    return sorted(faults.values(), key=lambda each: (bool(each.cleared), -SEVERITIES.index(each.severity)))


def compose(notices: Sequence[Notice], head: Letterhead, room: int, reminder: bool = False) -> Letter:
    """A list is cut to fit in `room` characters, but always has its first fault."""
    faults = one_for_each_fault(notices)
    first = faults[0]
    title, body = _in_full(first, head, reminder) if len(faults) == 1 else _as_list(faults, head, room)
    title = f"{'Not acknowledged: ' if reminder else ''}{title} ({head.gateway})"
    return Letter(title, body, "cleared" if first.cleared else first.severity)


def trial_letter(name: str, head: Letterhead) -> Letter:
    body = f"This is a test. The gateway with the id {head.gateway!r} can reach you through {name}.\n{head.page}/"
    return Letter(f"Test ({head.gateway})", body, "test")


def _in_full(notice: Notice, head: Letterhead, reminder: bool) -> tuple[str, str]:
    subject = " ".join(name for name in (notice.device, notice.channel) if name and _PLAIN.fullmatch(name))
    level = "Cleared" if notice.cleared else notice.severity.capitalize()
    title = f"{level}: {notice.kind} alarm{f' on {subject}' if _PLAIN.fullmatch(notice.device) else ''}"
    lines = [_text(notice.message)]
    if notice.cleared:
        lines = [_text(notice.ending), f"The alarm was: {lines[0]}"]
    elif notice.size:
        lines.append(_text(f"{'By now, ' if reminder else ''}{notice.channel} is {notice.size}."))
    lines.append(f"{'It lasted' if notice.cleared else 'Active'} {_period(notice, head)}.")
    if notice.id != notice.fault and not notice.cleared:
        lines.append(f"This is the same fault as the warning {notice.fault}.")
    return title, "\n".join([*lines, f"{head.page}/#alarm={notice.id}"])


def _as_list(faults: list[Notice], head: Letterhead, room: int) -> tuple[str, str]:
    levels = Counter("cleared" if each.cleared else each.severity for each in faults)
    devices = len({each.device for each in faults})
    title = f"{len(faults):,} alarms on {devices:,} device{'s' * (devices > 1)}: {_counted(levels)}"
    lines = [_line(each, head) for each in faults[:_LISTED]]
    while True:
        rest = Counter(each.kind for each in faults[len(lines) :])
        more = [f"And {rest.total():,} more: {_counted(rest)}."] if rest else []
        body = "\n".join([*lines, *more, f"{head.page}/"])
        if len(title) + len(body) <= room or len(lines) == 1:
            return title, body
        lines.pop()


def _line(notice: Notice, head: Letterhead) -> str:
    period = _period(notice, head)
    if notice.cleared:
        return _text(f"Cleared: {notice.ending} (a {notice.kind} alarm, {notice.severity}, {period})")
    size = f", {notice.size}" if notice.size else ""
    return _text(f"{notice.severity.capitalize()}: {notice.message} ({period}{size})")


def _period(notice: Notice, head: Letterhead) -> str:
    since = clock_time(notice.since, head.zone)
    return f"from {since} to {clock_time(notice.cleared, head.zone)}" if notice.cleared else f"since {since}"


def _counted(counts: Mapping[str, int] | Mapping[Kind, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _text(text: str) -> str:
    """A name must not start a line of its own."""
    return printable(text)[:_LONGEST_LINE]


def _size_at_raise(event: Event) -> str | None:
    if event.kind not in ("bias", "spike", "residual") or not event.channels:
        return None
    first = event.channels[0]
    if first.observed is None or first.expected is None or not math.isfinite(first.observed - first.expected):
        return None
    return wording.sized(Size(first.observed - first.expected, None), first.unit)
