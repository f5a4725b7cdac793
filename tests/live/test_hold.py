"""The wait after a break, for a broker that sends unacknowledged messages again behind newer ones."""

from types import SimpleNamespace

from gateway.live.hold import Hold
from gateway.wire.messages import Messages


def connected(resumed=True):
    return SimpleNamespace(session_present=resumed, unacknowledged=[])


def deliver(hold, connection, now, *packet_ids):
    messages = Messages()
    for packet_id in packet_ids:
        messages.append(b"topic", b"payload", 0, packet_id)
    if connection:
        connection.unacknowledged += filter(None, packet_ids)
    return hold.step(connection, messages, now).packet_ids


def test_held_messages_are_acknowledged_once_and_only_after_they_are_taken():
    hold, connection = Hold(5), connected()
    assert deliver(hold, connection, 0) == []
    assert deliver(hold, connection, 100, 3, 4) == []  # the wait begins here
    assert deliver(hold, connection, 104, 1, 3) == connection.unacknowledged == []
    assert deliver(hold, connection, 105) == connection.unacknowledged == [3, 4, 1]
    assert deliver(hold, connection, 105, 5) == [5]


def test_a_connection_lost_during_the_wait_passes_on_only_what_will_not_come_again():
    hold, second = Hold(5), connected()
    deliver(hold, connected(), 0, 1, 0)
    assert deliver(hold, None, 10) == deliver(hold, second, 20, 7) == []
    assert deliver(hold, second, 25) == [0, 7]
    assert second.unacknowledged == [7]


def test_a_silence_starts_a_wait_and_a_pause_of_our_own_does_not():
    hold, connection = Hold(5), connected(resumed=False)
    assert deliver(hold, connection, 0, 1) == [1]
    assert deliver(hold, connection, 10, 2) == [2]
    connection.unacknowledged = []
    assert deliver(hold, connection, 13) == deliver(hold, connection, 14, 4) == deliver(hold, connection, 15, 3) == []
    assert deliver(hold, connection, 19) == [4, 3]


def test_nothing_waits_in_a_new_session_or_by_default():
    assert deliver(Hold(5), connected(resumed=False), 0, 1) == [1]
    assert deliver(Hold(0), connected(), 0, 1) == [1]
