"""What the receiving end remembers: which readings it has had, and how far its files were whole."""

import errno

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import UserError
from gateway.receive import files, recent, sequence
from gateway.receive import inbox as inbox_module
from gateway.receive.files import Files, undo_unfinished
from gateway.receive.inbox import model_key, open_inbox
from gateway.receive.output import Output
from gateway.receive.sequence import Sequences
from gateway.wire.frames.codec import parse
from gateway.wire.frames.frame import Header
from tests.support.data import fitted, readings_of
from tests.support.receiver import frame_message

ROWS = pl.DataFrame({"model": ["pump@v1"] * 3, "a": [1.5, 2.5, 3.5]})


@pytest.fixture
def inbox(tmp_path):
    with open_inbox(tmp_path / "state") as inbox:
        yield inbox


def header(first, count, name="pump", digest="0" * 16):
    return Header(name, 1, digest, 7, first, count)


def test_each_reading_is_fresh_once_whatever_the_order_and_the_cuts(inbox):
    @given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 12)), min_size=1, max_size=15))
    def check(frames):
        inbox.database.rollback()
        sequences, seen, reported = Sequences(inbox.database), set(), 0
        for first, count in frames:
            indexes = np.arange(first, first + count)
            arrival = sequences.add("g", header(first, count))
            assert [index for span in arrival.fresh for index in range(*span)] == sorted(set(indexes) - seen)
            seen |= set(indexes)
            reported += len(range(*arrival.gap or [0])) - arrival.late
            assert reported == sequences.missing().get("g", 0) == max(seen) + 1 - min(seen) - len(seen)

    check()


def test_the_streams_that_have_been_quiet_for_longest_are_forgotten_whole(inbox, monkeypatch):
    monkeypatch.setattr(sequence, "MAX_SPANS", 10)
    sequences = Sequences(inbox.database)
    for number in range(30):
        for first in (0, 2, 4):
            sequences.add(f"g{number}", header(first, 1))
    assert sequences.missing() == {"g27": 2, "g28": 2, "g29": 2}


def test_written_frames_are_bounded_and_a_busy_gateway_gives_way_to_a_quiet_one(inbox, model, monkeypatch):
    monkeypatch.setattr(inbox_module, "MAX_WRITTEN_BYTES", 50_000)
    for gateway in ["quiet"] + ["busy"] * 20:
        inbox.keep_frame(gateway, header(0, 5), [(0, 5)], bytes(10_000))
        inbox.finish_writing(inbox.take(model_key(header(0, 5)), 5))
    assert [name for (name,) in inbox.database.execute("SELECT gateway FROM frames ORDER BY id")] == [
        "quiet",
        *["busy"] * 3,
    ]


def test_models_are_bounded_and_one_that_frames_wait_for_stays(inbox, model, array, monkeypatch):
    monkeypatch.setattr(inbox_module, "MAX_MODEL_BYTES", 3.5 * len(model.published()))
    keep(inbox, model, b"a")
    for version in range(2, 10):
        inbox.keep_model(model.model_copy(update={"version": version}))
    kept = [key.split()[0] for (key,) in inbox.database.execute("SELECT key FROM models ORDER BY rowid")]
    assert kept == ["pump@v1", "pump@v8", "pump@v9"]


def test_at_the_limit_the_oldest_frames_without_a_model_go_first(inbox, model, monkeypatch):
    monkeypatch.setattr(inbox_module, "MAX_BYTES", 500_000)
    inbox.keep_model(model)
    inbox.keep_frame("g", header(0, 5, digest=model.hash[:16]), [(0, 5)], bytes(100_000))
    for first in range(5, 50, 5):
        inbox.keep_frame("g", header(first, 5, "fan"), [(first, first + 5)], bytes(100_000))
    assert inbox.make_room() == 30
    assert inbox.waiting() == {model_key(model): 5, model_key(header(0, 1, "fan")): 15}


