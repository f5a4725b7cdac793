"""From a model and the settings to the detection method and the running condition that they call for."""

import json

from gateway.detect.handover import Generation
from gateway.detect.monitor import method_for
from gateway.detect.running import Gate
from gateway.detect.settings import DetectionSettings
from gateway.detect.unjudged import Unjudged
from gateway.model import Model
from gateway.provisional import is_provisional


def generation_for(model: Model, settings: DetectionSettings) -> Generation:
    label = json.dumps([model.stored().decode(), settings.model_dump_json()])
    if is_provisional(model):
        return Generation(label, Unjudged(len(model.channels)), None)
    return Generation(label, method_for(model.ref, model.pca, model.baseline, settings), model.pca)


def parse_label(label: str) -> tuple[Model, DetectionSettings]:
    model, settings = json.loads(label)
    return Model.parse(model.encode(), "A model in the state folder"), DetectionSettings.model_validate_json(settings)


def running_condition(model: Model, settings: DetectionSettings) -> tuple[str | None, float | None]:
    """The rule and the time to settle: those of the settings, or else what the model was fitted with."""
    origin = model.fitted_on
    return settings.running or origin.running, origin.settle if settings.settle is None else settings.settle


def gate_for(model: Model, settings: DetectionSettings) -> Gate:
    return Gate(*running_condition(model, settings), model.channels)
