"""A monitor with its model. Every reading, live or from a file, is judged by the one and projected by the other."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from gateway.detect.monitor import Change, Monitor, method_for
from gateway.detect.running import Gate
from gateway.detect.settings import DetectionSettings
from gateway.detect.succession import Generation
from gateway.model import Model
from gateway.pca.projection import Projection
from gateway.records import Readings


@dataclass(frozen=True, slots=True)
class Outcome:
    projection: Projection
    changes: list[Change]


def running_condition(model: Model, settings: DetectionSettings) -> tuple[str | None, float | None]:
    """The rule and the time to settle: those of the settings, or else what the model was fitted with."""
    origin = model.fitted_on
    return settings.running or origin.running, origin.settle if settings.settle is None else settings.settle


class Engine:
    def __init__(self, model: Model, settings: DetectionSettings) -> None:
        self.model, self.settings = model, settings
        label = json.dumps([model.stored().decode(), settings.model_dump_json()])
        generation = Generation(label, method_for(model.ref, model.pca, model.baseline, settings), model.pca)
        self.monitor = Monitor(model.ref, model.channels, generation, self.new_gate())

    def process(self, readings: Readings) -> Outcome:
        """Both steps at once, for one reading or more. Neither depends on the other, or on how a stream is cut."""
        return Outcome(self.model.pca.project(readings.values), self.monitor.observe(readings))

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
