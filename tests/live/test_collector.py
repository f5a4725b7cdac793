"""What goes into a commit when the encoder has a fault."""

from contextlib import closing

import numpy as np

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.live.collector import Collector
from gateway.settings import Settings
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder
from gateway.web.stats import Stats
from gateway.wire.frames.codec import FrameEncoder, decode
from tests.support.data import readings_of


def test_readings_that_the_encoder_fails_on_are_counted_and_the_stream_goes_on(
    tmp_path, model, array, monkeypatch, caplog
):
    runtime, readings = Runtime(model, DetectionSettings(), stream=7), readings_of(array.sample(50))
    with closing(StateFolder(tmp_path, 1 << 20)) as state:
        collector = Collector({"pump": runtime}, lambda _: Settings(), state, Stats("test"))

        def commit(rows):
            runtime.take([readings.take(rows)])
            collector.settle()
            collector.frame(everything=True)
            collector.note_receipt()
            state.commit()

        with monkeypatch.context() as patched:
            patched.setattr(FrameEncoder, "encode", lambda *_: 1 / 0)
            commit(slice(30))
        assert (state.notes.losses.set_aside, state.notes.framed, state.receipt.unsent) == (30, {7: 30}, 0)
        assert "30 readings could not be put into a frame" in caplog.text
        assert "ZeroDivisionError" in caplog.text

        commit(slice(30, None))
        frame = decode(state.outbox.next_after(Lane.FRAMES, 0).payload, model)
        assert (frame.header.stream, frame.header.first) == (7, 30)  # so the receiver sees the hole
        np.testing.assert_equal(frame.readings.time, readings.time[30:])
        assert (state.notes.losses.set_aside, state.outbox.readings) == (30, 20)
