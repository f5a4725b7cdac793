"""`fit` and `score`, through the real command."""

import json

import numpy as np
import polars as pl
import pytest

from gateway.offline.synthetic import SensorArray
from gateway.records import numbered_channels
from gateway.store.registry import Registry
from gateway.tables.write import time_column
from tests.support.command import run_command
from tests.support.data import readings_of


def frame_of(values):
    times = time_column(readings_of(values).time)
    return pl.DataFrame(values, numbered_channels(16), orient="row").with_columns(times, device=pl.lit("=p7"))


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """A folder with a model, and rows in which ch05 fails."""
    folder, sensors = tmp_path_factory.mktemp("plant"), SensorArray(seed=0)
    normal = sensors.sample(1500)
    normal[10:12, :12] = np.nan
    frame_of(normal).write_csv(folder / "normal.csv")
    output = run_command("fit", "normal.csv", "--name", "pump", cwd=folder).stdout
    faulty = sensors.sample(600)
    faulty[400:, 4] += 5
    return folder, frame_of(faulty), output


def scored(folder, rows):
    rows.write_csv(folder / "in.csv")
    run_command("score", "in.csv", "--out", "out.csv", cwd=folder)
    return pl.read_csv(folder / "out.csv", infer_schema_length=None)


def test_fit_says_what_it_set_aside_and_which_version_is_active(plant):
    folder, _, first = plant
    assert "Set aside 2 of 1,500 rows (2026-03-10T08:00:10Z to 2026-03-10T08:00:11Z)" in first
    assert "pump@v1 is active" in first
    second = run_command("fit", "normal.csv", "--name", "pump", "--channels", "ch02, CH01,ch03", cwd=folder).stdout
    assert "models promote pump v2" in second
    assert Registry(folder / "models").load("pump@v2").channels == ["ch02", "CH01", "ch03"]


def test_fit_shows_rows_as_it_understood_them(plant):
    folder, _, output = plant
    heading, names, first, *_ = output[output.index("Read as") :].splitlines()
    assert heading == "Read as 1 device (=p7), in rows like these:"
    assert names.split()[:3] == ["time", "device", "ch01"]
    assert first.split()[:3] == ["2026-03-10T08:00:00Z", "=p7", f"{pl.read_csv(folder / 'normal.csv')[0, 0]:.6g}"]


def test_score_names_the_sensor_and_keeps_the_inputs_order_when_rows_are_shuffled(plant):
    folder, rows, _ = plant
    table = scored(folder, rows)
    assert ",".join(table.columns) == "time,device,score_1,score_2,score_3,q,q_limit,t2,t2_limit,alarm,kind,channel"
    assert table["alarm"][:400].sum() == 0
    assert table.select("device", "alarm", "channel").row(-1) == ("'=p7", 1, "ch05")
    order = np.random.default_rng(0).permutation(len(rows))
    assert scored(folder, rows[order]).equals(table[order])


@pytest.mark.parametrize(("count", "learning"), [(100, True), (400, False)])
def test_a_file_in_other_units_does_not_look_healthy(plant, count, learning):
    folder, rows, _ = plant
    rows[:count].with_columns(pl.col(pl.Float64) * 1.8 + 32).write_csv(folder / "in.csv")
    output = run_command("score", "in.csv", "--out", "out.csv", cwd=folder).stdout
    assert ("Devices learning when the file ends" in output) == learning
    assert "Q is over its limit in 100% of the readings" in output


def test_score_writes_the_events_with_what_decided_them_and_obeys_accept_after(plant):
    folder, rows, _ = plant
    rows.write_csv(folder / "in.csv")
    run_command("score", "in.csv", "--out", "out.csv", "--events", "e.jsonl", "--accept-after", "2m", cwd=folder)
    raised, cleared = map(json.loads, (folder / "e.jsonl").read_text().splitlines())
    assert (raised["state"], raised["device"], raised["kind"]) == ("raised", "=p7", "bias")
    assert raised["channels"][0]["name"] == "ch05"
    assert raised["statistic"]["value"] > raised["statistic"]["limit"] > 0
    assert (cleared["id"], cleared["state"], cleared["reason"]) == (raised["id"], "cleared", "rebaselined")
    assert pl.read_csv(folder / "out.csv")["alarm"].sum() == pytest.approx(120, abs=5)


def test_a_file_with_no_times_is_written_with_none(plant):
    folder, rows, _ = plant
    table = scored(folder, rows.drop("time", "device"))
    assert (len(table), table["time"].count(), set(table["device"])) == (600, 0, {"device"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv --name a", "absent.csv: No such file"),
        ("fit normal.csv --name a --components 0.9", "use --variance"),
        ("fit normal.csv --name a --timezone Mars", "not a time zone"),
        ("score normal.csv --out normal.csv", "is the input"),
        ("score normal.csv --out out.csv --events events.txt", "ends in .jsonl"),
    ],
)
def test_a_mistake_gets_a_message(plant, arguments, message):
    assert message in run_command(*arguments.split(), cwd=plant[0], status=2).stderr
