"""The charts' history: what it keeps, what it drops, and what cannot break it."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.detect.alarms import Channel
from gateway.detect.findings import Statistic
from gateway.durations import DAY, HOUR
from gateway.records import SECOND, Readings, rfc3339
from gateway.settings import Settings
from gateway.web.chart import chart_document
from gateway.web.history import archive
from gateway.web.history.packing import pack, unpack
from gateway.web.history.points import LEAST, MEAN, MOST, summarise
from gateway.web.history.store import History
from gateway.web.history.writer import HistoryWriter, recording
from gateway.web.query import Query
from tests.support.board import FedStats
from tests.support.data import START, fitted

EVER = (-(10**17), 10**17)


@pytest.fixture
def fed(model, tmp_path):
    fed = FedStats(model, 2, tmp_path)
    fed.save_log()
    return fed


def send(fed, seconds, values, device=0):
    """One device's readings, at those seconds after START."""
    time = START + (np.asarray(seconds) * SECOND).astype(np.int64)
    fed.feed(Readings(fed.names, np.full(len(time), device), time, values))


def chart(fed, **query):
    return chart_document(fed.board, fed.history, Settings(state=fed.folder), Query(**query))


def readings_kept(history, device="sim01", channel="ch01"):
    return history.read(device, channel, *EVER, 1000).readings.sum()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("charts.db*"))


VALUES = st.floats(-1e30, 1e30, allow_subnormal=False) | st.floats(-100, 100) | st.just(np.nan)
TIMES = st.integers(0, 253 * 10**15) | st.integers(START, START + 1000 * SECOND)


@given(st.lists(st.tuples(st.integers(0, 2), TIMES, VALUES), min_size=1, max_size=60), st.integers(1, 70))
def test_thinning_keeps_every_device_its_count_and_its_extremes_in_any_order_of_time(rows, most):
    device, time, values = map(np.array, zip(*rows, strict=True))
    points, _ = summarise(Readings("abc", device, time, values[:, None]), [], 2 * most).thinned(most)
    assert len(points) <= max(most, 3)
    assert [each for each, _ in points.by_device()] == sorted({*device})
    for each, own in points.by_device():
        sent = values[device == each]
        assert (own.readings.sum(), own.first.min()) == (len(sent), time[device == each].min())
        np.testing.assert_equal(np.fmin.reduce(own.fields[:, LEAST, 0]), np.fmin.reduce(sent))
        np.testing.assert_equal(np.fmax.reduce(own.fields[:, MOST, 0]), np.fmax.reduce(sent))


def test_packing_keeps_a_small_variation_on_a_large_offset_beside_a_wild_value():
    values = 1e9 + np.random.default_rng(0).normal(0, 0.01, (50, 1))
    values[7], values[9] = -1e30, np.nan
    points = summarise(Readings(["a"], np.zeros(50, np.int64), START + np.arange(50) * SECOND, values), [], 50)
    back = unpack(pack(points))
    np.testing.assert_allclose(back.fields - 1e9, points.fields - 1e9, rtol=2e-4, atol=1e-5)
    assert back.first.tolist() == back.last.tolist() == points.first.tolist()


def test_months_stay_within_the_quota_with_their_extremes_and_an_alarms_detail(model, array, tmp_path):
    fed, highest = FedStats(model, 1, tmp_path, quota=1_000_000), []
    writer = HistoryWriter(fed.history, 0)
    fed.log.clock = lambda: 1 << 60
    for day in range(90):
        values = array.sample(360)
        values[100, 4] = 1000 + day
        send(fed, day * DAY + 240 * np.arange(360), values)
        highest.append(1000 + day)
        if day == 1:
            raised = fed.alarm("sim01", time=rfc3339(START + (DAY + 100 * 240) * SECOND))
            fed.clear(raised, time=rfc3339(START + (DAY + 110 * 240) * SECOND))
        fed.save_log() if day < 2 else None
        writer.step((day + 1) * DAY)
    fed.history.close()
    assert size_of(tmp_path) <= 1_000_000

    points = fed.history.read("sim01", "ch05", *EVER, 5000)
    assert points.readings.sum() == 90 * 360
    peaks = points.fields[:, MOST, 0]
    assert peaks[peaks > 900] == pytest.approx(highest, rel=5e-4)

    def detail(day):
        return len(
            fed.history.read("sim01", "ch05", START + day * DAY * SECOND, START + (day + 1) * DAY * SECOND - 1, 800)
        )

    assert detail(1) < 30
    assert detail(89) == 360
    evidence = chart(fed, alarm=raised.id)["values"]
    assert max(np.diff(evidence["x"])) <= 600
    assert max(evidence["most"]) == pytest.approx(1001, abs=0.2)


