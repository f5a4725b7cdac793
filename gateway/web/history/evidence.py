"""The readings around an alarm. A copy is kept with the alarm, since the history thins as it ages."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from gateway.detect.alarms import Alarm, Event
from gateway.durations import DAY, MINUTE
from gateway.records import SECOND
from gateway.web.history.archive import Archive
from gateway.web.history.points import Points
from gateway.web.history.store import History

_MARGIN, _LONGEST_MARGIN = 5 * MINUTE * SECOND, 60 * DAY * SECOND  # before and after the alarm
_READINGS_BEFORE = 100
_POINTS, _CHANNELS = 400, 4
_WAIT = DAY * SECOND  # for the readings after the clear


def time_of(event: Event) -> int:
    return round(datetime.fromisoformat(event.time).timestamp() * SECOND)


def period(history: History, fault: Sequence[Alarm]) -> tuple[int, int]:
    """From before the fault's first alarm until after its clear, or until now. The end may be still to come."""
    event, cleared = fault[0].raised, fault[0].cleared
    if kept := kept_period(history, event):
        return kept
    raised, newest = time_of(event), history.newest(event.device)
    ended = max(raised, time_of(cleared) if cleared else newest or raised)
    if newest is not None and (event.kind == "silent" or (cleared and cleared.reason != "recovered")):
        # These are dated by the gateway's clock, which says nothing of readings that were replayed.
        raised, ended = min(raised, newest), min(ended, newest)
    # A slow fault has been building for as long as the average that showed it.
    averaged = round((event.statistic and event.statistic.seconds) or 0) * SECOND
    margin = min(max(_MARGIN, (ended - raised) // 2, 3 * averaged), _LONGEST_MARGIN)
    margin = lead_up(history, event.device, raised, margin)
    return raised - margin, ended + margin


def lead_up(history: History, device: str, time: int, least: int) -> int:
    """How far to look back from `time` to see what is usual, however seldom the device reports."""
    channel = next(iter(history.channels(device)), "")

    def readings_within(length: int) -> int:
        return int(history.read(device, channel, time - length, time, _POINTS // 4).readings.sum())

    length, count = least, readings_within(least)
    while count < _READINGS_BEFORE and length < _LONGEST_MARGIN:
        more = readings_within(4 * length)
        if more == count > 1:
            return length  # its readings begin here
        length, count = 4 * length, more
    return length if count > 1 else least


def read(history: History, event: Event, channel: str, begin: int, end: int, most: int) -> Points:
    """As `History.read`, with the alarm's own copy where that has more detail."""
    points = history.read(event.device, channel, begin, end, most)
    kept = history.stored(lambda archive: archive.evidence(event.fault, channel).within(begin, end))
    if not kept:
        return points
    outside = (points.last < kept.first.min()) | (points.first > kept.last.max())
    if len(points) - outside.sum() >= len(kept):
        return points
    return Points.concatenate([points.take(outside), kept]).thinned(most)[0]


def keep(history: History, fault: Sequence[Alarm], now: int | None) -> bool:
    """Copies a cleared fault's evidence once it is complete, or with no `now` as it is. Returns whether it did."""
    event = fault[0].raised
    if (newest := history.newest(event.device)) is None:
        return False
    begin, end = period(history, fault)
    if now is not None and newest < end and now < (fault[0].ended or 0) + _WAIT:
        return False
    named = dict.fromkeys(each.name for alarm in fault for each in alarm.raised.channels)
    channels = list(named)[:_CHANNELS] or history.channels(event.device)[:1]
    found = {channel: history.read(event.device, channel, begin, end, _POINTS) for channel in channels}
    return any(found.values()) and history.change(partial(_write, event.fault, begin, end, found))


def kept_period(history: History, event: Event) -> tuple[int, int] | None:
    return history.stored(lambda archive: archive.evidence_period(event.fault))


def _write(fault: str, begin: int, end: int, found: dict[str, Points], archive: Archive) -> None:
    for channel, points in found.items():
        if points:
            archive.keep_evidence(fault, channel, begin, end, points)
