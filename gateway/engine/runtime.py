"""A monitor with its model. Every reading, live or from a file, is judged by the one and projected by the other."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gateway.detect.monitor import Change, Monitor, method_for
from gateway.detect.running import Gate
from gateway.detect.settings import DetectionSettings
from gateway.detect.succession import Generation
from gateway.model import Model
from gateway.pca.projection import Projection
from gateway.records import Bools, Readings


@dataclass(frozen=True)
class Outcome:
    """What a model made of some readings."""

    model: Model
    readings: Readings
    running: Bools  # which of them were judged: those of running, settled machines
    changes: list[Change]

    @cached_property
    def projection(self) -> Projection:
        """Made when first asked for, since an alarm does not need it."""
        return self.model.pca.project(self.readings.values)


def running_condition(model: Model, settings: DetectionSettings) -> tuple[str | None, float | None]:
    """The rule and the time to settle: those of the settings, or else what the model was fitted with."""
    origin = model.fitted_on
    return settings.running or origin.running, origin.settle if settings.settle is None else settings.settle


class Runtime:
    def __init__(self, model: Model, settings: DetectionSettings, units: Mapping[str, str] | None = None) -> None:
        self.model, self.settings = model, settings
        label = json.dumps([model.stored().decode(), settings.model_dump_json()])
        generation = Generation(label, method_for(model.ref, model.pca, model.baseline, settings), model.pca)
        self.monitor = Monitor(model.ref, model.channels, generation, self.new_gate(), units or {})

    def process(self, readings: Readings) -> Outcome:
        """Both steps at once, for one reading or more. Neither depends on the other, or on how a stream is cut."""
        running = self.monitor.gate.running(readings)
        changes = self.monitor.observe(readings, running)
        return Outcome(self.model, readings, np.ones(len(readings), bool) if running is None else running, changes)

    def new_gate(self) -> Gate:
        return Gate(*running_condition(self.model, self.settings), self.model.channels)

    @property
    def lineage(self) -> list[str]:
        """The models and settings that still watch a device, oldest first and ending with this engine's."""
        return [generation.label for generation in (*self.monitor.methods.earlier, self.monitor.methods.current)]

    @classmethod
    def of_lineage(cls, lineage: Sequence[str]) -> Self:
        """A blank engine that can load the dump of the one with this lineage."""
        *earlier, engine = (
            cls(
                Model.parse(model.encode(), "A model in the state folder"),
                DetectionSettings.model_validate_json(settings),
            )
            for model, settings in map(json.loads, lineage)
        )
        engine.monitor.methods.earlier = [each.monitor.methods.current for each in earlier]
        return engine
