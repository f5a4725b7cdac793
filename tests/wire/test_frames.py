"""What every encoding of score frames promises."""

import json

import numpy as np
import pytest

from gateway.errors import BadMessageError
from gateway.records import Readings
from gateway.wire.frames.codec import FrameEncoder, decode, read_header, split
from gateway.wire.frames.frame import FIRST_TIME, LAST_TIME
from tests.support.data import fitted, readings_of

every_encoding = pytest.mark.parametrize("encoding", ["packed", "float32", "json"])


def frame_of(model, encoding, readings):
    return FrameEncoder(model, encoding).encode(readings, model.pca.project(readings.values).scores, 7, 100)


def devices_of(readings):
    return [readings.names[index] for index in readings.device]


@every_encoding
def test_devices_and_times_come_back_exactly(model, array, encoding):
    names = [f'd{number} "é],[' for number in range(20_000)]
    values = array.sample(5)
    values[1], values[2, 0] = np.nan, 1e30
    times = np.array([LAST_TIME, FIRST_TIME, -1, 0, 1_773_129_600_000_001])
    sent = Readings(names, np.array([19_999, 3, 3, 0, 19_999]), times, values)
    frame = frame_of(model, encoding, sent)
    got = decode(frame, model)
    assert devices_of(got.readings) == devices_of(sent)
    assert len(got.readings.names) == 3
    assert got.readings.time.tolist() == times.tolist()
    assert np.isnan(got.readings.values[1]).all()
    header = read_header(frame)
    assert (header.model_ref, header.stream, header.first, header.count) == ("pump@v1", 7, 100, 5)


@every_encoding
def test_halves_decode_to_the_same_readings(model, array, encoding):
    frame = frame_of(model, encoding, readings_of(array.sample(3), devices=2))
    whole, halves = decode(frame, model), [decode(half, model) for half in split(frame)]
    assert [half.header.first for half in halves] == [100, 101]
    assert [name for half in halves for name in devices_of(half.readings)] == devices_of(whole.readings)
    assert np.array_equal(np.concatenate([half.readings.values for half in halves]), whole.readings.values)
    assert split(split(frame)[0]) is None


@every_encoding
def test_any_changed_or_missing_byte_is_refused(model, array, encoding):
    frame = frame_of(model, encoding, readings_of(array.sample(3)))
    for at in range(len(frame)):
        for bad in (frame[:at], frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :]):
            with pytest.raises(BadMessageError):
                decode(bad, model)


@every_encoding
def test_another_fit_under_the_same_name_is_refused(model, array, encoding):
    with pytest.raises(BadMessageError, match="needs pump@v1 with hash"):
        decode(frame_of(model, encoding, readings_of(array.sample(3))), fitted(array.sample(100)))


def test_a_json_frame_is_plain_json(model, array):
    readings = readings_of(array.sample(1))
    document = json.loads(frame_of(model, "json", readings))
    scores = model.pca.project(readings.values).scores[0].tolist()
    assert document["model"] == "pump@v1"
    assert document["readings"] == [{"device": "sim01", "ts": 1773129600, "scores": scores}]
