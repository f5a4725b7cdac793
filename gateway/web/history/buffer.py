"""One model's newest points, which wait in memory until it is worth writing them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from gateway.detect.findings import Judged
from gateway.engine.framing import Scored
from gateway.model import Model
from gateway.records import Ints, Readings
from gateway.web.history.points import Points, summarise

# Q and T², as multiples of their limits, are kept like channels. The line break sets their names apart.
Q, T2 = "\nQ", "\nT2"
_CEILING = 1e9  # on those ratios
# Readings are summarised in lots that fit the processor's cache. A large fleet needs more, or each would be a point.
FOLD_CELLS, _FOLD_READINGS, _MOST_CELLS = 50_000, 8, 1_000_000  # values; readings of each device; values
_FOLD_COMMITS = 120
# Points times channels, besides a point or two for each device. A larger fleet is saved less often.
_BUFFER_CELLS, _DEVICE_CELLS, _MOST_BUFFER_CELLS = 50_000, 100, 100_000  # at least; for each device; at most


@dataclass(frozen=True, slots=True)
class Scoring:
    """What one commit of the service has scored with one model."""

    model: Model
    provisional: bool  # so its Q means nothing
    scored: Scored
    judged: Sequence[Judged]


class Buffer:
    def __init__(self, first: Scoring) -> None:
        self.names, self.channels = first.scored.readings.names, [*first.model.channels, Q, T2]
        self._parts = [Points.none(len(self.channels))]
        self.newest: dict[int, int] = {}  # by device, the time of the last reading that has been folded
        self.span = 0  # by the readings' own times, how far they have moved on since all was written
        self._began = int(first.scored.readings.time[0])
        self._commits: list[Scoring] = []
        self._cells = 0
        self._width = 0  # of the last thinning, which would soon merge any finer points too
        self._index: dict[str, int] = {}

    @property
    def count(self) -> int:
        """Of points."""
        return sum(map(len, self._parts))

    def suits(self, commit: Scoring) -> bool:
        return commit.scored.readings.names is self.names and commit.model.channels == self.channels[:-2]

    def device(self, name: str) -> int | None:
        known = len(self._index)
        self._index.update((each, at) for at, each in enumerate(self.names[known:], known))
        return self._index.get(name)

    @property
    def room(self) -> int:
        """For points, beyond one for each device."""
        return min(_BUFFER_CELLS + _DEVICE_CELLS * len(self.names), _MOST_BUFFER_CELLS) // len(self.channels)

    def add(self, commit: Scoring) -> None:
        readings = commit.scored.readings
        self._commits.append(commit)
        self._cells += readings.values.size
        self.span = max(self.span, abs(int(readings.time[-1]) - self._began))
        lot = min(max(_FOLD_READINGS * len(self.names) * len(self.channels), FOLD_CELLS), _MOST_CELLS)
        if self._cells >= lot or len(self._commits) >= _FOLD_COMMITS:
            self.fold()

    def fold(self) -> None:
        """Turns the readings that wait into points. It costs less the more of them there are."""
        commits, self._commits, self._cells = self._commits, [], 0
        if not commits:
            return
        readings = _with_ratios([(commit, slice(None)) for commit in commits])
        heard, rows = last_rows(readings.device)
        self.newest.update(zip(heard.tolist(), readings.time[rows].tolist(), strict=True))
        judged = [each for commit in commits for each in commit.judged]
        self._parts.append(summarise(readings, judged, len(heard) + self.room, self._width))
        del commits, readings, judged  # thinning needs the memory
        if self.count > 2 * len(self.newest) + self.room:
            points, self._width = self.points().thinned(len(self.newest) + self.room // 2)
            self._parts = [points]

    def points(self) -> Points:
        """Those that have been folded."""
        if len(self._parts) > 1:
            self._parts = [Points.concatenate(self._parts)]
        return self._parts[0]

    def drop(self, devices: Collection[int]) -> None:
        self.fold()
        self._parts = [self.points().take(~np.isin(self.points().device, list(devices)))]
        for device in devices:
            self.newest.pop(device, None)

    def of(self, name: str, channel: str) -> list[Points]:
        """Leaves the other devices' readings to wait, so that an open page does not make folds small and dear."""
        if (device := self.device(name)) is None or channel not in self.channels:
            return []
        parts = [part.take(part.device == device) for part in self._parts]
        if own := self._waiting(device):
            readings = _with_ratios(own)
            judged = [each.take(each.readings.device == device) for commit, _ in own for each in commit.judged]
            parts.append(summarise(readings, judged, self.room))
        return [part.columns([self.channels.index(channel)]) for part in parts]

    def newest_of(self, name: str) -> int | None:
        if (device := self.device(name)) is None:
            return None
        for commit, rows in self._waiting(device)[-1:]:
            return int(commit.scored.readings.time[rows[-1]])
        return self.newest.get(device)

    def _waiting(self, device: int) -> list[tuple[Scoring, Ints]]:
        found = ((commit, np.flatnonzero(commit.scored.readings.device == device)) for commit in self._commits)
        return [(commit, rows) for commit, rows in found if len(rows)]


def last_rows(device: Ints) -> tuple[Ints, Ints]:
    """The devices that have a row, and the last row of each."""
    last = np.full(int(device.max(initial=0)) + 1, -1)
    last[device] = np.arange(len(device))  # of repeated indexes, the last one stands
    heard = np.flatnonzero(last >= 0)
    return heard, last[heard]


def _with_ratios(chosen: Sequence[tuple[Scoring, slice | Ints]]) -> Readings:
    """Those rows of those commits, with Q and T² as two more columns."""
    parts = [commit.scored.readings.take(rows) for commit, rows in chosen]
    device, time = np.concatenate([each.device for each in parts]), np.concatenate([each.time for each in parts])
    values = np.empty((len(device), parts[0].values.shape[1] + 2))
    np.concatenate([each.values for each in parts], out=values[:, :-2])
    ratios = []
    for commit, rows in chosen:
        scored, pca = commit.scored, commit.model.pca
        own = np.minimum([scored.q[rows] / pca.q_limit, scored.t2[rows] / pca.t2_limit], _CEILING)
        ratios.append(own * np.nan if commit.provisional else own)
    values[:, -2:] = np.hstack(ratios).T
    return Readings(parts[-1].names, device, time, values)
