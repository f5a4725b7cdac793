"""Takes the periods of alarms out of a history, so that a fit does not learn a fault as normal."""

from datetime import datetime
from pathlib import Path

import numpy as np

from gateway.detect.alarms import Alarm
from gateway.records import SECOND, Readings, group_by_device
from gateway.store.alarms import query_alarms

_OF_ONE_SENSOR = ("missing", "stuck")  # the other channels are still good


def without_incidents(readings: Readings, channels: list[str], folder: Path) -> tuple[Readings, int]:
    """Also gives the number of alarms whose periods were taken out. Those that were accepted as normal stay in.

    It overwrites the values of `readings`.
    """
    index, groups = {name: at for at, name in enumerate(readings.names)}, group_by_device(readings.device)
    values, kept, count = readings.values, np.ones(len(readings), bool), 0
    for alarm in filter(_is_incident, query_alarms(folder, since=int(readings.time.min()))):
        device, (start, end) = index.get(alarm.raised.device, -1), _period(alarm)
        rows = groups.order[slice(*groups.device.searchsorted([device, device + 1]))]
        if len(rows := rows[(readings.time[rows] >= start) & (readings.time[rows] <= end)]):
            count += 1
            if alarm.raised.kind in _OF_ONE_SENSOR:
                columns = [channels.index(each.name) for each in alarm.raised.channels if each.name in channels]
                values[np.ix_(rows, np.array(columns, np.int64))] = np.nan
            else:
                kept[rows] = False
    return readings.take(kept), count


def _is_incident(alarm: Alarm) -> bool:
    # A rule's alarm has that reason when the rule is edited, which says nothing of the machine.
    accepted = alarm.cleared and alarm.cleared.reason == "rebaselined" and alarm.raised.kind != "rule"
    return not accepted and alarm.raised.severity != "advisory" and alarm.raised.kind != "silent"


def _period(alarm: Alarm) -> tuple[float, float]:
    """A fault is older than its alarm, by at least the time over which the deciding statistic is an average."""
    lead = (alarm.raised.statistic and alarm.raised.statistic.seconds) or 0
    start = datetime.fromisoformat(alarm.raised.time).timestamp() - lead
    end = datetime.fromisoformat(alarm.cleared.time).timestamp() if alarm.cleared else np.inf
    return start * SECOND, end * SECOND
