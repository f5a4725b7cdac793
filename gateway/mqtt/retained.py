"""Reads what a broker retains on some topics, through a connection of its own."""

import time
from collections.abc import Callable, Sequence

from gateway.mqtt.link import Link, wait
from gateway.wire.topics import escaped

_AT_ONCE = 8  # filters in a subscription, which is the most that AWS IoT takes
_QUIET = 1.0  # seconds after the last answer; MQTT does not mark the end of the retained messages


def read_retained(link: Link, topics: Sequence[str], waiting: Callable[[], bool]) -> list[bytes]:
    """The payloads that came before the broker fell quiet or hung up, or `waiting` said to give up.

    Topics are asked for by name, since some brokers give no retained message to a wildcard.
    """
    while not link.connection and waiting():
        wait([link], 0.1)
        link.step()
    connection, payloads, asked, heard_at = link.connection, [], 0, time.monotonic()
    while connection and connection is link.connection and waiting():
        answered = len(connection.grants) * _AT_ONCE >= asked
        if answered and asked < len(topics):
            connection.subscribe([(escaped(each, link.endpoint.escape), 0) for each in topics[asked:][:_AT_ONCE]])
            asked, heard_at = asked + _AT_ONCE, time.monotonic()
        elif time.monotonic() - heard_at > (_QUIET if answered else 10 * _QUIET):
            break
        wait([link], 0.1)
        if messages := link.step():
            payloads += messages.payloads
            heard_at = time.monotonic()
    link.close()
    return payloads
