"""What makes a reading, a model or a gateway the same as another, as the receiving end sees it."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.live.namesakes import Namesakes
from gateway.receive.inbox import model_key, open_inbox
from gateway.receive.instances import Instances
from gateway.receive.repeats import without_repeats
from gateway.records import SECOND
from gateway.settings import Settings
from gateway.wire.frames.codec import parse, split
from gateway.wire.identity import Identity
from gateway.wire.messages import RETAINED, Messages
from tests.support.data import readings_of
from tests.support.receiver import frame_message


@pytest.fixture
def inbox(tmp_path):
    with open_inbox(tmp_path / "state") as inbox:
        yield inbox


def deliver(inbox, model, frame):
    """The frame's new readings, and whether it reuses indexes."""
    header = (parsed := parse(frame)).header
    inbox.keep_frame("g", header, [(header.first, header.first + header.count)], frame)
    (kept,) = (batch := inbox.take(model_key(model), 1)).frames
    outcome = without_repeats(kept, header, parsed.readings(model), inbox.earlier(kept, header), model)
    inbox.finish_writing(batch)
    return outcome


def test_however_frames_are_split_and_sent_again_each_reading_is_new_once(inbox, model, array):
    readings = readings_of(array.sample(32), devices=3)
    readings.values[10:, 4] += 3
    readings.values[7, 2] = np.nan
    pieces = [frame_message(model, readings, at, at + 16)[1] for at in (0, 16)]
    for piece in pieces:
        pieces += split(piece) or ()

    @given(st.lists(st.sampled_from(pieces), min_size=1, max_size=6))
    def check(frames):
        inbox.database.execute("DELETE FROM frames")
        seen = set()
        for frame in frames:
            header = parse(frame).header
            indexes = set(range(header.first, header.first + header.count))
            new, reused = deliver(inbox, model, frame)
            assert (new.time.tolist(), reused) == (readings.time[sorted(indexes - seen)].tolist(), False)
            seen |= indexes

    inbox.database.execute("PRAGMA synchronous = OFF")
    check()


@pytest.mark.parametrize("clock", ["once a year ahead", "stuck", "starts again", "set back"])
def test_new_readings_under_old_indexes_are_kept_whatever_the_clock(inbox, model, array, clock):
    before, after = (readings_of(array.sample(100)) for _ in range(2))
    if clock == "once a year ahead":
        before.time[50] += 365 * 86_400 * SECOND
        after.time[:] += 3600 * SECOND
    elif clock == "stuck":
        before.time[:] = after.time[:] = before.time[0]
    elif clock == "set back":
        after.time[:] -= 3600 * SECOND
    deliver(inbox, model, frame_message(model, before)[1])
    new, reused = deliver(inbox, model, restored := frame_message(model, after, 40, 90)[1])
    assert (len(new), reused) == (50, True)
    assert len(deliver(inbox, model, split(restored)[0])[0]) == 0


def said(instance, *namesakes, state="online"):
    return Identity(state=state, instance=instance, streams=[ord(instance)], namesakes=list(namesakes))


@pytest.mark.parametrize(
    ("statuses", "labels"),
    [
        ([said("a"), said("b"), said("a", state="offline"), said("b")], ["g", "g", "g"]),  # a new state folder
        ([said("a"), said("b"), said("a", "b"), said("b", "a")], ["g", "g~b", "g"]),
        ([said("a"), said("b"), said("a")], ["g", "g~b", "g"]),  # they evict each other, and hear nothing
        ([said("b", "a"), said("a", "b")], ["g", "g~b", "g"]),  # the receiver came after both
        ([said("a"), said("b", "a"), said("c"), said("a", "b", "c")], ["g", "g~b", "g~c"]),
    ],
)
def test_only_gateways_that_run_side_by_side_are_set_apart(inbox, statuses, labels):
    instances = Instances(inbox.database)
    announced = [label for status in statuses for label in instances.hear("g", status)]
    assert announced == [label for label in labels if "~" in label]
    for each in (instances, Instances(inbox.database)):
        assert [each.label("g", ord(instance)) for instance in "abc"] == labels


def test_a_gateway_answers_a_namesake_once_and_is_not_misled_by_its_own_past():
    def hears(instance, now, flags=0, state="online"):
        status = json.dumps({"state": state, "instance": instance}).encode()
        return namesakes.hear(Messages().append(b"pca/gateway/status", status, flags), now), namesakes.heard

    namesakes = Namesakes(Settings(), "a")
    assert [hears("a", 0), hears("old", 0, RETAINED)] == [(False, [])] * 2
    assert hears(None, 0, state="offline") == (True, [])  # a will
    assert [hears("b", 1), hears("b", 2), hears("b", 100)] == [(True, ["b"]), (False, ["b"]), (True, ["b"])]
    assert hears("b", 101, state="offline") == (True, [])
    assert Namesakes(Settings(id="plant1"), "a").client_id == "pca-gateway-plant1-up"
