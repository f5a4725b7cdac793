"""The journal's entries come back bit for bit, and only together with the transactions that they led to."""

import errno
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from gateway.store import segments
from gateway.store.database import DamagedStateError, DiskError
from gateway.store.entries import decode_entry, encode_entry
from gateway.store.journal import pack_listings
from gateway.store.outbox import Lane, Outbox
from gateway.store.state import StateFolder

SHAPES = array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=70)
DECIMALS = st.builds(round, st.floats(-1e7, 1e7), st.integers(0, 9))
ARRAYS = st.one_of(
    arrays(np.float64, SHAPES, elements=DECIMALS | st.floats(), fill=DECIMALS),
    arrays(np.float64, SHAPES, elements=st.floats(width=32)),
    arrays(st.sampled_from([np.float64, np.int64, np.int32, np.uint32, np.bool_]), SHAPES),
    arrays(np.int64, SHAPES, elements=st.integers(-(2**40), 2**40)),
)


@given(ARRAYS, st.booleans())
@settings(max_examples=200)
def test_an_entry_comes_back_bit_for_bit(array, transposed):
    array = array.T if transposed else array
    ((name, back),) = decode_entry(encode_entry({"7.values": array})).items()
    assert (name, back.dtype, back.shape, back.tobytes()) == ("7.values", array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize(
    ("written", "most"),
    [(lambda x: x.round(1), 2.3), (lambda x: x.round(4), 3.3), (lambda x: x.astype(np.float32).astype(float), 4.1)],
)
def test_values_take_only_the_bytes_that_their_digits_need(array, written, most):
    values = written(array.sample(200))
    values[::20, 3] = np.nan
    assert len(encode_entry({"7.values": values})) < most * values.size


def opened(folder, history=0):
    """The state as a start finds it, and the numbers in its entries after the snapshot."""
    state = StateFolder(folder, 1 << 20, history)
    if state.journal.read_snapshot() is None:
        state.journal.write_snapshot(pack_listings([]))
    entries = state.journal.read_entries(state.notes.transactions, state.notes.position)
    return state, [int(entry["1.n"]) for entry in entries]


def found(folder):
    state, numbers = opened(folder)
    state.close()
    return numbers


def commit(state, number, alarm=False):
    state.journal.add({"1.n": np.array(number)})
    if alarm:
        state.outbox.add(Lane.LOCAL_ALARMS, "alarms/p7", b"raised")
    state.commit()


def fail_to_commit(state, number, monkeypatch):
    """The entry reaches the disk, and its alarm does not."""

    def no_room(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(Outbox, "write", no_room)
        with pytest.raises(DiskError):
            commit(state, number, alarm=True)


def test_an_entry_whose_alarm_was_not_stored_is_gone_for_good(tmp_path, monkeypatch):
    with closing(opened(tmp_path)[0]) as state:
        commit(state, 1)
        commit(state, 2)
        fail_to_commit(state, 3, monkeypatch)
    state, numbers = opened(tmp_path)
    state.commit()  # this transaction has the number that the lost one would have had
    state.close()
    assert numbers == found(tmp_path) == [1, 2]


def test_a_failed_commit_is_made_whole_by_the_next(tmp_path, monkeypatch):
    with closing(opened(tmp_path)[0]) as state:
        commit(state, 1)
        fail_to_commit(state, 2, monkeypatch)
        commit(state, 3)
        commit(state, 4)
    assert found(tmp_path) == [1, 2, 3, 4]


@pytest.mark.parametrize("alarm", [False, True])
def test_a_torn_last_entry_is_damage_only_if_the_database_has_its_alarm(tmp_path, alarm):
    with closing(opened(tmp_path)[0]) as state:
        commit(state, 1)
        commit(state, 2, alarm)
    (path,) = (tmp_path / "journal").iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with closing(StateFolder(tmp_path, 1 << 20)) as state:
        state.journal.read_snapshot()
        entries = state.journal.read_entries(state.notes.transactions, state.notes.position)
        if alarm:
            with pytest.raises(DamagedStateError):
                list(entries)
        else:
            assert len(list(entries)) == 1


@pytest.mark.parametrize("history", [0, 1000])
def test_files_are_reused_and_what_they_held_before_never_comes_back(tmp_path, monkeypatch, history):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 200)
    with closing(opened(tmp_path, history)[0]) as state:
        for number in range(1, 99):
            commit(state, number)
            if number % 10 == 0:
                state.journal.write_snapshot(pack_listings([]))
        kept = state.journal.position - int(min((tmp_path / "journal").iterdir()).name)
        assert max(history, state.journal.length) <= kept <= max(history, state.journal.length) + 400
    assert found(tmp_path) == list(range(91, 99))


def test_damage_to_an_entry_from_before_the_snapshot_costs_none_after_it(tmp_path):
    with closing(opened(tmp_path, history=1 << 20)[0]) as state:
        commit(state, 1)
        state.journal.write_snapshot(pack_listings([]))
        commit(state, 2, alarm=True)
    path = min((tmp_path / "journal").iterdir())
    path.write_bytes(b"?" + path.read_bytes()[1:])
    assert found(tmp_path) == [2]
