"""The bytes of frames, as docs/frames.md gives them."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.errors import BadMessageError
from gateway.model import Model
from gateway.wire.frames.binary import seal, sized, varint
from gateway.wire.frames.codec import decode, parse, read_header, split
from gateway.wire.frames.frame import MAX_BYTES, Header
from tests.wire.plain_reader import read_frame
from tests.wire.vectors import VECTORS, described, resealed, unsealed

DOCUMENT = json.loads(VECTORS.read_text())
MODEL = Model.parse(json.dumps(DOCUMENT["model"]).encode(), "the vectors")
FRAMES = [bytes.fromhex(vector["hex"]) for vector in DOCUMENT["frames"]]


def about(vector):
    return vector["about"]


@pytest.mark.parametrize("vector", DOCUMENT["frames"], ids=about)
def test_the_gateway_and_a_reader_of_the_doc_both_decode_the_vectors(vector):
    frame, expected = bytes.fromhex(vector["hex"]), vector["readings"]
    for got in (described(decode(frame, MODEL)), read_frame(frame, DOCUMENT["model"])):
        assert got | {"values": None} == expected | {"values": None}
        np.testing.assert_allclose(np.array(got["values"], float), np.array(expected["values"], float), rtol=1e-12)


@pytest.mark.parametrize("vector", DOCUMENT["refused"], ids=about)
def test_the_bad_vectors_are_refused(vector):
    with pytest.raises(BadMessageError):
        decode(bytes.fromhex(vector["hex"]), MODEL)


@pytest.mark.parametrize(
    ("count", "body"),
    [(10_001, b""), (1, bytes(MAX_BYTES + 1)), (1, b"\x01a\x00" + varint(2**40) + b"\x03\x00")],
    ids=["readings", "inflated size", "channels"],
)
def test_an_oversized_frame_is_refused(count, body):
    with pytest.raises(BadMessageError, match="too large"):
        decode(seal(Header("pump", 1, MODEL.hash[:16], 0, 0, count), 1, [body]), MODEL)


@pytest.mark.parametrize("frame", FRAMES, ids=map(about, DOCUMENT["frames"]))
def test_every_vector_splits_into_frames_of_its_own_format(frame):
    halves = split(frame) or [frame]
    assert {half[0] >> 4 for half in halves} == {frame[0] >> 4}
    values = np.concatenate([decode(half, MODEL).readings.values for half in halves])
    assert np.array_equal(values, decode(frame, MODEL).readings.values, equal_nan=True)


@pytest.mark.parametrize(
    "codes",
    [sized(b"\xff" * 2**20), sized(bytes(2**20) + b"\1"), sized(b"\1") + bytes(2**20)],
    ids=["ones", "zeros", "low bits"],
)
def test_far_more_codes_than_the_readings_need_are_refused_unread(codes):
    frame = seal(Header("pump", 1, MODEL.hash[:16], 0, 0, 1), 1, [b"\x01a\x00\x05\x00\x00"], codes)
    with pytest.raises(BadMessageError, match="codes do not fit"):
        parse(frame)


@settings(max_examples=500)
@given(st.sampled_from(FRAMES), st.lists(st.tuples(st.floats(0, 0.999), st.binary(max_size=3)), max_size=3))
def test_nonsense_under_a_right_checksum_is_decoded_or_refused(frame, edits):
    content = bytearray(unsealed(frame))
    for place, replacement in edits:
        at = int(place * len(content))
        content[at : at + 1] = replacement
    for use in (read_header, parse, split, lambda frame: decode(frame, MODEL)):
        with contextlib.suppress(BadMessageError):
            use(resealed(bytes(content)))
