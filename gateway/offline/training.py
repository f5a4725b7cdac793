"""The rows to fit: from a table or from a gateway's history, within the periods asked for."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from gateway.counters import fit_for_a_model
from gateway.detect.conditions import parse_condition
from gateway.engine.generations import running_condition
from gateway.errors import UserError
from gateway.fields import numbers_only, with_channels
from gateway.fitting import Training
from gateway.memory import give_back
from gateway.names import join_list, listed
from gateway.offline.stretches import Stretches
from gateway.provisional import is_provisional
from gateway.records import EPOCH, Bools, Ints, Readings, rfc3339
from gateway.settings import Settings
from gateway.store.history import model_in, read_history
from gateway.store.incidents import without_incidents
from gateway.tables.read import Table


@dataclass(frozen=True)
class Periods:
    """The times to fit on. A period includes its start and not its end."""

    wanted: tuple[float, float] = (-np.inf, np.inf)
    unwanted: Sequence[tuple[float, float]] = ()

    def hold(self, time: Ints) -> Bools:
        chosen: Bools = (time >= self.wanted[0]) & (time < self.wanted[1])
        for start, end in self.unwanted:
            chosen &= (time < start) | (time >= end)
        return chosen


def periods_of(since: str | None, until: str | None, without: Sequence[str], settings: Settings) -> Periods:
    return Periods(_ends(since, until, settings), tuple(period_of(each, "--without", settings) for each in without))


def period_of(text: str, flag: str, settings: Settings) -> tuple[float, float]:
    """The times in START..END. An end that is left out is infinite."""
    start, dots, end = text.partition("..")
    if not dots:
        raise UserError(f"{flag} is {text!r}. Write START..END, like 2026-03-14..2026-03-16T12:00.")
    return _ends(start, end, settings)


def _ends(start: str | None, end: str | None, settings: Settings) -> tuple[float, float]:
    low, high = _moment(start, settings) if start else -np.inf, _moment(end, settings) if end else np.inf
    if low >= high:
        raise UserError(f"The period from {start} to {end} ends before it begins.")
    return low, high


def read_training(data: Path, name: str, settings: Settings, periods: Periods) -> tuple[Training, list[str]]:
    """Also gives notes on what was left out. A folder is a gateway's state."""
    running, settle = settings.running, settings.settle
    if data.is_dir():
        readings, channels, notes = _history(data, name, settings.channels)
        rule, seconds = running_condition(*model_in(data, name))
        running, settle = running or rule, seconds if settle is None else settle
        readings = Readings.concatenate(list(_within([readings], periods)))
        return Training(readings, channels, "the gateway's history", True, running, settle), notes
    fields: list[str] = []
    with suppress(UserError):  # some conditions can be read only once the channels are known, and the fit checks all
        fields = parse_condition(running).names if running else []
    table, stretches = Table(data, settings, settings.channels, fields), Stretches()
    if not table.timed and periods != Periods():
        raise UserError(f"{data.name} has no times, so --since, --until and --without cannot apply.")
    readings = table.whole(lambda chunks: stretches.of(_within(chunks, periods)))
    readings = next(_within([readings.take(table.time_order(readings))], periods))  # joined rows are not yet chosen
    give_back()  # what the chunks took, or the fit would come on top of it
    notes = table.notes + table.doubts(readings)
    if stretches.seen > len(readings):
        notes.append(f"Kept {len(readings):,} of {stretches.seen:,} rows, in stretches spread evenly over them.")
    return Training(readings, table.channels, data.name, table.timed, running, settle), notes


def _within(chunks: Iterable[Readings], periods: Periods) -> Iterator[Readings]:
    ends, found = [], False
    for chunk in chunks:
        ends += [chunk.time.min(), chunk.time.max()] if len(chunk) else []
        if (chosen := periods.hold(chunk.time)).any() or not len(chunk):
            found = True
            yield chunk.take(chosen)
    if not found:
        raise UserError(f"No rows are left. They run from {_span(np.array(ends))}.")


def _span(times: Ints) -> str:
    return f"{rfc3339(int(times.min()))} to {rfc3339(int(times.max()))}"


def _history(folder: Path, name: str, chosen: list[str]) -> tuple[Readings, list[str], list[str]]:
    """The readings, their channels, and notes."""
    readings, channels = read_history(folder, name)
    notes = [f"The history has {len(readings):,} readings, {_span(readings.time)}."]
    readings, alarms = without_incidents(readings, channels, folder)
    if not len(readings):
        raise UserError("All of the history is from alarms. If it was normal, accept them with `rebaseline`.")
    notes += [] if chosen else _also_recorded(readings, channels)
    if alarms:
        notes.append(f"Left out the periods of alarms that nobody has accepted as normal: {alarms:,}.")
    if not chosen and is_provisional(model_in(folder, name)[0]):
        chosen = fit_for_a_model(readings, channels)
    if not chosen:
        return readings, channels, notes
    known = [*channels, *readings.fields]
    if unknown := [each for each in chosen if each not in known]:
        raise UserError(f"The history has no {listed(unknown)}. It has {listed(known)}.")
    return with_channels(readings, channels, chosen), chosen, notes


def _also_recorded(readings: Readings, channels: list[str]) -> list[str]:
    """A note for each sensor that was added after the model was fitted."""
    notes = []
    for name, values in readings.fields.items():
        known = ~np.isnan(numbers_only(values))
        if len(np.unique(values[known])) > 2:  # else it is a flag or a mode
            since = rfc3339(int(readings.time[known].min()))
            names = shlex.quote(join_list([*channels, name]))
            notes.append(f"Also recorded: {name}. To fit it, give --channels {names} and --since {since}.")
    return notes


def _moment(text: str, settings: Settings) -> int:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise UserError(f"Cannot read the time {text!r}. Write it like 2026-03-14 or 2026-03-14T08:00+01:00.") from None
    return (moment.replace(tzinfo=moment.tzinfo or settings.zone or UTC) - EPOCH) // timedelta(microseconds=1)
