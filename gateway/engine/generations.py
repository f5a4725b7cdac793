"""From a model and the settings to the detection method and the running condition that they call for."""

import json
from datetime import datetime

from gateway.detect.adaptive.baseline import Baseline
from gateway.detect.adaptive.method import Adaptive
from gateway.detect.adaptive.upgrade import upgraded
from gateway.detect.findings import Method
from gateway.detect.handover import Generation
from gateway.detect.running import STOPS_SHOW, Gate
from gateway.detect.settings import TUNABLE, DetectionSettings
from gateway.detect.textbook import Textbook
from gateway.detect.unjudged import Unjudged
from gateway.durations import parse_duration
from gateway.errors import UserError
from gateway.model import Model
from gateway.provisional import is_provisional


def generation_for(model: Model, settings: DetectionSettings) -> Generation:
    label = json.dumps([model.stored().decode(), settings.model_dump_json()])
    if is_provisional(model):
        return Generation(label, Unjudged(len(model.channels)), None, model.channels)
    return Generation(label, _method_for(model, settings), model.pca, model.channels)


def retuned(generation: Generation, settings: DetectionSettings) -> Generation:
    """With the limits of `settings`, and all that it has learned."""
    model, own = parse_label(generation.label)
    wanted = own.model_copy(update={key: getattr(settings, key) for key in TUNABLE})
    if wanted == own:
        return generation
    tuned = generation_for(model, wanted)
    tuned.method.load(generation.method.dump())
    return tuned


def _method_for(model: Model, settings: DetectionSettings) -> Method:
    if settings.method == "textbook":
        return Textbook(model.pca, theoretical=settings.limits == "jackson-mudholkar")
    accept_after = parse_duration(settings.accept_after) if settings.accept_after else None
    return Adaptive(baseline_of(model), settings.sensitivity, accept_after)


def baseline_of(model: Model) -> Baseline:
    stored, origin, period = model.baseline or {}, model.fitted_on, None
    try:
        if "format_version" in stored:
            return Baseline.parse(stored)
        if origin.start and origin.end:
            seconds = (datetime.fromisoformat(origin.end) - datetime.fromisoformat(origin.start)).total_seconds()
            period = seconds / max((origin.rows + origin.rows_set_aside) / origin.devices - 1, 1) or None
        return upgraded(stored, period)
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f"{model.ref} has no usable baseline. Use the file that `fit` wrote (a published copy leaves it out), "
            "fit again, or pass --method textbook."
        ) from None


def parse_label(label: str) -> tuple[Model, DetectionSettings]:
    model, settings = json.loads(label)
    return Model.parse(model.encode(), "A model in the state folder"), DetectionSettings.model_validate_json(settings)


def running_condition(model: Model, settings: DetectionSettings) -> tuple[str | None, float | None]:
    """The rule and the time to settle: those of the settings, or else what the model was fitted with."""
    origin = model.fitted_on
    return settings.running or origin.running, origin.settle if settings.settle is None else settings.settle


def gate_for(model: Model, settings: DetectionSettings) -> Gate:
    rule, settle = running_condition(model, settings)
    witness = rule == model.fitted_on.running and (model.baseline or {}).get(STOPS_SHOW)
    return Gate(rule, settle, model.channels, model.pca if witness else None)
