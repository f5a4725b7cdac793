"""A large table is cut down to unbroken stretches from all over it."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from gateway.offline.stretches import Stretches
from gateway.offline.training import periods_of, read_training
from gateway.records import SECOND, Readings
from gateway.settings import Settings
from tests.support.data import START


def fleet(devices, rows=200_000):
    row = np.arange(rows)
    names = [f"p{n}" for n in range(devices)]
    return Readings(names, row % devices, START + row // devices * SECOND, np.column_stack([row, -row]) * 1.0)


def thinned(readings, room=20_000):
    return Stretches(room).of(readings.take(slice(at, at + 7000)) for at in range(0, len(readings), 7000))


def test_a_table_that_fits_is_kept_whole():
    np.testing.assert_array_equal(thinned(fleet(3, 20_000)).values, fleet(3, 20_000).values)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("devices", [1, 10, 2000])
def test_stretches_are_unbroken_and_come_from_the_whole_period(devices, shuffled):
    readings = fleet(devices)
    kept = thinned(readings.take(np.random.default_rng(0).permutation(len(readings))) if shuffled else readings)
    assert 14_000 < len(kept) <= 20_000
    rows = np.sort(kept.values[:, 0])
    assert np.isin(rows + devices, rows).mean() > 0.98  # the device's next reading is there too
    assert np.histogram(rows, 4, (0, len(readings)))[0].min() > len(kept) / 10


def test_a_clock_that_stands_still_does_not_overfill_the_room():
    assert 14_000 < len(thinned(replace(fleet(1), time=np.full(200_000, START)))) <= 20_000


def test_the_period_is_chosen_before_any_row_is_left_out(tmp_path):
    rows = "".join(f"{START // SECOND + n},{n % 7}.5,{n % 5}.5\n" for n in range(9000))
    (tmp_path / "a.csv").write_text("time,a,b\n" + rows)

    def read(since):
        with patch("gateway.offline.stretches._MOST_CELLS", 4000):
            return read_training(tmp_path / "a.csv", "a", Settings(), periods_of(since, None, [], Settings()))

    training, notes = read("2026-03-10T10:00")
    assert (len(training.readings), notes) == (1800, [])
    training, notes = read(None)
    assert notes == [f"Kept {len(training.readings):,} of 9,000 rows, in stretches spread evenly over them."]
