"""The models that the service makes by itself, and adds to the registry: the first, and candidates after it.

`--learn N` fits the first from the messages in the backlog, which it then scores. A duration cannot keep them all,
so a provisional model forwards them, and the fit is of a sample. So is that of an N which outgrows the backlog.
"""

import logging
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gateway.clock import wall_time
from gateway.counters import fit_for_a_model
from gateway.detect.conditions import parse_condition
from gateway.detect.running import Gate
from gateway.durations import span
from gateway.engine.backlog import Kept, as_batches
from gateway.engine.generations import running_condition
from gateway.engine.ingest import Ingest
from gateway.engine.runtime import Runtime, Stage
from gateway.errors import UserError
from gateway.fitting import Training, fit_model
from gateway.live.plan import Plan
from gateway.model import Model
from gateway.names import listed
from gateway.pca.fit import Components, Scale
from gateway.provisional import provisional_model, provisional_name
from gateway.records import MAX_CHANNELS, Readings
from gateway.sentinels import Sentinels
from gateway.store.history import read_history
from gateway.store.incidents import without_incidents
from gateway.store.registry import Registry
from gateway.wire.payloads.devices import DeviceRegistry

log = logging.getLogger(__name__)

_AGREED_AFTER = 10.0  # seconds for which the same channels must have been the common ones
_READINGS_TO_ADD = 20


