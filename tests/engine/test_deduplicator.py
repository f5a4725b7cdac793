"""A reading that only looks like a repeat is kept."""

import numpy as np

from gateway.engine.deduplicator import Deduplicator
from gateway.records import SECOND, Readings
from tests.support.data import START


def test_messages_that_the_broker_sends_again_do_not_condemn_a_new_equal_reading():
    def admit(seconds, values, packet_ids, resent):
        time = START + np.array(seconds) * SECOND
        readings = Readings(["p7"], np.zeros(len(time), np.int64), time, np.array(values, float)[:, None])
        return deduplicator.admit(readings, time, np.array(packet_ids), np.array(resent, bool)).tolist()

    deduplicator = Deduplicator()
    assert admit([0, 1], [5, 6], [1, 2], [0, 0]) == [True, True]
    assert admit([0, 1, 1], [5, 6, 6], [1, 2, 3], [1, 1, 0]) == [False, False, True]
