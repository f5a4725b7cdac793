"""Running a table through the engine, to a row of scores and alarm state for each reading."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from gateway.detect.alarms import Event
from gateway.detect.monitor import Change, Condition
from gateway.detect.predicate import unseen_notice
from gateway.detect.settings import DetectionSettings, Rule
from gateway.engine.runtime import Outcome, Runtime
from gateway.model import Model
from gateway.records import Ints, Readings, grown
from gateway.tables.progress import Progress
from gateway.tables.read import Table, steps_back
from gateway.tables.write import TIME, is_stream, table_writer, time_column

T = TypeVar("T")
_CHUNK_CELLS = 1 << 19
_AHEAD = 2  # chunks; keeps both cores busy when one stage is briefly slow


class _OutOfOrderError(Exception):
    pass


def score_table(
    table: Table,
    model: Model,
    settings: DetectionSettings,
    out: Path,
    units: Mapping[str, str] | None = None,
    rules: Sequence[Rule] = (),
) -> "Scorer":
    """Memory stays flat unless the rows have to be joined or sorted first."""
    if table.streams and not is_stream(out):
        with suppress(_OutOfOrderError), table_writer(out, [table.path]) as write:
            scorer = Scorer(model, settings, table.timed, units, rules)
            for outcome in _ahead(map(scorer.judge, _ahead(_while_in_order(table.chunks())))):
                write(scorer.tabulate(outcome))
            return scorer
    with table_writer(out, [table.path]) as write:
        readings, scorer, parts = table.whole(), Scorer(model, settings, table.timed, units, rules), []
        order, step = np.arange(len(readings))[table.time_order(readings)], _CHUNK_CELLS // len(table.channels)
        with Progress("Scoring") as progress:
            for start in range(0, len(order), step):
                parts.append(scorer.score(readings.take(order[start : start + step])))
                progress.show((start + step) / len(order))
        write(pl.concat(parts)[np.argsort(order)])
        return scorer


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """Makes the next items in a thread while this one is in use, so that reading, scoring and writing overlap."""
    with ThreadPoolExecutor(1) as pool:
        coming = deque(pool.submit(lambda: next(items, None)) for _ in range(_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(pool.submit(lambda: next(items, None)))
            yield item


def _while_in_order(chunks: Iterable[Readings]) -> Iterator[Readings]:
    newest: Ints = np.zeros(0, np.int64)  # each device's time
    for readings in chunks:
        newest = grown(newest, len(readings.names), np.iinfo(np.int64).min)
        if steps_back(readings) or (readings.time < newest[readings.device]).any():
            raise _OutOfOrderError
        np.maximum.at(newest, readings.device, readings.time)
        yield readings


class Scorer:
    """Takes one stream's chunks in order, and keeps the totals."""

    def __init__(
        self,
        model: Model,
        settings: DetectionSettings,
        timed: bool,
        units: Mapping[str, str] | None = None,
        rules: Sequence[Rule] = (),
    ) -> None:
        self._engine, self._timed = Runtime(model, settings, units, rules), timed
        self._alarms = _AlarmColumns()
        self.rows = 0
        self.events: list[Event] = []  # raises and clears, in the order of the readings that decided them
        self.running = self.over_limit = 0  # readings of running machines, and those of them with Q over its limit
        self._devices = 0

    def unjudged(self) -> Counter[Condition]:
        """How many devices are now in each condition in which faults go unseen."""
        conditions = map(self._engine.monitor.condition, range(self._devices))
        return Counter(each for each in conditions if each in ("learning", "stopped"))

    def notices(self) -> list[str]:
        """Of conditions that name what the file lacks."""
        return [unseen_notice(each.text, each.unseen) for each in self._engine.monitor.predicates() if each.unseen]

    def score(self, readings: Readings) -> pl.DataFrame:
        return self.tabulate(self.judge(readings))

    def judge(self, readings: Readings) -> Outcome:
        """The first half of `score`, and the slowest step for a single device, so it gets a thread to itself."""
        outcome = self._engine.process(readings)
        self._engine.monitor.tick(0.0, 0)
        return outcome

    def tabulate(self, outcome: Outcome) -> pl.DataFrame:
        """The second half. It shares nothing that changes with the first."""
        readings, changes, projection, pca = outcome.readings, outcome.changes, outcome.projection, outcome.model.pca
        self.rows += len(readings)
        self._devices = max(self._devices, int(readings.device.max(initial=-1)) + 1)
        self.events += [change.event for change in changes]
        self.running += int(np.count_nonzero(outcome.running))
        self.over_limit += int(np.count_nonzero(projection.q[outcome.running] > pca.q_limit))
        count = len(readings)
        columns = {
            "time": time_column(readings.time) if self._timed else pl.repeat(None, count, dtype=TIME, eager=True),
            "device": pl.Series(readings.names, dtype=pl.String)[readings.device],
            **{f"score_{at + 1}": column for at, column in enumerate(projection.scores.T)},
            "q": projection.q,
            "q_limit": np.full(count, pca.q_limit),
            "t2": projection.t2,
            "t2_limit": np.full(count, pca.t2_limit),
        }
        alarms = [change for change in changes if change.event.severity != "advisory"]
        return pl.DataFrame(columns).hstack(self._alarms.columns(readings, alarms))


class _AlarmColumns:
    """`alarm`, `kind` and `channel` of each row, from the few rows at which they change."""

    def __init__(self) -> None:
        self._active: dict[int, dict[str, Event]] = {}  # by device and id, oldest first
        self._labels: dict[tuple[int, str | None, str | None], int] = {(0, None, None): 0}
        self._current: Ints = np.zeros(0, np.int64)  # each device's label

    def columns(self, readings: Readings, changes: list[Change]) -> pl.DataFrame:
        self._current = grown(self._current, len(readings.names))
        label = self._current[readings.device]
        if changes:
            # With rows numbered device by device, a row's last change is the one before it in that numbering.
            count = len(readings)
            changed = np.array([change.device * count + max(change.row, 0) for change in changes])
            after = np.array([self._apply(change) for change in changes])
            order = np.argsort(changed, kind="stable")
            last = np.searchsorted(changed[order], readings.device * count + np.arange(count), side="right") - 1
            own = (last >= 0) & (changed[order][last] // count == readings.device)
            label = np.where(own, after[order][last], label)
        schema = {"alarm": pl.Int8, "kind": pl.String, "channel": pl.String}
        return pl.DataFrame(list(self._labels), schema, orient="row")[label]

    def _apply(self, change: Change) -> int:
        event, active = change.event, self._active.setdefault(change.device, {})
        if event.state == "raised":
            active[event.id] = event
        else:
            active.pop(event.id, None)
        label = 0
        if newest := next(reversed(active.values()), None):
            key = (1, newest.kind, newest.channels[0].name if newest.channels else None)
            label = self._labels.setdefault(key, len(self._labels))
        self._current[change.device] = label
        return label