class Learning:
    def __init__(self, plan: Plan) -> None:
        """Refuses now what would otherwise fail after hours of listening."""
        self._plan, self._settings, settings = plan, plan.settings, plan.settings
        if plan.ref != plan.name:
            raise UserError(f"There is no {plan.ref}, and --learn makes a first version. Give --model {plan.name}.")
        if settings.channels and not 2 <= len(set(settings.channels)) == len(settings.channels) <= MAX_CHANNELS:
            raise UserError(f"--channels must name 2 to {MAX_CHANNELS} channels, each once, as in a,b,c.")
        if settings.running:
            Gate(settings.running, settings.settle, settings.channels or parse_condition(settings.running).names)
        settings.models.mkdir(parents=True, exist_ok=True)
        if not os.access(settings.models, os.W_OK):
            raise UserError(f"--learn must write its model to {settings.models}. Make that folder writable.")
        self._wanted = settings.learn if isinstance(settings.learn, int) else 0  # readings; 0 for a duration
        self._needed = self._wanted  # in the backlog, where those of stopped machines count too
        self._newest = False  # whether to fit the backlog's newest readings, since its first have failed
        self._channels: list[str] = []
        self._agreed_at = 0.0  # by the runtime's clock
        self._logged = -1  # tenths of the way

    def progress(self, runtime: Runtime) -> tuple[int, int]:
        """So far and needed, in readings or in seconds."""
        if runtime.sample or not self._wanted:
            sample = runtime.sample or runtime.new_sample()
            return int(min(sample.progress, sample.goal)), int(sample.goal)
        return min(runtime.census.readings, self._needed), self._needed

    def due_fit(self, runtime: Runtime) -> Callable[[], None] | None:
        """The work of fitting the model, if enough has been gathered."""
        done, needed = self.progress(runtime)
        if 10 * done // needed != self._logged:
            self._logged = 10 * done // needed
            whole = f"{needed:,} readings" if self._wanted else span(needed)
            log.info("Learning %s: %d%% of %s.", self._plan.name, 100 * done // needed, whole)
        if done < needed:
            return None
        if runtime.sample:
            return partial(self._fit, runtime.channels, *runtime.sample.readings(list(runtime.devices.names)))
        self._needed = runtime.census.readings
        return partial(self._fit_backlog, self._common_channels(runtime), list(runtime.backlog.kept))

    def failed(self, runtime: Runtime) -> None:
        """The same readings would fail again."""
        self._newest = True
        if runtime.sample:
            runtime.sample.extend()

    def provisional(self, runtime: Runtime) -> Model | None:
        """A model to forward with, if the runtime needs a first one, or one with more channels."""
        channels, full, settings = self._common_channels(runtime), runtime.backlog.full, self._settings
        if not settings.channels and {*channels} < {*(positions := runtime.census.positions())}:
            channels = positions  # a list is refused unless the model has all its places, even one that is null
        if channels != self._channels or not runtime.census.readings:
            self._channels, self._agreed_at = channels, runtime.clock + _AGREED_AFTER
        may_wait = self._wanted and runtime.stage is Stage.LISTENING
        if not full and (channels == runtime.channels or may_wait or runtime.clock < self._agreed_at):
            return None
        _check_count(channels)
        Gate(settings.running, settings.settle, channels)
        registry, name = Registry(settings.models), provisional_name(self._plan.name)
        seen = {channel: list(runtime.census.latest.get(channel, ())) for channel in channels}
        # Only packed frames carry what the scores leave out.
        scores = 1 if settings.encoding == "packed" else len(channels)
        registry.add(model := provisional_model(name, registry.next_version(name), seen, scores, wall_time()))
        return model

    def _common_channels(self, runtime: Runtime) -> list[str]:
        # A few readings must do for a start, but are too few to tell a new channel from a rare field.
        enough = not runtime.channels or runtime.census.readings >= _READINGS_TO_ADD
        found = runtime.census.channels(len(runtime.devices.names)) if enough else []
        return self._settings.channels or list(dict.fromkeys([*runtime.channels, *found]))

    def _fit_backlog(self, channels: list[str], messages: Sequence[Kept]) -> None:
        _check_count(channels)
        settings, wanted, routes = self._settings, self._wanted, self._plan.routes
        ingest = Ingest(DeviceRegistry(settings.max_devices), routes)
        gate = Gate(settings.running, settings.settle, channels)
        ingest.read(channels, gate.fields)
        readings = Readings.concatenate([*ingest.decode(as_batches(messages, routes))[0], ingest.end_rounds(None)])
        if not len(readings):
            raise UserError(f"No reading has the channels {listed(channels)}. Check --channels.")
        running = gate.running(readings)
        counted = np.arange(len(readings)) if running is None else np.flatnonzero(running)
        if len(counted) < 0.95 * wanted:  # the census only estimates, so the last few must not be waited for
            self._needed += max(wanted - len(counted), len(readings) // 10)
            return
        if len(counted) > wanted:
            readings = readings.take(slice(counted[-wanted], None) if self._newest else slice(counted[wanted - 1] + 1))
        self._fit(channels, readings)

    def _fit(self, channels: list[str], readings: Readings, period: float | None = None) -> None:
        settings, sentinels = self._settings, Sentinels()
        readings = replace(readings, values=readings.values.copy())
        for name, values in zip(channels, readings.values.T, strict=True) if not settings.missing else ():
            sentinels.blank(name, values)
        for note in sentinels.notes:
            log.warning("%s", note)
        kept = channels if settings.channels else fit_for_a_model(readings, channels)
        if kept != channels:
            log.info("Left out, as counters or for having no values: %s.", listed(c for c in channels if c not in kept))
            readings = readings.columns([channels.index(name) for name in kept])
        training = Training(readings, kept, "live readings", True, settings.running, settings.settle, period)
        model = _add(self._plan, training)
        log.info("Learned %s from %d readings of %s.", model.ref, model.fitted_on.rows, listed(kept))


def refit(plan: Plan, active: Model, rows: int, faulty: Collection[int]) -> None:
    """Fits a candidate on the newest `rows` of the history, without the `faulty` devices."""
    readings, channels = read_history(plan.settings.state, plan.name, newest=rows, without=faulty)
    readings, alarms = without_incidents(readings, channels, plan.settings.state)
    if alarms and len(readings) < rows / 4:
        raise UserError("Most recent readings are from alarms. If they were normal, accept them with `rebaseline`.")
    training = Training(readings, channels, "recent readings", True, *running_condition(active, plan.settings))
    model = _add(plan, training, active.pca.k, active.fitted_on.scale)
    log.warning(
        "Fitted the candidate %s on %d recent readings. If they were normal: pca-gateway models promote %s v%d",
        *(model.ref, model.fitted_on.rows, model.name, model.version),
    )


def _check_count(channels: list[str]) -> None:
    if not 2 <= len(channels) <= MAX_CHANNELS:
        raise UserError(
            f"A model takes 2 to {MAX_CHANNELS} channels, and most readings have {len(channels)}: {listed(channels)}. "
            "Check --topic and --format with `pca-gateway inspect`, or name them with --channels."
        )


def _add(plan: Plan, training: Training, components: Components = None, scale: Scale = "noise") -> Model:
    registry = Registry(plan.settings.models)
    model = fit_model(training, plan.name, registry.next_version(plan.name), wall_time(), components, None, scale).model
    registry.add(model)
    return model
