"""Overflows longer than a round of packet ids, which would take a real broker too long."""

from contextlib import closing
from unittest.mock import Mock

import pytest

from gateway.engine.deduplicator import PACKET_IDS
from gateway.live.broker_loss import BrokerLoss
from gateway.store.state import StateFolder
from gateway.wire import topics
from gateway.wire.messages import Messages


@pytest.mark.parametrize(
    ("own", "counts"),
    [(70_000, [70_000]), (70_000, [20_000, 70_000]), (200_000, [3000, 60_000, 130_000, 200_000]), (0, [200_000])],
)
def test_every_drop_of_its_own_is_counted_however_the_broker_s_count_lags(tmp_path, own, counts):
    def hear(topic, payload, number):
        packet_id = number and (number - 1) % PACKET_IDS + 1
        loss.watch(Messages().append(topic.encode(), b"%d" % payload, 2 * bool(number), packet_id), connection)

    with closing(StateFolder(tmp_path, 1 << 20)) as state:
        loss, connection = BrokerLoss(state), Mock()
        loss.connected(connection)
        hear(topics.BROKER_DROPS, 0, 0)
        hear("sensors/p7/readings", 0, 1)
        hear("sensors/p7/readings", 0, 2 + own)
        for number, count in enumerate(counts, 3 + own):
            hear(topics.BROKER_DROPS, count, 0)
            hear(topics.BROKER_DROPS, count, number)  # the copy that it asks for
        assert state.notes.losses.broker_queue == own
