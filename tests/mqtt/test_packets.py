"""The bulk reader against stock paho, on the same bytes."""

import socket
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt import client as paho
from paho.mqtt.properties import VariableByteIntegers

from gateway.mqtt.packets import MalformedStreamError, Splitter, pubacks
from gateway.wire.messages import OVERSIZED, Messages

PINGRESP = b"\xd0\x00"


def text(data):
    return len(data).to_bytes(2) + data


def publish(topic, payload, flags=2, packet_id=7, properties=None):
    body = text(topic) + (packet_id.to_bytes(2) if flags & 6 else b"")
    if properties is not None:
        body += VariableByteIntegers.encode(len(properties)) + properties
    return bytes([0x30 | flags]) + VariableByteIntegers.encode(len(body + payload)) + body + payload


def by_paho(stream, mqtt5):
    found = []
    client = paho.Client(
        paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5 if mqtt5 else paho.MQTTv311, manual_ack=True
    )
    client.on_message = lambda _, __, m: found.append(
        (m.topic.encode(), m.payload, m.dup << 3 | m.qos << 1 | m.retain, m.mid)
    )
    near, far = socket.socketpair()
    with near, far:
        far.sendall(stream)
        far.shutdown(socket.SHUT_WR)
        client._sock = near
        while client.loop_read() == paho.MQTT_ERR_SUCCESS:
            pass
    return found


def by_splitter(chunks, mqtt5, max_packet=1 << 20):
    splitter, messages = Splitter(mqtt5, max_packet), Messages()
    others = b"".join(splitter.feed(chunk, messages) for chunk in chunks)
    return list(zip(messages.topics, messages.payloads, messages.flags, messages.packet_ids, strict=True)), others


@pytest.mark.parametrize("mqtt5", [True, False])
def test_it_reads_what_paho_reads_wherever_the_stream_is_cut(mqtt5):
    none, some = (b"", b"\x26" + text(b"key") + text(b"v" * 200)) if mqtt5 else (None, None)
    stream = b"".join(
        [
            publish(b"a/b", b"", 0, properties=none),
            PINGRESP,
            publish("sensors/pümp/readings".encode(), b"x" * 150, 2, 65535, some),
            publish(b"t", b"y" * 16_400, 11, 256, none),
            PINGRESP,
            publish(b"t", b"\x30\x00", 1, properties=some),
        ]
    )
    expected = by_paho(stream, mqtt5)
    assert len(expected) == 4
    for cut in range(len(stream) + 1):
        assert by_splitter([stream[:cut], stream[cut:]], mqtt5) == (expected, 2 * PINGRESP)
    assert by_splitter([bytes([byte]) for byte in stream], mqtt5) == (expected, 2 * PINGRESP)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([b"", b"a", b"b", b"t" * 300]),
            st.sampled_from([b"", b"1", b"2", b"x" * 130, b"x" * 17_000]),
            st.sampled_from([0, 1, 2, 10]),
            st.sampled_from([b"", b"\x01\x01", b"\x03" + text(b"c" * 127)]),
        )
    ),
    st.booleans(),
    st.sampled_from([3, 100, 10**7]),
)
def test_packets_that_begin_alike_keep_their_own_content(sent, mqtt5, size):
    numbered = [
        (topic, payload, flags, number * (flags > 1)) for number, (topic, payload, flags, _) in enumerate(sent, 1)
    ]
    stream = b"".join(publish(*each, own[3] if mqtt5 else None) for each, own in zip(numbered, sent, strict=True))
    assert by_splitter([stream[at : at + size] for at in range(0, len(stream), size)], mqtt5) == (numbered, b"")


def test_a_property_that_wedges_paho_is_skipped():
    stream = publish(b"t", b"1", properties=b"\x26" + text(b"k") + text("\ufeff".encode()))
    assert by_splitter([stream], True)[0] == [(b"t", b"1", 2, 7)]


@pytest.mark.parametrize("size", [999, 65_536, 10**6])
def test_an_oversized_message_is_skipped_but_can_be_acknowledged(size):
    stream = publish(b"big", b"z" * 300_000, packet_id=1) + publish(b"t", b"1", packet_id=2)
    found, _ = by_splitter([stream[at : at + size] for at in range(0, len(stream), size)], False, max_packet=1000)
    assert found == [(b"big", b"", 2 | OVERSIZED, 1), (b"t", b"1", 2, 2)]


@given(st.lists(st.binary(max_size=40)), st.booleans())
def test_garbage_is_at_worst_called_malformed(chunks, mqtt5):
    with suppress(MalformedStreamError):
        found, others = by_splitter(chunks, mqtt5, max_packet=30)
        assert sum(len(payload) for _, payload, *_ in found) + len(others) <= sum(map(len, chunks))


def test_acknowledgements_keep_their_order():
    assert pubacks([258, 1]) == b"\x40\x02\x01\x02\x40\x02\x00\x01"
