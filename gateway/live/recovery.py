"""From the state folder to a running pipeline, and back."""

import logging

from gateway.detect.settings import DetectionSettings
from gateway.engine.clocks import Clocks
from gateway.engine.engine import Engine
from gateway.engine.pipeline import Pipeline
from gateway.model import Model
from gateway.records import pack_texts, unpack_texts
from gateway.settings import Settings
from gateway.store.database import DamagedStateError, translated
from gateway.store.state import State
from gateway.wire.frames.codec import FrameEncoder
from gateway.wire.payloads.roster import Roster

log = logging.getLogger(__name__)


def encoder_for(model: Model, settings: Settings) -> FrameEncoder:
    # The model of an earlier run may lack some of the channels.
    bounds = {channel: bound for channel, bound in settings.bound.items() if channel in model.channels}
    return FrameEncoder(model, settings.encoding, bounds, settings.bound_sd)


def recover(state: State, model: Model, settings: Settings) -> Pipeline:
    """The pipeline as it was at the last commit, with the model and detection settings of that time."""
    with translated():
        snapshot = state.journal.read_snapshot()
        detection = settings.detection
        if snapshot is not None:
            stored_model, stored_detection = unpack_texts(snapshot["made_with"])
            model = Model.parse(stored_model.encode(), "The model in the state folder")
            detection = DetectionSettings.model_validate_json(stored_detection)
        roster = Roster(settings.max_devices)
        pipeline = Pipeline(Engine(model, detection), encoder_for(model, settings), roster, state.notes.stream)
        if snapshot is not None:
            pipeline.load(snapshot, state.notes.framed)
            if pipeline.scored > pipeline.framed:
                raise DamagedStateError("the database is older than the snapshot")
        for entry in state.journal.read_entries():
            if snapshot is None:
                raise DamagedStateError("the snapshot is missing")
            pipeline.replay(entry)
        if pipeline.scored < state.notes.framed:
            raise DamagedStateError("the snapshot is missing, or older than the database")
    pipeline.clocks = Clocks()  # the replay is not this run's to count
    if snapshot is None:
        take_snapshot(state, pipeline)
    elif roster.names:
        log.info("Resuming with %d devices.", len(roster.names))
    return pipeline


def take_snapshot(state: State, pipeline: Pipeline) -> None:
    """Everything must be settled, framed and committed. The journal is trimmed with the next commit."""
    engine = pipeline.engine
    # The journal can only be replayed with what it was written under.
    made_with = pack_texts([engine.model.stored().decode(), engine.settings.model_dump_json()])
    with translated():
        state.journal.write_snapshot(pipeline.dump() | {"made_with": made_with})
