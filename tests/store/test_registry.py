"""Model files and their versions."""

import json

import numpy as np
import pytest

from gateway.errors import UserError
from gateway.model import Model
from gateway.store.registry import Registry
from tests.support.command import run_command
from tests.support.data import fitted


@pytest.fixture
def registry(tmp_path, model):
    registry = Registry(tmp_path / "models")
    registry.add(model)
    return registry


def test_a_model_comes_back_with_the_same_bits(registry, model, array):
    rows = array.sample(10)
    np.testing.assert_array_equal(registry.load(None).pca.project(rows).q, model.pca.project(rows).q)


def test_the_hash_follows_the_content(array):
    rows = array.sample(200)
    assert fitted(rows, "a").hash == fitted(rows, "b", 2).hash != fitted(rows[1:]).hash


def test_a_model_is_never_rewritten(registry, array):
    with pytest.raises(UserError, match="never rewritten"):
        registry.add(fitted(array.sample(100)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["parameters"].update(q_limit=1e9), "does not match its hash"),
        (lambda m: m.update(baseline_hash="0"), "does not match its hash"),
        (lambda m: m["parameters"]["mean"].pop(), "do not fit 16 channels"),
        (lambda m: m["parameters"]["components"][0].__setitem__(0, 0.9), "orthonormal"),
        (lambda m: m["parameters"]["scale"].__setitem__(0, float("nan")), "scale"),
        (lambda m: m.update(format_version=2), "Upgrade"),
        (lambda m: m.clear(), "not a valid model"),
    ],
)
def test_a_changed_file_is_refused(model, change, message):
    document = json.loads(model.stored())
    change(document)
    with pytest.raises(UserError, match=message):
        Model.parse(json.dumps(document).encode(), "v1.json")


@pytest.mark.parametrize(
    ("ref", "message"),
    [("fan", "it has: pump"), ("pump@v3", "It has v1"), ("pump@3", "like v2"), ("../pump", "cannot name")],
)
def test_a_wrong_name_or_version_is_explained(registry, ref, message):
    with pytest.raises(UserError, match=message):
        registry.load(ref)


def test_a_later_version_waits_for_promote_and_rollback_undoes_it(registry, array, tmp_path):
    def models(*arguments, status=0):
        return run_command("models", *arguments, cwd=tmp_path, status=status)

    registry.add(fitted(array.sample(100), version=2))
    assert registry.load("pump").version == 1
    models("promote", "pump", "v2")
    assert [line[:9] for line in models("list").stdout.splitlines()] == ["  pump@v1", "* pump@v2"]
    assert "pump@v2: 16 channels" in models("show").stdout
    models("rollback", "pump")
    assert registry.load("pump").version == 1
    assert "none to go back to" in models("rollback", "pump", status=2).stderr


def test_a_damaged_version_cannot_be_promoted(registry):
    (registry.folder / "pump" / "v2.json").write_text("{")
    with pytest.raises(UserError, match="not a valid model"):
        registry.promote("pump", 2)
    assert registry.active("pump") == 1
