"""The Python API, as its page shows it."""

import re
from pathlib import Path

import pytest

from gateway import api
from gateway.store.registry import Registry
from gateway.wire.frames.codec import FrameEncoder
from tests.support.data import readings_of


def test_the_examples_run(model, array, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[1] / "docs/python.md").read_text()
    Registry(tmp_path / "models").add(model)
    monkeypatch.chdir(tmp_path)
    readings = readings_of(array.sample(2))
    frame = FrameEncoder(model, "packed").encode(readings, model.pca.project(readings.values).scores, 7, 40)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {"frame": frame})
    assert "(7, 41) sim01 2026-03-10T08:00:01" in capsys.readouterr().out


def test_a_published_model_is_parsed_and_anything_else_is_refused(model):
    assert api.parse_model(model.published()).hash == model.hash
    with pytest.raises(api.UserError, match="not a valid model"):
        api.parse_model(b"{}")
