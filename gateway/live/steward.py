"""Looks after one model while the service runs: learns the first version, follows promotions, tries candidates."""

import logging
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from functools import partial

from gateway.background import in_background
from gateway.detect.running import Gate
from gateway.engine.appraisal import Shadow, Staleness, faulty_devices, representative
from gateway.engine.learner import Learner
from gateway.engine.pipeline import Pipeline
from gateway.engine.runtime import Runtime
from gateway.engine.stage import Scored, Stage
from gateway.errors import UserError
from gateway.live import fits
from gateway.live.plan import Plan, encoder_for
from gateway.memory import give_back
from gateway.model import Model
from gateway.store.registry import Registry
from gateway.web.stats import ModelStatus
from gateway.wire.frames.bounds import channel_bounds

log = logging.getLogger(__name__)

# In seconds.
_LOOK_EVERY, _RETRY_AFTER = 1.0, 600.0
_CANDIDATE_KEEPS = timedelta(days=7)  # before a stale model gets another


class Steward:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._settings, self._registry = plan, plan.settings, Registry(plan.settings.models)
        self._problem: str | None = None
        self._seen: object = None  # the registry's files when last read
        self._look_at = self._compare_at = self._retry_at = 0.0
        self._fit: Future[int] | None = None
        self._needed = plan.settings.learn or 0  # readings, before the next try at a first fit
        self._progress = -1  # tenths, as last logged
        self._engine: Runtime | None = None
        self._gate = Gate(None, None, ())  # the engine's own is ahead of what `observe` gets
        self._candidate: Model | None = None
        self._shadow: Shadow | None = None
        self._staleness = Staleness()

    def first_engine(self, running: Model | None) -> Runtime | None:
        """What to start with; None to learn. `running` is the model of the last run, if it had this name."""
        name = self._plan.name
        if not self._registry.versions(name):
            if not self._settings.learn:
                self._registry.load(self._plan.ref)  # says what is missing
            fits.check_can_learn(self._plan)
            return None
        if self._settings.learn and running is None:
            log.info("The model %s exists, so there is nothing to learn. For a new one, give another --model.", name)
        try:
            return self._load(self._plan.ref)
        except UserError as error:
            if running is None or self._plan.ref != name:
                raise
            engine = self._engine_of(running)  # a mistake in the settings is still an error
            self._report(f"{error} {running.ref} goes on running.")
            return engine

    def poll(self, stage: Stage, now: float) -> Runtime | None:
        """The engine to change to, if the registry has another model active."""
        if now < self._look_at:
            return None
        self._look_at = now + _LOOK_EVERY
        self._finish_fit(now)
        if isinstance(stage, Learner):
            self._learn(stage, now)
        elif isinstance(stage, Pipeline):
            self._appraise(stage, now)
        try:
            files = self._registry.files(self._plan.name)
            if files == self._seen or not files:
                return None
            self._seen = files
            return self._follow(stage)
        except (UserError, OSError) as error:
            self._report(f"{error} {stage.monitor.ref} goes on running.")
            return None

    def observe(self, pipeline: Pipeline, scored: Scored) -> None:
        if pipeline.engine is not self._engine:
            self._engine, self._gate, self._staleness = pipeline.engine, pipeline.engine.new_gate(), Staleness()
        rows = representative(scored, self._gate.running(scored.readings), faulty_devices(pipeline.monitor))
        self._staleness.add(scored.q[rows] > pipeline.engine.model.pca.q_limit, len(pipeline.devices.names))
        if self._shadow:
            self._shadow.add(scored.readings.take(rows))

    def status(self, stage: Stage) -> ModelStatus:
        return ModelStatus(
            model=stage.monitor.ref,
            learning=(min(stage.count, self._needed), self._needed) if isinstance(stage, Learner) else None,
            stale=self._staleness.stale,
            candidate=self._candidate.ref if self._candidate else None,
            problem=self._problem,
            shadow=self._shadow.marks() if self._shadow else [],
        )

    def _follow(self, stage: Stage) -> Runtime | None:
        engine = self._load(self._plan.ref)
        model, running = engine.model, stage.engine.model if isinstance(stage, Pipeline) else None
        if running and model.channels != running.channels:
            raise UserError(f"{model.ref} has other channels. Restart the gateway to use it, or roll it back.")
        self._problem = None
        changed = running is None or (model.ref, model.hash) != (running.ref, running.hash)
        if changed:
            self._staleness = Staleness()
        self._choose_candidate(model, changed)
        return engine if changed else None

    def _choose_candidate(self, active: Model, afresh: bool) -> None:
        """The newest version runs in shadow, if it is later than the active one."""
        newest = self._registry.versions(active.name)[-1]
        if not afresh and self._candidate and self._candidate.version == newest:
            return
        self._candidate = self._shadow = None
        if newest > active.version:
            try:
                candidate = self._load(f"{active.name}@v{newest}").model
            except UserError as error:
                self._report(f"{error} It cannot run in shadow.")
                return
            if candidate.channels == active.channels:
                log.info("%s runs in shadow beside %s. `pca-gateway status` compares them.", candidate.ref, active.ref)
                self._candidate = candidate
                self._shadow = Shadow([(each, encoder_for(each, self._settings)) for each in (active, candidate)])

    def _learn(self, learner: Learner, now: float) -> None:
        if (tenths := min(10 * learner.count // self._needed, 10)) != self._progress:
            self._progress = tenths
            log.info("Learning %s: %d of %d readings.", self._plan.name, min(learner.count, self._needed), self._needed)
        due = (learner.count >= self._needed or learner.full) and now >= self._retry_at
        if due and not self._fit and not self._registry.versions(self._plan.name):
            failed = self._retry_at > 0  # the same readings would fail again
            self._fit = in_background(partial(fits.fit_first, self._plan, list(learner.kept), learner.full, failed))
            self._needed = max(self._needed, learner.count)

    def _appraise(self, pipeline: Pipeline, now: float) -> None:
        if self._shadow and now >= self._compare_at:
            self._compare_at = now + self._settings.flush
            self._shadow.compare()
        if not self._staleness.stale or self._fit or now < self._retry_at:
            return
        made = self._candidate and datetime.fromisoformat(self._candidate.fitted_on.created)
        if not made or datetime.now(UTC) - made > _CANDIDATE_KEEPS:
            model = pipeline.engine.model
            log.warning(
                "%s is stale: %.0f%% of recent readings are over its Q limit.", model.ref, 100 * self._staleness.share
            )
            self._retry_at = now + _RETRY_AFTER
            faulty = faulty_devices(pipeline.monitor)
            self._fit = in_background(partial(fits.fit_candidate, self._plan, model, self._staleness.window, faulty))

    def _finish_fit(self, now: float) -> None:
        if not self._fit or not self._fit.done():
            return
        fit, self._fit = self._fit, None
        give_back()
        try:
            self._needed += fit.result()
        except Exception as error:  # whatever the data did to the fit, it would do again after a restart
            self._report(f"Could not fit {self._plan.name}: {str(error).rstrip('.')}. Trying again later.")
            self._retry_at = now + _RETRY_AFTER

    def _load(self, ref: str) -> Runtime:
        return self._engine_of(self._registry.load(ref))

    def _engine_of(self, model: Model) -> Runtime:
        channel_bounds(model, self._settings.bound, self._settings.bound_sd)  # refuses a channel that it lacks
        return Runtime(model, self._settings.detection, self._settings.unit)

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.error("%s", problem)
        self._problem = problem