def test_a_fast_fleet_is_saved_seldom_and_within_the_allowance(model, array, tmp_path):
    fed, values = FedStats(model, 100, tmp_path), array.sample(3000)
    writer, sizes = HistoryWriter(fed.history, 0), []
    for now in range(0, 600, 30):
        fed.feed(Readings(fed.names, np.arange(3000) % 100, START + (now + np.arange(3000) // 100) * SECOND, values))
        writer.step(now + 30)
        sizes.append(size_of(tmp_path))
    fed.history.close()
    assert len(set(sizes) - {0}) == 2
    assert size_of(tmp_path) < 600 / DAY * 300e6
    assert readings_kept(History(tmp_path, 10**9)) == 600


def test_the_readings_before_an_alarm_are_saved_at_once(fed, array):
    writer = HistoryWriter(fed.history, 0)
    fed.commit(array.sample(20))
    fed.alarm("sim02")
    writer.step(2)
    after_a_kill = History(fed.folder, 10**9)
    assert [readings_kept(after_a_kill, name) for name in fed.names] == [0, 10]
    assert [readings_kept(fed.history, name) for name in fed.names] == [10, 10]


def test_forgetting_gives_the_space_back_and_keeps_the_evidence(fed, array):
    writer = HistoryWriter(fed.history, 0)
    send(fed, 60 * np.arange(5000), array.sample(5000))
    send(fed, [0], array.sample(1), device=1)
    raised = fed.alarm("sim01", time=rfc3339(START + 4990 * 60 * SECOND))
    writer.finish()
    before = size_of(fed.folder)
    fed.clear(raised, time=rfc3339(START + 4999 * 60 * SECOND))
    fed.save_log()
    fed.board.show("sim01", None)
    writer.step(1)
    assert size_of(fed.folder) < before / 4
    assert [readings_kept(fed.history, name) for name in fed.names] == [0, 1]
    assert "missing" in chart(fed, device="sim01")
    assert len(chart(fed, alarm=raised.id)["values"]["x"]) > 100


def test_the_others_keep_their_own_past_when_devices_are_renumbered(fed, array):
    fed.commit(before := array.sample(20))
    fed.board.show("sim01", None)
    fed.names = ["sim02"]
    send(fed, 10 + np.arange(10), after := array.sample(10))
    HistoryWriter(fed.history, 0).finish()
    points = fed.history.read("sim02", "ch01", *EVER, 100)
    assert points.fields[:, MEAN, 0] == pytest.approx([*before[1::2, 0], *after[:, 0]], abs=0.01)
    assert readings_kept(fed.history) == 0
    assert list(fed.series("device_q_ratio")) == ["sim02"]


def test_a_replay_and_a_clock_that_jumps_lose_nothing_and_the_chart_follows_the_last_reading(fed, array):
    writer, hour = HistoryWriter(fed.history, 0), 60 * np.arange(60)
    offsets = [0, 0, -START / SECOND, 7000 * 365 * DAY, -30 * DAY, *(HOUR * np.arange(1, 13))]
    for step, offset in enumerate(offsets, 1):
        send(fed, offset + hour, array.sample(60))
        writer.step(step * HOUR)
    assert fed.history.read("sim01", "ch01", 0, 253 * 10**15, 1000).readings.sum() == 60 * len(offsets)
    view = chart(fed, device="sim01", last=HOUR - 1)
    assert view["values"]["x"] == (START / SECOND + 12 * HOUR + hour).tolist()


def test_a_channel_is_followed_by_name_across_a_change_of_model(fed, array):
    send(fed, np.arange(10), old := array.sample(10))
    fed.history.save(np.inf)
    fed.model = fitted(array.sample(500)[:, :3], channels=["new", "ch02", "ch01"])
    fed.detector = FedStats(fed.model, 0).detector
    send(fed, 10 + np.arange(10), new := array.sample(10)[:, :3])
    points = fed.history.read("sim01", "ch01", *EVER, 100)
    assert points.fields[:, MEAN, 0] == pytest.approx([*old[:, 0], *new[:, 2]], abs=0.01)
    assert chart(fed, device="sim01")["channels"] == ["new", "ch02", "ch01", *(f"ch{n:02}" for n in range(3, 17))]


def test_only_a_pause_is_a_gap_and_not_a_slower_rate(fed, array):
    seconds = [*range(20), *range(20, 620, 30), *range(1000, 1600, 30)]
    send(fed, seconds, array.sample(len(seconds)))
    values = chart(fed, device="sim01", last=HOUR)["values"]
    assert [x - START / SECOND for x, y in zip(values["x"], values["measured"], strict=True) if np.isnan(y)] == [795]


@pytest.mark.parametrize("offset", [0, 4096, 20_000])
def test_a_damaged_file_is_set_aside_or_skipped_and_recording_goes_on(fed, array, offset):
    send(fed, np.arange(2000), array.sample(2000))
    fed.history.save(np.inf)
    fed.history.close()
    with (fed.folder / "charts.db").open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 60_000)
    send(fed, [3000], array.sample(1))
    for _ in range(2):
        chart(fed, device="sim01")
        fed.history.save(np.inf)
    fed.history.close()
    assert fed.history.problem is None
    assert History(fed.folder, 10**9).newest("sim01") == START + 3000 * SECOND
    assert (fed.folder / "charts.db").stat().st_mode & 0o777 == 0o600


def test_a_newer_format_is_left_alone_and_the_page_is_told(fed, array):
    with closing(sqlite3.connect(fed.folder / "charts.db")) as database:
        database.execute("PRAGMA user_version = 2")
    before = (fed.folder / "charts.db").read_bytes()
    fed.commit(array.sample(20))
    fed.history.save(np.inf)
    assert "a newer pca-gateway" in fed.history.problem
    assert (fed.folder / "charts.db").read_bytes() == before
    assert readings_kept(fed.history) == 10


def test_what_a_full_disk_refuses_is_saved_once_there_is_room(fed, array):
    fed.history.stored(lambda each: each._database.execute("PRAGMA max_page_count = 1"))  # until it is opened again
    send(fed, np.arange(1000), array.sample(1000))
    fed.history.save(np.inf)
    assert "full" in fed.history.problem
    fed.history.save(np.inf)
    assert fed.history.problem is None
    assert readings_kept(History(fed.folder, 10**9)) == 1000


def test_it_stops_growing_when_the_disk_is_nearly_full(fed, array, monkeypatch):
    monkeypatch.setattr(archive.shutil, "disk_usage", lambda _: SimpleNamespace(free=50_000_000))
    for day in range(5):
        send(fed, day * DAY + np.arange(3200), array.sample(3200))
        fed.history.save(np.inf)
    fed.history.close()
    assert size_of(fed.folder) <= 1_000_000
    assert readings_kept(fed.history) == 5 * 3200


def test_a_writer_that_fails_or_stalls_holds_up_nobody(fed, array, monkeypatch):
    values = array.sample(50_000)
    for _ in range(10):
        fed.commit(values)
    assert fed.history.missed == 4 * 50_000

    monkeypatch.setattr(HistoryWriter, "finish", lambda _: 1 / 0)
    with recording(fed.folder, 10**9) as history:
        pass
    assert "ZeroDivisionError" in history.problem


def test_a_rule_shows_its_limit_and_may_name_a_field_that_the_model_lacks(fed, array):
    fed.commit(array.sample(20))
    channels, limit = (Channel("ch02", 71, None), Channel("running", 1, None)), Statistic("ch02", 71, 70)
    raised = fed.alarm("sim01", "rule", channels=channels, statistic=limit, message="sim01: Too hot (ch02 reads 71).")
    fed.save_log()
    view, other = chart(fed, alarm=raised.id), chart(fed, alarm=raised.id, channel="running")
    assert view["alarm"]["headline"] == "Too hot (ch02 read 71 when it was raised)"
    assert (view["channel"], view["rules"]) == ("ch02", [70])
    assert (other["values"]["x"], other["rules"]) == ([], [])
