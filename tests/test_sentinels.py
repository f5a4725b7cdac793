"""Numbers that stand for no value are told from real ones that look like them."""

import numpy as np
import pytest

from gateway.sentinels import Sentinels, sentinels_in, stray_number

FLOW = np.linspace(30, 50, 40)


@pytest.mark.parametrize("number", [-9999, -999.9, np.float32(-999.9), -127, 999, 3276.7, 65535, -32768, -999.25, 1e6])
def test_a_sentinel_is_found(number):
    assert sentinels_in(np.append(FLOW, [number] * 3)) == [number]


@pytest.mark.parametrize(
    "values",
    [[*FLOW * 19, 999], [*FLOW * 30, 999], [*-FLOW * 2.5, -127], [*FLOW, 0, 0, 0], [0, 999, 0, 999], [*FLOW, 1e6]],
    ids=["near the rest", "below the rest", "cold", "stopped", "a switch", "a single spike"],
)
def test_a_real_value_is_kept(values):
    assert sentinels_in(np.array(values, float)) == []


def test_a_chunk_of_nothing_but_sentinels_is_judged_by_those_before_it():
    sentinels, outage = Sentinels(), np.full(10, 999.0)
    sentinels.blank("flow", FLOW.copy())
    sentinels.blank("flow", outage)
    assert np.isnan(outage).all()


def test_a_far_number_that_recurs_is_pointed_out_unless_it_is_zero():
    assert [stray_number(np.append(FLOW, [number] * 3)) for number in (-1, 850, 0, 55)] == [-1, 850, None, None]
