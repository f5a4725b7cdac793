"""A column of whole numbers with an unknown heading may be a measurement, a device's number or a mark of bad values."""

import numpy as np
import polars as pl
import pytest

from gateway.errors import UserError
from gateway.settings import Settings
from gateway.tables.read import Table

ROWS = 600


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def read(tmp_path, rng):
    """The times are irregular."""
    time = 1_700_000_000 + (1 + rng.exponential(60, ROWS).astype(int)).cumsum()

    def read(column, values, channels=(), **settings):
        path = tmp_path / "export.csv"
        pl.DataFrame({"time": time, "Kz": column, "flow": values[:, 0], "head": values[:, 1]}).write_csv(path)
        table = Table(path, Settings(**settings), channels)
        return table, table.whole()

    return read


@pytest.fixture
def values(rng):
    return rng.normal([40, 6], 1, (ROWS, 2)).round(3)


@pytest.mark.parametrize(
    ("shares", "apart"), [([1, 1], 0), ([1] * 5, 0), ([1] * 5, 10), ([10, 3, 1], 10), ([1] * 20, 5)]
)
def test_numbered_devices_at_irregular_times_are_not_merged(read, rng, values, shares, apart):
    number = 1 + rng.choice(len(shares), ROWS, p=np.divide(shares, sum(shares)))
    values += apart * number[:, None]
    with pytest.raises(UserError, match="--device-column Kz"):
        read(number, values)
    table, readings = read(number, values, device_column="Kz")
    assert (table.channels, len(readings.names)) == (["flow", "head"], len(shares))


def test_a_measurement_or_a_state_in_whole_numbers_stays_a_channel(read, rng, values):
    gear = (np.arange(ROWS) // 3) % 4
    for column in (values[:, 0].round(), (10 * values[:, 0]).round(), rng.integers(0, 50, ROWS), rng.poisson(1, ROWS)):
        assert read(column, values)[0].channels == ["Kz", "flow", "head"]
    assert read(np.minimum(gear, 4 - gear), values)[0].channels == ["Kz", "flow", "head"]


def test_a_flag_beside_held_values_is_refused(read, values):
    flag = (np.arange(ROWS) % 100 >= 90).astype(int)
    held = values[np.maximum.accumulate(np.where(flag, 0, np.arange(ROWS)))]
    with pytest.raises(UserError, match="--quality-column Kz"):
        read(flag, held)
    assert np.isnan(read(flag, held, quality_column="Kz")[1].values).all(axis=1).tolist() == (flag == 1).tolist()


def test_a_flag_beside_plausible_values_is_pointed_out(read, values):
    flag = (np.arange(ROWS) % 100 >= 90).astype(int)
    table, readings = read(flag, values)
    (doubt,) = table.doubts(readings)
    assert "Took Kz as measured" in doubt
    table, readings = read(flag, values, quality_column="none")
    assert not table.doubts(readings)


def test_true_and_false_are_a_channel_when_it_is_asked_for(read, values):
    running = np.arange(ROWS) % 100 < 60
    assert "Left out Kz (true or false; to send it upstream" in " ".join(read(running, values)[0].notes)
    for column in (running, np.where(running, "TRUE", "FALSE")):
        assert read(column, values, ["Kz", "flow"])[1].values[:, 0].tolist() == running.tolist()
    # A spreadsheet's formula gives FALSE where it has no number to give.
    assert np.isnan(read(np.where(running, "1.5", "FALSE"), values, ["Kz", "flow"])[1].values[~running, 0]).all()
