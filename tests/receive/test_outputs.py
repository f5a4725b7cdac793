"""The parts of the database and event outputs that need no database."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.errors import BadMessageError, UserError
from gateway.receive import events
from gateway.receive.databases import ties
from gateway.receive.databases.address import database_at
from gateway.receive.databases.base import NotWrittenError
from gateway.receive.events import EventFile, EventQueue, read_event
from gateway.receive.files import undo_unfinished
from gateway.receive.inbox import open_inbox
from gateway.tables.write import TIME
from tests.support.receiver import event_message


@pytest.fixture
def inbox(tmp_path):
    with open_inbox(tmp_path / "state") as inbox:
        yield inbox


def nanoseconds(inbox, *batches):
    """Of batches of (device, microseconds)."""
    inbox.database.rollback()
    found = []
    for batch in filter(None, batches):
        rows = pl.DataFrame(batch, {"device": pl.String, "time": pl.Int64}, orient="row")
        times, clocks = ties.distinct_times(rows.cast({"time": TIME}).with_columns(gateway=pl.lit("g")), inbox.database)
        ties.save_clocks(clocks, inbox.database)
        found += times.to_list()
    return found


def test_tied_times_become_distinct_in_the_same_way_however_they_are_batched(inbox):
    @settings(max_examples=30)
    @given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 5)), min_size=1, max_size=30), st.integers(0, 30))
    def check(readings, cut):
        times = nanoseconds(inbox, readings)
        assert times == nanoseconds(inbox, readings[:cut], readings[cut:])
        assert [time // 1000 for time in times] == [time for _, time in readings]
        assert max(Counter(zip((device for device, _ in readings), times, strict=True)).values()) == 1

    check()


def test_a_sound_clock_keeps_its_times_and_a_coarse_one_does_not_drift(inbox):
    assert nanoseconds(inbox, [("a", 1), ("b", 1), ("a", 2)]) == [1000, 1000, 2000]
    assert len(set(nanoseconds(inbox, [("a", 7)] * 1500, [("a", 7)] * 1500))) == 3000
    coarse = nanoseconds(inbox, [("a", at // 10 * 10**6) for at in range(5000)])
    assert (len(set(coarse)), max(time % 10**9 for time in coarse) < 1010) == (5000, True)


def test_the_clocks_of_the_devices_that_have_been_quiet_for_longest_are_forgotten(inbox, monkeypatch):
    monkeypatch.setattr(ties, "MAX_DEVICES", 2)
    nanoseconds(inbox, *([(device, 1)] for device in "abcad"))
    assert sorted(inbox.database.execute("SELECT device FROM clocks")) == [("a",), ("d",)]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:hunter2@x@127.0.0.1/db",
        "postgresql://user:12/hunter2@127.0.0.1/db",
        "postgresql://user:hunter2%zz@127.0.0.1/db",
        "postgresql://127.0.0.1/db?pasword=hunter2",
        "mysql://user:hunter2@127.0.0.1/db",
        "http://user:hunter2@127.0.0.1:8086",
        "http://user:hunter2/write",
        "http://127.0.0.1/write?p=hunter2 x",
        "http://127.0.0.1/write?p=hunter2&precision=s",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(inbox, url):
    with pytest.raises(UserError, match="--out") as caught:
        database_at(url, None, inbox)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("status", "mistake"), [(200, True), (302, True), (401, True), (429, False), (503, False)])
def test_no_answer_but_a_success_counts_as_written_and_none_leaks_the_token(inbox, tmp_path, status, mistake):
    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(self.headers["Authorization"])
            self.send_response(status)
            self.send_header("Location", "/login")
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f"{self.path} {self.headers['Authorization']}".encode())

    heard = []
    (tmp_path / "token").write_text("hunter2\r\n")
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/api/v2/write?bucket=b&key=hunter%2F3"
        with pytest.raises(NotWrittenError) as caught:
            database_at(url, tmp_path / "token", inbox).check()
    assert (heard, caught.value.mistake) == (["Token hunter2"], mistake)
    assert "hunter" not in str(caught.value)


@pytest.mark.parametrize(
    "payload",
    [b"[]", b"\xff", b"[" * 5000, bytes(2**18 + 1), event_message(time="0001-01-01T00:00:00+05:00")[1]],
    ids=range(5),
)
def test_what_is_no_alarm_event_is_rejected(payload):
    with pytest.raises(BadMessageError, match="alarm event"):
        read_event("g", payload)


def test_events_that_a_kill_left_in_the_file_are_not_doubled(tmp_path, monkeypatch):
    path, event = tmp_path / "events.jsonl", json.loads(event_message()[1])
    for killed in (True, False):
        with open_inbox(tmp_path) as inbox:
            undo_unfinished(inbox)
            queue = EventQueue(inbox.database, ["file"])
            queue.keep(read_event("east", json.dumps(event, indent=2).encode()))
            if killed:
                monkeypatch.setattr(inbox, "finish_appending", lambda path: None)
            EventFile(path, queue, inbox, gateway_field=True).write_waiting()
        assert list(map(json.loads, path.read_text().splitlines())) == [event | {"gateway": "east"}]


def test_the_queue_of_events_is_bounded_and_counts_only_unwritten_ones_as_lost(inbox, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 3)
    queue = EventQueue(inbox.database, ["database"])
    for number in range(6):
        queue.keep(read_event("g", event_message(id=str(number))[1]))
    queue.mark_written("database", queue.oldest("database")[:2])
    assert (queue.make_room(), [each.fields.id for each in queue.oldest("database")]) == (1, ["3", "4", "5"])
