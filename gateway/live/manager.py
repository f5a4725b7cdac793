"""Decides which model a runtime is to use: the learned one, a promoted one, or still the old. Also tries candidates."""

import logging
from collections.abc import Iterable
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from functools import partial

from gateway.background import in_background
from gateway.engine.appraisal import Shadow, faulty_devices
from gateway.engine.backlog import as_batches
from gateway.engine.ingest import Batch
from gateway.engine.runtime import Runtime, Stage
from gateway.errors import UserError
from gateway.live.learning import Learning, refit
from gateway.live.plan import Plan, encoder_for
from gateway.memory import give_back
from gateway.model import Model
from gateway.provisional import is_provisional
from gateway.store.registry import Registry
from gateway.survey.doubts import LayoutWatch
from gateway.web.stats import ModelStatus
from gateway.wire.frames.bounds import channel_bounds, described

log = logging.getLogger(__name__)

_LOOK_EVERY, _RETRY_AFTER = 1.0, 600.0  # seconds
_SIGHTINGS = 3  # of a value that the model lacks, before it is taken for a sensor
_MOST_RECORDED = 16
_CANDIDATE_KEEPS = timedelta(days=7)  # before a stale model gets another


def keep_models(plans: list[Plan], running: list[Model]) -> None:
    """Keeps `--learn` from starting again, perhaps on a fault, only because the folder of models has been lost."""
    registry = Registry(plans[0].settings.models)
    learning = {plan.name: plan for plan in plans if plan.settings.learn and not registry.versions(plan.name)}
    for model in (model for model in running if not registry.versions(model.name)):
        if model.name in learning:
            registry.add(model)
            log.warning("%s was missing from %s, and has been put back from the state.", model.ref, registry.folder)
        elif any(plan.settings.model is None for plan in learning.values()):
            raise UserError(
                f"{model.ref} was in use, and is missing from {registry.folder}. To go on with it, give --model "
                f"{model.name}. To learn afresh, give --model with another name."
            )


