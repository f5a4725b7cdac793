"""The one path that every reading takes, live or from a file: project, then judge."""

from dataclasses import dataclass

from gateway.detect.monitor import Change, Monitor
from gateway.detect.settings import DetectionSettings
from gateway.model import Model
from gateway.pca.projection import Projection
from gateway.records import Readings


@dataclass(frozen=True, slots=True)
class Outcome:
    projection: Projection
    changes: list[Change]


class Engine:
    def __init__(self, model: Model, settings: DetectionSettings) -> None:
        self.model, self.settings = model, settings
        self.monitor = Monitor(model.ref, model.channels, model.pca, model.baseline, settings)

    def process(self, readings: Readings) -> Outcome:
        """Takes one reading or more. The outcome never depends on how a stream is cut into batches."""
        projection = self.model.pca.project(readings.values)
        return Outcome(projection, self.monitor.observe(readings, projection))
