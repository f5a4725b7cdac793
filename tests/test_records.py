"""The helpers that all parts share."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gateway.records import group_by_device


@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 99)), max_size=8), max_size=4))
def test_grouped_rows_see_their_own_devices_row_before_across_batches(batches):
    carried, latest = np.full(4, -1), dict.fromkeys(range(4), -1)
    for rows in batches:
        device, values = np.array(rows, np.int64).reshape(-1, 2).T
        expected = []
        for each, value in rows:
            expected.append(latest[each])
            latest[each] = value
        groups = group_by_device(device)
        values = values[groups.order]
        previous = groups.previous(values, carried)
        groups.carry(values, carried)
        assert previous.tolist() == [expected[row] for row in groups.order]
        assert groups.steps(values).tolist() == (values - previous)[~groups.first].tolist()
        assert groups.first.sum() == groups.last.sum() == len(set(device))
