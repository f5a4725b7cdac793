"""Devices with no model, a model from release 0.1.0, and alarms that another detector raised."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from gateway.detect.adaptive.method import Adaptive
from gateway.detect.findings import Finding, Suspect
from gateway.detect.unjudged import Unjudged
from gateway.engine.generations import baseline_of
from gateway.model import Model
from gateway.offline.synthetic import SensorArray, SensorFault
from tests.support.data import readings_of
from tests.support.watch import faulty, story, watch


@pytest.mark.parametrize(("fault", "kind"), [("stuck", "stuck"), ("dropout", "missing")])
def test_a_stuck_or_missing_channel_is_raised_and_cleared_with_no_model(array, fault, kind):
    method = Unjudged(16)
    raised, cleared = method.judge(readings_of(faulty(array.sample(400), SensorFault(fault, 4, length=100))))
    assert (raised.kind, [each.channel for each in raised.suspects], raised.ended) == (kind, [4], None)
    assert (cleared.slot, cleared.ended) == (raised.slot, "recovered")
    assert 100 < raised.row < 120 < 200 < cleared.row < 220
    assert method.learning(0)


def test_with_no_model_a_setting_a_machine_at_rest_and_a_bias_raise_nothing(array):
    values = faulty(array.sample(2000), SensorFault("bias", 4, 50))
    values[:, 0], values[500:900, 1] = 70, 0
    assert Unjudged(16).judge(readings_of(values)) == []


@pytest.fixture(scope="module")
def released():
    """Release 0.1.0 fitted it on the first 1,000 rows of the array with seed 0 and six channels."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "store/released/state-v1.zip") as archive:
        return Model.parse(archive.read("models/pump/v1.json"), "release 0.1.0")


def test_a_model_from_the_first_release_is_quiet_on_healthy_readings(released):
    engine, changes = watch(released, SensorArray(0, 6).sample(31_000)[1000:])
    assert (changes, engine.monitor.condition(0)) == ([], "normal")


@pytest.mark.parametrize(("fault", "kind"), [("bias", "bias"), ("stuck", "stuck"), ("dropout", "missing")])
def test_a_model_from_the_first_release_catches_a_fault_and_its_end(released, fault, kind):
    _, changes = watch(released, faulty(SensorArray(0, 6).sample(2000)[1000:], SensorFault(fault, 2, length=400)))
    assert story(changes) == [f"{kind} ch03", "recovered ch03"]
    assert 100 <= changes[0].row < 130 < 500 <= changes[1].row < 600


@pytest.mark.parametrize(
    ("fault", "size", "kind"),
    [
        ("bias", 3, "bias"),
        ("bias", -0.6, "bias"),
        ("noise", 2, "noise"),
        ("stuck", 0, "stuck"),
        ("dropout", 0, "missing"),
    ],
)
def test_an_adopted_alarm_clears_when_its_fault_ends_and_not_before(model, array, fault, size, kind):
    values = faulty(array.sample(2600), SensorFault(fault, 4, size, start=0, length=2000))
    method, slot = Adaptive(baseline_of(model), "normal", None), f"{kind}:4"
    method.align(0, [Finding(-1, slot, kind, (Suspect(4, values[0, 4], values[0, 4] - size),))])
    (cleared,) = method.judge(readings_of(values))
    assert (cleared.slot, cleared.ended) == (slot, "recovered")
    assert 2000 <= cleared.row < 2400


def test_an_adopted_process_alarm_is_not_taken_for_a_new_devices_offsets(model, array):
    values = array.sample(2600)
    values[:2000] += np.random.default_rng(0).normal(0, 2, 16)
    method = Adaptive(baseline_of(model), "normal", None)
    method.align(0, [Finding(-1, "process:0", "process", (Suspect(4, 1.0, 0.0),))])
    (cleared,) = (finding for finding in method.judge(readings_of(values)) if finding.kind != "novel")
    assert (cleared.slot, cleared.ended) == ("process:0", "recovered")
    assert 2000 <= cleared.row < 2400
