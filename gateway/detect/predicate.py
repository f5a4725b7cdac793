"""A condition, bound to a model's channels and tested on readings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gateway.detect.conditions import COMPARE, NO, UNKNOWN, YES, parse_condition
from gateway.fields import numbers_only
from gateway.names import listed, locate
from gateway.records import Arrays, Floats, Ints, Readings, group_by_device, grown, kept_rows


def unseen_notice(text: str, names: set[str]) -> str:
    return f"No reading has had a value for {listed(sorted(names))}, so {text!r} cannot work. Check the spelling."


class Predicate:
    """A name is one of the `channels`, with or without its unit, or else a field.

    A state, such as `running == true`, is often sent only when it changes. So where a reading lacks it, the device's
    last one holds. A level that a reading lacks is unknown.
    """

    def __init__(self, text: str, channels: Sequence[str]) -> None:
        def channel(name: str) -> str:
            return channels[places[0]] if len(places := locate(name, channels)) == 1 else name

        self.formula = parse_condition(text, channels).renamed(channel)
        self._columns = {name: channels.index(name) for name in self.formula.names if name in channels}
        self.text, self.tested = text, 0  # readings in this run
        self.unseen = set(self.formula.names)  # those that have had no value in this run, and have none held
        self._states = np.zeros((0, len(self.formula.comparisons)))  # by device, the last known values

    @property
    def columns(self) -> list[int]:
        return list(self._columns.values())

    @property
    def fields(self) -> list[str]:
        return [name for name in self.formula.names if name not in self._columns]

    def column(self, readings: Readings, name: str) -> Floats:
        return readings.values[:, self._columns[name]] if name in self._columns else readings.field_values(name)

    def measure(self, readings: Readings) -> list[Floats]:
        """For each comparison (n,), the value that it compares with its limit. Call it once for each batch."""
        self.unseen -= {name for name in self.unseen if not np.isnan(self.column(readings, name)).all()}
        self.tested += len(readings)
        measures = []
        for at, comparison in enumerate(self.formula.comparisons):
            if comparison.of_state:
                measures.append(self._held(readings, self.column(readings, comparison.names[0]), at))
                self._states[readings.device, at] = measures[-1]  # a device's last row stands
            else:
                terms = [sign * numbers_only(self.column(readings, name)) for name, sign in comparison.parts]
                measures.append(sum(terms[1:], terms[0]))
        return measures

    def with_states(self, readings: Readings) -> Readings:
        """With the fields that are states held where they are absent. Call it before `measure`."""
        held = {
            name: self._held(readings, readings.field_values(name), at)
            for at, each in enumerate(self.formula.comparisons)
            if each.of_state and (name := each.names[0]) not in self._columns
        }
        return replace(readings, fields={**readings.fields, **held}) if held else readings

    def truths(self, measures: Sequence[Floats]) -> list[Ints]:
        """Of each comparison. `formula.truth` joins them."""
        return [
            np.where(np.isnan(values), UNKNOWN, np.where(COMPARE[each.operator](values, each.limit), YES, NO))
            for each, values in zip(self.formula.comparisons, measures, strict=True)
        ]

    def truth(self, readings: Readings) -> Ints:
        truth: Ints = self.formula.truth(self.truths(self.measure(readings)))
        return truth

    def keep(self, devices: Ints) -> None:
        self._states = kept_rows(self._states, devices, np.nan)

    def dump(self) -> Arrays:
        return {"states": self._states}

    def load(self, arrays: Arrays) -> None:
        if "states" in arrays and arrays["states"].shape[1] == self._states.shape[1]:
            self._states = arrays["states"]
            for comparison, values in zip(self.formula.comparisons, self._states.T, strict=True):
                self.unseen -= set() if np.isnan(values).all() else set(comparison.names)

    def _held(self, readings: Readings, values: Floats, at: int) -> Floats:
        self._states = grown(self._states, len(readings.names), np.nan)
        last, absent = self._states[:, at], np.isnan(values)
        if absent.any():
            groups = group_by_device(readings.device)
            own = np.where(groups.first & absent[groups.order], last[groups.device], values[groups.order])
            values = np.empty(len(own))
            values[groups.order] = own[groups.latest(~np.isnan(own))]
        return values
