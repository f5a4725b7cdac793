"""The rows to fit: from a table or from a gateway's history, within the periods asked for."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from gateway.counters import fit_for_a_model
from gateway.engine.generations import running_condition
from gateway.errors import UserError
from gateway.fitting import Training
from gateway.names import listed
from gateway.provisional import is_provisional
from gateway.records import EPOCH, Readings, rfc3339
from gateway.settings import Settings
from gateway.store.history import model_in, read_history
from gateway.tables.read import Table


def read_training(data: Path, name: str, settings: Settings) -> tuple[Training, list[str]]:
    """Also gives notes on what was left out. A folder is a gateway's state."""
    running, settle = settings.running, settings.settle
    if data.is_dir():
        readings, channels = _history(data, name, settings.channels)
        rule, seconds = running_condition(*model_in(data, name))
        running, settle = running or rule, seconds if settle is None else settle
        span = f"{rfc3339(int(readings.time.min()))} to {rfc3339(int(readings.time.max()))}"
        source, timed, notes = "the gateway's history", True, [f"The history has {len(readings):,} readings, {span}."]
    else:
        table = Table(data, settings, settings.channels)
        readings = table.whole()
        readings, channels = readings.take(table.time_order(readings)), table.channels
        source, timed, notes = data.name, table.timed, table.notes + table.doubts(readings)
    return Training(readings, channels, source, timed, running, settle), notes


def within(
    training: Training, since: str | None, until: str | None, without: Sequence[str], settings: Settings
) -> Training:
    """A period includes its start and not its end."""
    if not (since or until or without):
        return training
    if not training.timed:
        raise UserError(f"{training.source} has no times, so --since, --until and --without cannot apply.")
    time = training.readings.time

    def between(start: str | None, end: str | None) -> np.ndarray:
        low, high = _moment(start, settings) if start else -np.inf, _moment(end, settings) if end else np.inf
        if low >= high:
            raise UserError(f"The period from {start} to {end} ends before it begins.")
        return (time >= low) & (time < high)

    chosen = between(since, until)
    for period in without:
        start, dots, end = period.partition("..")
        if not dots:
            raise UserError(f"--without is {period!r}. Write START..END, like 2026-03-14..2026-03-16T12:00.")
        chosen &= ~between(start, end)
    if not chosen.any():
        raise UserError(f"No rows are left. They run from {rfc3339(int(time.min()))} to {rfc3339(int(time.max()))}.")
    return replace(training, readings=training.readings.take(chosen))


def _history(folder: Path, name: str, chosen: list[str]) -> tuple[Readings, list[str]]:
    readings, channels = read_history(folder, name)
    if not chosen and is_provisional(model_in(folder, name)[0]):
        chosen = fit_for_a_model(readings, channels)
    if not chosen:
        return readings, channels
    if unknown := [each for each in chosen if each not in channels]:
        raise UserError(f"The history has no {listed(unknown)}. It has {listed(channels)}.")
    return readings.columns([channels.index(each) for each in chosen]), chosen


def _moment(text: str, settings: Settings) -> int:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise UserError(f"Cannot read the time {text!r}. Write it like 2026-03-14 or 2026-03-14T08:00+01:00.") from None
    return (moment.replace(tzinfo=moment.tzinfo or settings.zone or UTC) - EPOCH) // timedelta(microseconds=1)
