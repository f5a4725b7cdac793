"""Periods in which the user knows that something was wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from gateway.errors import UserError
from gateway.names import listed
from gateway.offline.report.recording import Recording
from gateway.offline.training import period_of
from gateway.records import Bools, Readings, rfc3339
from gateway.settings import Settings


@dataclass(frozen=True)
class Incident:
    text: str  # as it was given
    start: int
    end: int  # not included
    devices: Bools  # by device, whether it concerns that one

    def covers(self, device: int, time: int) -> bool:
        return bool(self.devices[device]) and self.start <= time < self.end


def during(incidents: Sequence[Incident], readings: Readings) -> Bools:
    inside = np.zeros(len(readings), bool)
    for each in incidents:
        inside |= each.devices[readings.device] & (readings.time >= each.start) & (readings.time < each.end)
    return inside


def parse_incidents(texts: Sequence[str], recording: Recording, timed: bool, settings: Settings) -> list[Incident]:
    """Each is START..END, or DEVICE=START..END with a name or a pattern. `recording` is in order of time."""
    if texts and not timed:
        raise UserError("The table has no times, so --incident cannot apply. Give it a column of times.")
    incidents, first, last = [], recording.time_at(0), recording.time_at(-1)
    for text in texts:
        pattern, _, period = text.rpartition("=")
        start, end = period_of(period, "--incident", settings)
        devices = np.array([name == pattern or fnmatchcase(name, pattern or "*") for name in recording.names])
        if not devices.any():
            raise UserError(f"--incident {text} names no device. The table has {listed(recording.names)}.")
        if start > last or end <= first:
            tested = f"{rfc3339(first)} to {rfc3339(last)}"
            raise UserError(f"--incident {text} is outside the readings that are tested, {tested}. Check its dates.")
        incidents.append(Incident(text, int(max(start, first)), int(min(end, last + 1)), devices))
    return incidents
