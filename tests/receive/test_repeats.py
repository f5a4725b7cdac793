"""Readings that are framed a second time, at other cuts, are known as repeats."""

from types import SimpleNamespace

import pytest

from gateway.receive.inbox import model_key
from gateway.receive.repeats import without_repeats
from gateway.wire.frames.codec import decode
from tests.wire.test_default_bounds import LATER, frames_of, released


@pytest.mark.parametrize(("start", "new"), [(0, 0), (400, 20)], ids=["the same readings", "other readings"])
def test_a_repeat_is_known_though_it_was_rounded_to_other_steps(start, new):
    model = released("pump")
    earlier, frame = next(frames_of(model, LATER[:1000])), next(frames_of(model, LATER[start : start + 20]))
    got = decode(frame, model)
    assert (got.readings.values != decode(earlier, model).readings.values[:20]).any()
    kept = SimpleNamespace(frame=frame, fresh=[(0, 20)])
    readings, _ = without_repeats(kept, got.header, got.readings, [(model_key(got.header), earlier)], model)
    assert len(readings) == new