def keep(inbox, model, *frames):
    inbox.keep_model(model)
    for frame in frames:
        inbox.keep_frame("g", header(0, 3, model.name, model.hash[:16]), [(0, 3)], frame)


def test_a_frame_is_handed_out_once_while_earlier_ones_are_being_written(inbox, model, array, tmp_path):
    output, fan, taken = Output(tmp_path / "out.csv", inbox), fitted(array.sample(100), "fan"), []
    for _ in range(2):  # the second time, the ids are used again
        for each, frames in ((model, b"ab"), (fan, b"c"), (model, b"d")):
            keep(inbox, each, *(bytes([letter]) for letter in frames))
        while key := inbox.next_model():
            output.start(ROWS, kept := inbox.take(key, 3))
            taken += (each.frame for each in kept.frames)
        output.finish()
    assert (b"".join(taken), inbox.waiting(), len(pl.read_csv(tmp_path / "out.csv"))) == (b"abcdabcd", {}, 24)


def test_a_write_that_fails_is_taken_back_and_its_frames_stay(inbox, model, tmp_path, monkeypatch):
    def fill_the_disk(rows):
        with path.open("ab") as file:
            file.write(b"pump@v1,1.")
        raise OSError(errno.ENOSPC, "No space left on device")

    output, key = Output(path := tmp_path / "out.csv", inbox), model_key(model)
    keep(inbox, model, b"a", b"b", b"c")
    output.start(ROWS, inbox.take(key, 3))
    output.finish()
    monkeypatch.setattr(files._Text, "append", staticmethod(fill_the_disk))
    output.start(ROWS, inbox.take(key, 3))
    with pytest.raises(UserError, match="No space left"):
        output.start(ROWS, inbox.take(key, 3))
    assert pl.read_csv(path).equals(ROWS)
    assert inbox.waiting() == {key: 6}


def test_frames_past_the_limit_on_memory_are_parsed_again(model, array, monkeypatch):
    monkeypatch.setattr(recent, "_MOST_BYTES", 1)
    frames = [frame_message(model, readings_of(array.sample(20)), at, at + 10)[1] for at in (0, 10)]
    held, parsed = recent.Recent(), list(map(parse, frames))
    for pair in zip(frames, parsed, strict=True):
        held.add(*pair)
    first, second = map(held.take, frames)
    assert (first is parsed[0], second is parsed[1], second.header) == (True, False, parsed[1].header)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_rows_written_just_before_a_crash_are_taken_back(tmp_path, name):
    path = tmp_path / name
    with open_inbox(tmp_path) as inbox:
        Files(path, inbox).write(ROWS).result()
        inbox.finish_appending()
        whole = path.read_bytes()
        Files(path, inbox).write(ROWS).result()
    assert path.read_bytes() != whole
    with open_inbox(tmp_path) as inbox:
        undo_unfinished(inbox)
    assert path.read_bytes() == whole


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_a_file_with_other_content_is_left_alone(inbox, tmp_path, name):
    (tmp_path / name).write_text("model,a,b\n")
    Files(tmp_path / name, inbox).write(ROWS).result()
    assert (tmp_path / name).read_text() == "model,a,b\n"
    assert (tmp_path / name.replace(".", "-2.")).exists()


def test_a_file_that_was_moved_away_or_saved_by_an_editor_goes_on(inbox, tmp_path):
    output = Files(path := tmp_path / "out.csv", inbox)
    output.write(ROWS).result()
    path.rename(tmp_path / "yesterday.csv")
    output.write(ROWS).result()
    path.write_bytes(path.read_bytes().strip().replace(b"\n", b"\r\n"))
    output.write(ROWS).result()
    assert pl.read_csv(path).equals(pl.concat([ROWS, ROWS]))


def test_a_full_parquet_file_is_followed_by_another(inbox, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PARQUET_CELLS", 10)
    output = Files(tmp_path / "out.parquet", inbox)
    for _ in range(3):
        output.write(ROWS).result()
    assert [len(pl.read_parquet(tmp_path / name)) for name in ("out.parquet", "out-2.parquet")] == [6, 3]
