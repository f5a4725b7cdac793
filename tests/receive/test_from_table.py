"""`reconstruct --from`, on what `score` writes."""

import io

import numpy as np
import polars as pl
import pytest

from gateway.errors import UserError
from gateway.offline.score import Scorer
from gateway.receive.from_table import reconstruct_table
from gateway.settings import Settings
from gateway.store.registry import Registry
from gateway.tables.write import table_writer
from tests.support.command import run_command
from tests.support.data import fitted, readings_of


@pytest.fixture
def readings(array, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Registry(tmp_path / "models").add(model)
    readings = readings_of(array.sample(40), devices=2)
    readings.names[:] = ["=1+1", "007"]
    readings.values[3] = np.nan
    return readings


def score(path, readings, *models, timed=True):
    with table_writer(path) as write:
        for model in models:
            write(Scorer(model, Settings().detection, timed).score(readings))
    return path


@pytest.mark.parametrize("timed", [True, False])
def test_scores_become_channels_with_their_times_and_devices(tmp_path, model, readings, timed):
    scores = score(tmp_path / "scores.csv", readings, model, timed=timed)
    table = pl.read_csv(io.StringIO(run_command("reconstruct", "--from", scores).stdout))
    assert table.columns == ["time", "device", "model", *model.channels]
    assert table["time", "device"].equals(pl.read_csv(scores)["time", "device"])
    expected = model.pca.reconstruct(model.pca.project(readings.values).scores)
    np.testing.assert_allclose(table[model.channels].to_numpy(), expected, rtol=1e-12)


@pytest.mark.parametrize("asked", [None, "fan"])
def test_the_version_that_made_the_scores_is_used_though_another_is_active(tmp_path, array, readings, asked):
    for version in (1, 2):
        Registry(tmp_path / "models").add(fan := fitted(array.sample(100), "fan", version))
    scores = score(tmp_path / "scores.parquet", readings, fan)
    reconstruct_table(scores, Settings(model=asked), tmp_path / "out.parquet")
    assert pl.read_parquet("out.parquet").row(0)[1:3] == ("=1+1", "fan@v2")


def test_scores_of_another_model_are_refused(tmp_path, model, array, readings):
    other, out = fitted(array.sample(100)), tmp_path / "out.csv"
    with pytest.raises(UserError, match="were not made by pump"):
        reconstruct_table(score(tmp_path / "a.csv", readings, other), Settings(model="pump"), out)
    with pytest.raises(UserError, match="more than one model"):
        reconstruct_table(score(tmp_path / "b.csv", readings, model, other), Settings(), out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ([], "--broker mqtt://HOST:1883, or --from"),
        (["--from", "readings.csv"], "lacks the columns score_1"),
        (["--from", "readings.csv", "--republish"], "need --broker"),
    ],
)
def test_a_mistake_gets_advice(tmp_path, flags, advice):
    (tmp_path / "readings.csv").write_text("a,b\n1,2\n")
    assert advice in run_command("reconstruct", *flags, cwd=tmp_path, status=2).stderr
