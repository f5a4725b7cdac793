"""Scoring in chunks gives each row its device's alarm state."""

import numpy as np
import polars as pl
import pytest

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.offline.score import Scorer, score_table
from gateway.settings import Settings
from gateway.tables.read import Table
from tests.support.data import readings_of
from tests.support.watch import model_of


@pytest.mark.parametrize("chunk", [7, 500, 3000])
def test_each_row_shows_its_devices_newest_alarm_however_the_file_is_cut(model, array, chunk):
    values = array.sample(3000)
    values[1500:2100:3, 4] += 5
    values[1801::3, 9] -= 5
    readings = readings_of(values, devices=3)
    engine, expected = Runtime(model, DetectionSettings()), []
    for row in range(len(readings)):
        engine.process(readings.take(slice(row, row + 1)))
        alarms = [each for each in engine.monitor.alarms(row % 3) if each.severity != "advisory"]
        expected.append((1, alarms[-1].kind, alarms[-1].channels[0].name) if alarms else (0, None, None))

    scorer = Scorer(model, DetectionSettings(), timed=True)
    table = pl.concat(scorer.score(readings.take(slice(at, at + chunk))) for at in range(0, 3000, chunk))

    assert table.select("alarm", "kind", "channel").rows() == expected
    assert {"ch05", "ch10"} <= set(table["channel"])
    np.testing.assert_array_equal(table["q"], model.pca.project(values).q)


def test_stopped_rows_do_not_count_towards_the_share_of_q_over_its_limit(array):
    values = array.sample(10_000)
    values[:, 0] += 1000
    values[np.arange(10_000) % 1000 >= 400] = 0
    scorer = Scorer(model_of(readings_of(values[:5000]), running="ch01 > 500"), DetectionSettings(), timed=True)
    scorer.score(readings_of(values[5000:]))
    assert 1500 < scorer.running <= 2000
    assert scorer.over_limit / scorer.running == pytest.approx(0.01, abs=0.008)


@pytest.mark.parametrize(("seconds", "notes"), [([5, 1, 5, 2], 0), ([5, 1, 6, 0], 1)])
def test_a_step_back_between_chunks_is_noticed_only_within_a_device(
    model, array, tmp_path, monkeypatch, seconds, notes
):
    rows = pl.DataFrame({"time": np.add(seconds, 1773129600), "device": ["a", "b", "a", "b"]})
    rows.hstack(pl.DataFrame(array.sample(4), list(model.channels), orient="row")).write_csv(tmp_path / "in.csv")
    table = Table(tmp_path / "in.csv", Settings(), model.channels)
    whole = table.whole()
    monkeypatch.setattr(table, "chunks", lambda: (whole.take(slice(at, at + 1)) for at in range(4)))

    assert score_table(table, model, DetectionSettings(), tmp_path / "out.csv").rows == 4
    assert sum("out of order" in note for note in table.notes) == notes