class ModelManager:
    def __init__(self, plan: Plan, recovered: Runtime | None) -> None:
        """`recovered` is the last run's runtime of this name."""
        self._plan, self._settings, self._registry = plan, plan.settings, Registry(plan.settings.models)
        self._problem: str | None = None
        self._seen: object = None  # the registry's files when last read
        self._look_at = self._compare_at = self._retry_at = 0.0
        self._fit: Future[None] | None = None
        self._candidate: Model | None = None
        self._learning = Learning(plan) if plan.settings.learn and not self._registry.versions(plan.name) else None
        self._opened = False
        self.changed = False  # whether rules or new sensors wait for the next `update`
        self._new_sensors: list[str] = []
        self._watches = [LayoutWatch(route) for route in plan.routes]
        self._doubt: str | None = None  # about how the settings read the messages
        self.successor = None if self._learning else self._first(recovered)  # waits for the next `update`

    def suits(self, runtime: Runtime) -> bool:
        """Whether a runtime of the last run can go on, with its devices and alarms."""
        if self.successor is None:
            return runtime.stage is not Stage.SCORING
        if runtime.stage is not Stage.SCORING or runtime.channels == self.successor.channels:
            return True
        return runtime.model.name == self.successor.name and not {*runtime.channels}.isdisjoint(self.successor.channels)

    def reconfigure(self, plan: Plan, runtime: Runtime) -> None:
        """Takes settings that differ only in what can change while it runs. They wait for the next `update`."""
        self._plan, self._settings, self.changed = plan, plan.settings, True
        if not self.successor and runtime.channels and runtime.settings != plan.settings.detection:
            self.successor = runtime.model

    def update(self, runtime: Runtime, now: int) -> None:
        """Gives the runtime its `successor`, and at first the settings of this run."""
        model, self.successor, self.changed = self.successor, None, False
        if not self._opened:
            runtime.open(self._plan.routes, self._settings.channels or ())
            self.sample_layout(as_batches(runtime.backlog.kept, self._plan.routes))
            model, self._opened = model or (runtime.model if runtime.channels else None), True
        if model:
            if runtime.stage is Stage.SCORING:  # a channel that goes may be wanted back
                self._new_sensors += [name for name in runtime.channels if name not in model.channels]
            runtime.switch(model, self._settings.detection, now)
            within = described(model.channels, encoder_for(model, self._settings).bounds)
            bounds = f" Values upstream are within: {within}." if self._settings.encoding == "packed" else ""
            doing = "Forwarding" if is_provisional(model) else "Scoring"
            log.info("%s with %s.%s", doing, model.ref, bounds)
            self._seen = self._candidate = None
            self._problem = None if is_provisional(model) else self._problem
            self._learning = self._learning if is_provisional(model) else None
        recorded = [name for name in (*runtime.recorded, *self._new_sensors) if name not in runtime.channels]
        runtime.set_rules(self._settings.rule, list(dict.fromkeys(recorded))[-_MOST_RECORDED:], now)
        self._new_sensors = []

    def sample_layout(self, batches: Iterable[Batch]) -> None:
        """Keeps a few messages, to check that the settings do not misread them."""
        for route, messages, arrival in batches:
            self._watches[route].hear(messages, arrival)

    def poll(self, runtime: Runtime, now: float) -> None:
        """Starts and finishes fits, and looks for changes in the registry. It may set `successor`."""
        urgent = runtime.backlog.full and not self._problem
        if (now < self._look_at and not urgent) or self.successor:
            return
        self._look_at = now + _LOOK_EVERY
        self._finish_fit(runtime, now)
        try:
            if (files := self._registry.files(self._plan.name)) != self._seen and files:
                self._seen = files
                self._follow(runtime)
            self._check_layout()
            if not self._learning:
                self._notice_sensors(runtime)
                self._appraise(runtime, now)
            elif not self.successor:
                if not (self._fit or files or now < self._retry_at) and (fit := self._learning.due_fit(runtime)):
                    self._fit = in_background(fit)
                self.successor = self._learning.provisional(runtime)
        except (UserError, OSError) as error:
            self._report(f"{error} {runtime.model.ref} goes on running." if runtime.channels else str(error))

    def status(self, runtime: Runtime) -> ModelStatus:
        appraisal = runtime.appraisal
        return ModelStatus(
            model=runtime.monitor.ref,
            learning=self._learning.progress(runtime) if self._learning else None,
            learning_in="seconds" if isinstance(self._settings.learn, str) else "readings",
            stale=appraisal.stale,
            candidate=self._candidate.ref if self._candidate else None,
            problem=self._problem or (None if self._learning else self._doubt),
            shadow=appraisal.shadow.results() if appraisal.shadow else [],
        )

    def _notice_sensors(self, runtime: Runtime) -> None:
        seen = (name for name, count in runtime.ingest.unknown.items() if count >= _SIGHTINGS)
        known = {*runtime.channels, *runtime.recorded}
        if new := [name for name in seen if name not in known][: max(_MOST_RECORDED - len(runtime.recorded), 0)]:
            self._new_sensors, self.changed = new, True
            runtime.announced += new
            runtime.ingest.unknown.clear()

    def _check_layout(self) -> None:
        """No model is learned from messages that are surely misread. One that exists goes on watching."""
        doubt = next(filter(None, (watch.doubt() for watch in self._watches)), None)
        if doubt and doubt.certain and self._learning:
            raise UserError(f"Cannot learn {self._plan.name}. {doubt.text}")
        if doubt and not self._doubt:
            log.warning("%s", doubt.text)
        self._doubt = doubt.text if doubt else None

    def _first(self, recovered: Runtime | None) -> Model:
        name = self._plan.name
        running = recovered.model if recovered and recovered.stage is Stage.SCORING else None
        if self._settings.learn and not running:
            log.info("The model %s exists, so there is nothing to learn. For a new one, give another --model.", name)
        try:
            return self._load(self._plan.ref)
        except UserError as error:
            if not running or self._plan.ref != name or not self._registry.versions(name):
                raise
            self._check(running)  # a mistake in the settings is still an error
            self._report(f"{error} {running.ref} goes on running.")
            return running

    def _follow(self, runtime: Runtime) -> None:
        """Takes up the active version. The newest runs in shadow, if it is later than that."""
        model = self._load(self._plan.ref)
        self._problem, newest = None, self._registry.versions(model.name)[-1]
        if runtime.stage is not Stage.SCORING or (model.ref, model.hash) != (runtime.model.ref, runtime.model.hash):
            self.successor = model
        elif not self._candidate or self._candidate.version != newest:
            self._candidate = runtime.appraisal.shadow = None
            if newest > model.version and (newer := self._load(f"{model.name}@v{newest}")).channels == model.channels:
                log.info("%s runs in shadow beside %s. `pca-gateway status` compares them.", newer.ref, model.ref)
                self._candidate = newer
                runtime.appraisal.shadow = Shadow(
                    [(each, encoder_for(each, self._settings)) for each in (model, newer)]
                )

    def _appraise(self, runtime: Runtime, now: float) -> None:
        appraisal, model = runtime.appraisal, runtime.model
        if appraisal.shadow and now >= self._compare_at:
            self._compare_at = now + self._settings.longest_wait
            appraisal.shadow.compare()
        if not appraisal.stale or self._fit or self.successor or now < self._retry_at:
            return
        made = self._candidate and datetime.fromisoformat(self._candidate.fitted_on.created)
        if not made or datetime.now(UTC) - made > _CANDIDATE_KEEPS:
            log.warning(
                "%s is stale: %.0f%% of recent readings are over its Q limit.", model.ref, 100 * appraisal.share
            )
            self._retry_at, faulty = now + _RETRY_AFTER, faulty_devices(runtime.monitor)
            self._fit = in_background(partial(refit, self._plan, model, appraisal.window, faulty))

    def _finish_fit(self, runtime: Runtime, now: float) -> None:
        if not self._fit or not self._fit.done():
            return
        error, self._fit = self._fit.exception(), None
        give_back()
        if error:  # of any kind: whatever the data did to the fit, it would do again after a restart
            self._report(f"Could not fit {self._plan.name}: {str(error).rstrip('.')}. Trying again later.")
            self._retry_at = now + _RETRY_AFTER
            if self._learning and not isinstance(error, OSError):
                self._learning.failed(runtime)

    def _load(self, ref: str) -> Model:
        self._check(model := self._registry.load(ref))
        return model

    def _check(self, model: Model) -> None:
        """Raises UserError if the settings do not suit the model."""
        channel_bounds(model, self._settings.bound, self._settings.bound_sd)
        Runtime(model, self._settings.detection)

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.error("%s", problem)
        self._problem = problem
