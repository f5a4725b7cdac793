"""Past readings, read back from the journal."""

from contextlib import closing

import numpy as np
import pytest

from gateway.records import Readings, nest, pack_texts
from gateway.store.history import read_history
from gateway.store.journal import Listing, entry_key, pack_listings
from gateway.store.state import StateFolder
from tests.support.data import readings_of


@pytest.mark.parametrize("newest", [1, 25, 30, 90, np.inf])
@pytest.mark.parametrize("without", [[], [1]])
def test_the_newest_readings_come_back_in_order_without_the_unwanted_devices(tmp_path, array, newest, without):
    plain = readings_of(array.sample(90), devices=3)
    held = np.zeros(plain.values.shape, bool)
    held[30:60:2, 4] = True
    every = Readings(plain.names, plain.device, plain.time, plain.values, held)
    channels, key = [f"c{at}" for at in range(16)], entry_key(7)
    with closing(StateFolder(tmp_path, 1 << 20)) as state:
        listings = pack_listings([Listing("pump", 7, ["v1"], channels)])
        state.journal.write_snapshot(nest(**{key: {"names": pack_texts(plain.names)}}) | listings)
        for source, start in ((plain, 0), (every, 30), (plain, 60)):
            state.journal.add(nest(**{key: source.take(slice(start, start + 30)).arrays()}))
        state.commit()
        readings, found = read_history(tmp_path, "pump", newest, without)

    wanted = every.take(slice(-int(min(newest, 90)), None))
    wanted = wanted.take(~np.isin(wanted.device, without))
    assert (found, readings.names) == (channels, list(plain.names))
    np.testing.assert_equal(
        (readings.device, readings.time, readings.values, readings.held),
        (wanted.device, wanted.time, wanted.values, wanted.held if newest > 30 else None),
    )
