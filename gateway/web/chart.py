"""The page's view of one device or one alarm: a channel over some time, against what was expected of it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gateway.clock import wall_time
from gateway.detect.adaptive.tuning import MOST_READINGS
from gateway.detect.alarms import Alarm
from gateway.detect.listing import action_record, by_fault
from gateway.durations import MINUTE
from gateway.records import SECOND, Floats, Ints
from gateway.settings import Settings
from gateway.store.alarms import query_alarms
from gateway.units import units_of
from gateway.web.board import Board
from gateway.web.faults import Fault, fault_detail
from gateway.web.history import evidence
from gateway.web.history.buffer import T2, Q
from gateway.web.history.points import EXPECTED, LEAST, LOG_WIDTH, MEAN, MOST, RESIDUAL, Points
from gateway.web.history.store import History
from gateway.web.query import Query

_POINTS = 800  # the most that are sent
_USUAL = 15 * MINUTE * SECOND  # shown of a device unless its readings are too few
_MOST_SPANS = 300
_GAP, _NEIGHBOURS = 2.5, 4  # a gap is this many times the usual interval, going by so many on each side
_ENOUGH_BLOCKS = 30


def chart_document(board: Board, history: History, settings: Settings, query: Query) -> dict[str, object]:
    fault = query_alarms(settings.state, id=query.alarm) if query.alarm else []
    if query.alarm and not fault:
        return {"missing": f"The log has no alarm “{query.alarm}”. It keeps only the latest that have cleared."}
    name = fault[0].raised.device if fault else query.device
    device, newest = board.device(name), history.newest(name)
    if not (fault or device or newest is not None):
        return {"missing": f"The gateway has no device “{name}”."}

    alarms = [*fault, *reversed(device.alarms if device else ())]
    named = [each for alarm in alarms for each in alarm.raised.channels]
    recorded = [each for each in history.channels(name) if each not in (Q, T2)]
    channels = list(dict.fromkeys([*recorded, *(each.name for each in named)]))
    channel = query.channel or next(iter([each.name for each in named] + channels), "")
    units = {each.name: each.unit for each in named if each.unit}
    units |= settings.of_model(device.model.partition("@")[0] if device else "").unit
    begin, end = _period(history, name, newest, fault, query)

    def read(channel: str) -> Points:
        if fault:
            return evidence.read(history, fault[0].raised, channel, begin, end, _POINTS)
        return history.read(name, channel, begin, end, _POINTS)

    return {
        "device": name,
        "condition": device and device.condition,
        "model": device and device.model,
        "shelved": device and (device.shelved or device.hushed),
        "shelves": [action_record(shelf) for shelf in board.log.shelves_of(name)],
        "alarm": fault_detail(fault, board) if fault else None,
        "channels": channels,
        "channel": channel,
        "unit": units_of([channel], units)[0],
        "range": [begin / SECOND, end / SECOND],
        "newest": None if newest is None else newest / SECOND,
        "spans": [_span(each) for each in ([fault] if fault else _faults_on(settings, name, channel, begin, end))],
        "rules": _limits(fault, channel),
        "values": _series(read(channel)),
        "ratios": [_series(read(each)) for each in (Q, T2)] if query.ratios else None,
    }


def _period(history: History, name: str, newest: int | None, fault: Fault, query: Query) -> tuple[int, int]:
    if query.begin is not None and query.end is not None:
        return round(query.begin * SECOND), round(max(query.end, query.begin + 1) * SECOND)
    now = wall_time()
    newest = now if newest is None else newest
    if fault and not query.last:
        begin, end = evidence.period(history, fault)
        # A silence is to be seen as a gap, up to the present.
        latest = max(now, newest) if fault[0].raised.kind == "silent" else newest
        if fault[0].raised.kind == "silent" and not fault[0].cleared and now - newest < 100 * (end - begin):
            return begin, latest
        return begin, latest if evidence.time_of(fault[0].raised) <= latest < end else end
    length = round(query.last * SECOND) if query.last else evidence.lead_up(history, name, newest, _USUAL)
    # Up to now, so that a silence shows; unless that would leave little to see, as after a replay of old readings.
    end = now if 0 < now - newest < length / 2 else newest
    return end - length, end


def _faults_on(settings: Settings, name: str, channel: str, begin: int, end: int) -> list[Fault]:
    def concerns(alarm: Alarm) -> bool:
        event = alarm.raised
        named = event.kind == "process" or not event.channels or channel in [each.name for each in event.channels]
        return event.device == name and named and evidence.time_of(event) <= end

    return by_fault(filter(concerns, query_alarms(settings.state, device=name, since=begin)))[-_MOST_SPANS:]


def _limits(fault: Fault, channel: str) -> list[float]:
    """That of a rule, if it is on this channel itself."""
    rules = (alarm.raised.statistic for alarm in fault if alarm.raised.kind == "rule")
    return [each.limit for each in rules if each and each.name == channel]


def _span(fault: Fault) -> dict[str, object]:
    event, cleared = fault[0].raised, fault[0].cleared
    return {
        "from": evidence.time_of(event) / SECOND,
        "to": cleared and evidence.time_of(cleared) / SECOND,
        "look": "other" if event.severity == "advisory" else "limit" if event.kind == "silent" else "alarmed",
    }


def _series(points: Points) -> dict[str, object]:
    """The arrays of `plotChannel` in plot.js, with a row of NaN in each gap."""
    if not len(points):
        return {"x": [], "measured": []}
    points = _by_block(points)
    fields = points.fields[:, :, 0].T
    # A point's blocks need not cover just its readings, as when the machine stops. Their residual holds all the same.
    expected = np.where(np.isnan(fields[RESIDUAL]), fields[EXPECTED], fields[MEAN] - fields[RESIDUAL])
    half_width = 2 ** fields[LOG_WIDTH]
    columns = {
        "measured": fields[MEAN],
        "expected": expected,
        "low": expected - half_width,
        "high": expected + half_width,
    }
    if (points.readings > 1).any():
        columns |= {"least": fields[LEAST], "most": fields[MOST]}
    gaps, time = _gaps(points), points.time / SECOND
    decimals = _decimals(fields[MEAN], half_width)
    series = {name: np.insert(values, gaps, np.nan).round(decimals).tolist() for name, values in columns.items()}
    return {"x": np.insert(time, gaps, (time[gaps - 1] + time[gaps]) / 2).round(3).tolist(), **series}


def _by_block(points: Points) -> Points:
    """The detector judges means of a few readings, so points finer than that have no expected value of their own.

    They are merged into those means. In a close view they stay, and each takes the expected value of its block.
    """
    rows, judged, total = np.arange(len(points)), np.flatnonzero(points.blocks), points.readings.cumsum()
    if not len(judged):
        return points
    closing = judged[judged.searchsorted(rows).clip(max=len(judged) - 1)]
    stretch = _gaps(points).searchsorted(rows, "right")
    within = (closing >= rows) & (total[closing] - total < MOST_READINGS) & (stretch[closing] == stretch)
    closing = np.where(within, closing, rows)
    if len(judged) >= _ENOUGH_BLOCKS:
        return points.merged(np.flatnonzero(np.diff(closing, prepend=-1)))
    points.fields[:, EXPECTED:] = points.fields[closing, EXPECTED:]
    points.fields[points.blocks <= 1, RESIDUAL] = np.nan  # or the expected value would follow each reading
    return points


def _gaps(points: Points) -> Ints:
    """The points that follow a pause much longer than those around it, and long enough to see at their width."""
    pauses = points.first[1:] - points.last[:-1]
    if not len(pauses):
        return pauses
    around = sliding_window_view(np.pad(pauses, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    return np.flatnonzero(pauses > np.maximum(_GAP * np.median(around, axis=1), np.median(np.diff(points.time)))) + 1


def _decimals(measured: Floats, half_width: Floats) -> int:
    """Enough for a thousandth of the channel's usual swing, and a hundredth of its band."""
    known, widths = measured[~np.isnan(measured)], half_width[half_width > 0]
    steps = [float(np.median(widths)) / 100] if len(widths) else []
    if len(known):
        swing = np.abs(known - np.median(known))
        steps.append(float(np.median(swing[swing > 0])) / 1000 if swing.any() else abs(known[0]) / 1e6)
    return min(-int(np.floor(np.log10(min([step for step in steps if step > 0], default=1e-6)))), 30)
