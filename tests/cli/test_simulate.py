"""Synthetic readings and their faults."""

import time
from pathlib import Path

import numpy as np
import pytest

from gateway.offline.pump import CHANNELS, pump_history
from gateway.store.registry import Registry
from tests.support.command import run_command
from tests.support.mqtt import until

EXAMPLES = Path(__file__).parents[2] / "models"


def simulated(folder, *flags):
    run_command("simulate", "--out", "out.csv", "--seed", 1, *flags, cwd=folder)
    return np.genfromtxt(folder / "out.csv", delimiter=",", skip_header=1)[:, 2:]


def test_each_fault_changes_its_own_cells_and_no_others(tmp_path):
    kinds = ("bias", "drift", "stuck", "noise", "dropout")
    faults = [f"--fault={kind}:channel=ch0{n},device=sim02,start=50,length=200" for n, kind in enumerate(kinds, 1)]
    healthy, faulty = (simulated(tmp_path, "--devices", 2, "--rows", 300, *flags) for flags in ([], faults))
    cells = np.s_[101:500:2, :5]
    bias, drift, _, noise, dropout = (faulty - healthy)[cells].T
    assert bias == pytest.approx(3, abs=1e-3)
    assert drift == pytest.approx(0.01 * np.arange(1, 201), abs=1e-3)
    assert set(faulty[cells][:, 2]) == {healthy[101, 2]}
    assert noise.std() == pytest.approx(1.5, rel=0.2)
    assert np.isnan(dropout).all()
    faulty[cells] = healthy[cells]
    np.testing.assert_array_equal(faulty, healthy)


def test_a_fault_that_cannot_be_read_shows_the_syntax(tmp_path):
    result = run_command("simulate", "--out", "x.csv", "--fault", "bias:channel=99", cwd=tmp_path, status=2)
    assert "ch01 to ch16" in result.stderr


def test_a_pumps_file_has_named_channels_and_faults_that_are_placed_in_time(tmp_path):
    flags = ("--machine", "pump", "--span", "4d", "--period", "5m", "--fault", "transmitter:start=1d")
    values = simulated(tmp_path, *flags, "--fault", "dropout:channel=winding,start=2d,length=1h")
    assert (tmp_path / "out.csv").read_text().partition("\n")[0] == ",".join(["time", "device", *CHANNELS])
    _, expected = pump_history(1, 4, 300, "transmitter", 1)
    expected[576:588, CHANNELS.index("winding")] = np.nan
    np.testing.assert_array_equal(values, expected)


def test_a_pump_publishes_its_values_by_name(broker):
    client = broker.client("sensors/#")
    run_command("simulate", "--broker", broker.url, "--machine", "pump", "--rate", 100, "--rows", 1)
    (document,) = until(lambda: client.documents("#"))
    assert list(document) == ["ts", *CHANNELS]


def test_the_past_is_published_at_once_with_its_own_times(broker):
    client, began = broker.client("sensors/#"), time.time()
    run_command("simulate", "--broker", broker.url, "--period", "1h", "--past", "2d", "--rows", 49)
    until(lambda: len(client.heard) == 49)
    times = [document["ts"] for document in client.documents("#")]
    assert np.diff(times) == pytest.approx(3600)
    assert began <= times[-1] <= time.time()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--fault wear", "need --machine pump"),
        ("--machine fan", "--machine pump, or a number"),
        ("--machine pump --channels 4", "Leave out --channels"),
        ("--machine pump --fault bias:channel=ch01", "one of speed, flow"),
        ("--machine pump --fault wear:start=2weeks", "such as 90s"),
        ("--period 0s", "longer than 0s"),
        ("--past 3d", "with --span"),
        ("--span 3d --rows 5", "only one of"),
    ],
)
def test_options_that_do_not_fit_the_machine_are_refused_with_a_remedy(tmp_path, flags, advice):
    assert advice in run_command("simulate", "--out", "x.csv", *flags.split(), cwd=tmp_path, status=2).stderr


def test_the_example_model_is_what_its_commands_make(tmp_path):
    simulated(tmp_path)
    run_command("fit", "out.csv", "--name", "example", cwd=tmp_path)
    made, shipped = (Registry(folder).load("example") for folder in (tmp_path / "models", EXAMPLES))
    np.testing.assert_allclose(made.pca.components, shipped.pca.components, atol=1e-9)
    assert shipped.baseline is not None


@pytest.mark.parametrize("form", ["json", "float32"])
def test_a_simulated_fault_is_named_by_a_gateway_with_the_example_model(broker, start_service, form):
    client, common = broker.client("pca/gateway/alarms/#"), ("--broker", broker.url, "--format", form)
    service = start_service(*common, "--models", EXAMPLES, "--model", "example")
    run_command(
        "simulate", *common, "--devices", 3, "--rate", 200, "--rows", 200, "--seed", 5, "--fault", "bias:channel=ch09"
    )
    service.reaches("readings_scored_total", 600)
    (alarm,) = service.until(lambda: client.documents("#"))
    assert (alarm["device"], alarm["channels"][0]["name"]) == ("sim01", "ch09")
