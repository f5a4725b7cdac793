"""The wait after a break, for a broker that sends unacknowledged messages again behind newer ones."""

from types import SimpleNamespace

from gateway.live.reorder import ReorderBuffer
from gateway.wire.messages import Messages


def connected(resumed=True):
    return SimpleNamespace(session_present=resumed, unacknowledged=[])


def deliver(buffer, connection, now, *packet_ids):
    messages = Messages()
    for packet_id in packet_ids:
        messages.append(b"topic", b"payload", 0, packet_id)
    if connection:
        connection.unacknowledged += filter(None, packet_ids)
    return buffer.step(connection, messages, now).packet_ids


def test_held_messages_are_acknowledged_once_and_only_after_they_are_taken():
    buffer, connection = ReorderBuffer(5), connected()
    assert deliver(buffer, connection, 0) == []
    assert deliver(buffer, connection, 100, 3, 4) == []  # the wait begins here
    assert deliver(buffer, connection, 104, 1, 3) == connection.unacknowledged == []
    assert deliver(buffer, connection, 105) == connection.unacknowledged == [3, 4, 1]
    assert deliver(buffer, connection, 105, 5) == [5]


def test_a_connection_lost_during_the_wait_passes_on_only_what_will_not_come_again():
    buffer, second = ReorderBuffer(5), connected()
    deliver(buffer, connected(), 0, 1, 0)
    assert deliver(buffer, None, 10) == deliver(buffer, second, 20, 7) == []
    assert deliver(buffer, second, 25) == [0, 7]
    assert second.unacknowledged == [7]


def test_a_silence_starts_a_wait_and_a_pause_of_our_own_does_not():
    buffer, connection = ReorderBuffer(5), connected(resumed=False)
    assert deliver(buffer, connection, 0, 1) == [1]
    assert deliver(buffer, connection, 10, 2) == [2]
    connection.unacknowledged = []
    assert (
        deliver(buffer, connection, 13)
        == deliver(buffer, connection, 14, 4)
        == deliver(buffer, connection, 15, 3)
        == []
    )
    assert deliver(buffer, connection, 19) == [4, 3]


def test_nothing_waits_in_a_new_session_or_by_default():
    assert deliver(ReorderBuffer(5), connected(resumed=False), 0, 1) == [1]
    assert deliver(ReorderBuffer(0), connected(), 0, 1) == [1]
