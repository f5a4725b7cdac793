"""The fits that the service makes by itself. They run in the background, and end by adding to the registry.

Each returns how many more readings it needs first, which is 0 once the model is made.
"""

import logging
import os
from collections.abc import Collection, Sequence

import numpy as np

from gateway.clock import wall_time
from gateway.detect.running import Gate, channel_of
from gateway.engine.first_training import first_training
from gateway.engine.learner import Kept
from gateway.engine.runtime import running_condition
from gateway.errors import UserError
from gateway.fitting import Training, fit_model
from gateway.live.plan import Plan
from gateway.model import Model
from gateway.names import listed
from gateway.pca.fit import Components, Scale
from gateway.records import MAX_CHANNELS
from gateway.store.history import read_history
from gateway.store.registry import Registry

log = logging.getLogger(__name__)


def check_can_learn(plan: Plan) -> None:
    """Better now than after hours of listening."""
    settings = plan.settings
    if plan.ref != plan.name:
        raise UserError(f"There is no {plan.ref}, and --learn makes a first version. Give --model {plan.name}.")
    if settings.channels and not 2 <= len(set(settings.channels)) == len(settings.channels) <= MAX_CHANNELS:
        raise UserError(f"--channels must name 2 to {MAX_CHANNELS} channels, each once, as in a,b,c.")
    if settings.running:
        Gate(settings.running, settings.settle, settings.channels or [channel_of(settings.running)])
    settings.models.mkdir(parents=True, exist_ok=True)
    if not os.access(settings.models, os.W_OK):
        raise UserError(f"--learn must write its model to {settings.models}. Make that folder writable.")


def fit_first(plan: Plan, messages: Sequence[Kept], no_room: bool, newest: bool) -> int:
    """Fits the first of the readings, or else the `newest`."""
    settings, wanted = plan.settings, plan.settings.learn or 0
    readings, channels, counters = first_training(messages, plan.routes, settings.channels)
    if not len(readings):
        raise UserError(f"No reading has the channels {listed(channels)}. Check --channels.")
    running = Gate(settings.running, settings.settle, channels).running(readings)
    counted = np.arange(len(readings)) if running is None else np.flatnonzero(running)
    # The learner only estimates the count, and must not wait for ever for the last few.
    if len(counted) < 0.95 * wanted and not no_room:
        return max(wanted - len(counted), len(readings) // 10)
    if len(counted) > wanted:
        readings = readings.take(slice(counted[-wanted], None) if newest else slice(counted[wanted - 1] + 1))
    model = _add(plan, Training(readings, channels, "live readings", True, settings.running, settings.settle))
    left_out = f" Left out as counters: {listed(counters)}." if counters else ""
    log.info("Learned %s from %d readings of %s.%s", model.ref, model.fitted_on.rows, listed(channels), left_out)
    return 0


def fit_candidate(plan: Plan, active: Model, rows: int, faulty: Collection[int]) -> int:
    settings, origin = plan.settings, active.fitted_on
    readings, channels = read_history(settings.state, plan.name, newest=rows, without=faulty)
    training = Training(readings, channels, "recent readings", True, *running_condition(active, settings))
    model = _add(plan, training, active.pca.k, origin.scale)
    log.warning(
        "Fitted the candidate %s on %d recent readings. If they were normal: pca-gateway models promote %s v%d",
        *(model.ref, model.fitted_on.rows, model.name, model.version),
    )
    return 0


def _add(plan: Plan, training: Training, components: Components = None, scale: Scale = "noise") -> Model:
    registry = Registry(plan.settings.models)
    version, now = registry.next_version(plan.name), wall_time()
    model = fit_model(training, plan.name, version, now, components, None, scale).model
    registry.add(model)
    return model
