"""One connection to a broker: paho keeps the session, and messages come in bulk through `Splitter`.

An object serves a single connection and is then thrown away. So an acknowledgement can never reach
another connection, and paho never resends anything by its own rules. All use of paho's private names is here.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from gateway.mqtt.answers import TOO_LARGE, Offer, Reason
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.packets import MalformedStreamError, Splitter, pubacks
from gateway.wire.messages import MAX_PAYLOAD, Messages
from gateway.wire.topics import escaped

# Messages that the broker may send ahead of our acknowledgements. They do not count towards its queue.
RECEIVE_MAXIMUM = 20_000
_FOR_EVER = 0xFFFF_FFFF
_CHUNK = 1 << 16
# A batch takes about this many messages, within these bytes. The rest waits in the socket, which holds the broker back.
_BATCH, _LEAST_BYTES, _MOST_BYTES = 2000, 1 << 17, 1 << 19
_SOCKET_BUFFER = 1 << 20
_MOST_BUNDLED = 1 << 14  # bytes; one TLS record
_PING_AFTER, _DOUBT_AFTER = 5.0, 8.0  # seconds without a byte from the broker


@dataclass(frozen=True)
class Session:
    client_id: str
    persistent: bool = True
    will: tuple[str, bytes] | None = None  # retained
    max_packet: int = MAX_PAYLOAD  # a larger message arrives marked OVERSIZED and empty


class Connection(paho.Client):
    def __init__(self, endpoint: Endpoint, session: Session, offer: Offer) -> None:
        """`offer` is what the broker is thought to offer. The will must keep to it before the broker has spoken."""
        super().__init__(
            CallbackAPIVersion.VERSION2,
            session.client_id,
            clean_session=None if endpoint.mqtt5 else not session.persistent,
            protocol=paho.MQTTv5 if endpoint.mqtt5 else paho.MQTTv311,
            transport="websockets" if endpoint.scheme.startswith("ws") else "tcp",
            reconnect_on_failure=False,
        )
        self.endpoint, self.session = endpoint, session
        self.answer: Reason | None = None  # the CONNACK
        self.session_present = False
        # What the broker says that it accepts.
        self.offer, self.max_packet, self.max_in_flight = offer, 268_435_455, 65_535
        self.session_expiry = _FOR_EVER  # seconds
        self.end: str | Reason | Exception | None = None  # why the connection ended
        self.grants: dict[int, list[Reason]] = {}  # SUBACKs and UNSUBACKs, by packet id
        self.receipts: list[tuple[int, Reason]] = []  # PUBACKs that nobody has taken yet
        # A broker reads in order, so its answer to a ping shows that it has read all that went before.
        self.pings_sent = self.pings_answered = 0
        self._confirmed_by_ping: dict[int, int] = {}  # ids of messages sent at QoS 0, by the number of the next ping
        self.unacknowledged: list[int] = []
        self.more = False  # whether the last `receive` left bytes behind
        self.bytes_in = self.bytes_out = 0  # of MQTT, without TLS and TCP
        self._splitter = Splitter(endpoint.mqtt5, session.max_packet)
        self._budget = _LEAST_BYTES
        self._for_paho = bytearray()
        self._bundle: bytearray | None = None
        self._heard_at = time.monotonic()

        self.max_inflight_messages = 0  # callers keep their own window
        self.connect_timeout = 15
        self.ws_set_options(endpoint.path)
        if endpoint.username:
            self.username_pw_set(endpoint.username, endpoint.password)
        if endpoint.tls:
            self.tls_set_context(endpoint.tls)
        if session.will:
            topic, payload = session.will
            self.will_set(escaped(topic, endpoint.escape), payload, offer.qos, offer.retain)
        self.on_connect, self.on_disconnect = _note_connack, _note_end
        self.on_subscribe = self.on_unsubscribe = _note_grant
        self.on_publish = _note_receipt

    def dial(self, host: str, port: int) -> None:
        """Blocks for the name lookup and the handshakes, then sends CONNECT."""
        options: dict[str, Any] = {}
        if self.endpoint.mqtt5:
            properties = _properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = _FOR_EVER if self.session.persistent else 0
            # No Maximum Packet Size: Mosquitto leaks a slot of the window for each message over it.
            properties.ReceiveMaximum = RECEIVE_MAXIMUM
            options = {"clean_start": not self.session.persistent, "properties": properties}
        self.connect(host, port, self.endpoint.keepalive, **options)

    def publish(
        self,
        topic: str,
        payload: paho.PayloadType = None,
        qos: int = 0,
        retain: bool = False,
        properties: Properties | None = None,
    ) -> paho.MQTTMessageInfo:
        """Keeps to the broker's offer. If that has no QoS 1, the answer to a ping serves as the receipt."""
        topic = escaped(topic, self.endpoint.escape)
        sent = super().publish(topic, payload, min(qos, self.offer.qos), retain and self.offer.retain, properties)
        if qos > self.offer.qos:
            self.ping()
            self._confirmed_by_ping[self.pings_sent] = sent.mid
        return sent

    @contextmanager
    def bundling(self) -> Iterator[None]:
        """Small packets are written together. A write costs as much as all else that is done to send an alarm."""
        self._bundle = bytearray()
        try:
            yield
        finally:
            self._write_bundle()
            self._bundle = None

    def ping(self) -> None:
        """Unlike the keepalive's own, it starts no deadline: on a slow link it may wait long behind a frame."""
        deadline_began = self._ping_t
        self._send_pingreq()
        self._ping_t = deadline_began

    def receive(self) -> Messages:
        """Whatever has arrived, without blocking."""
        messages, (data, end) = Messages(), self._read()
        if data:
            self.bytes_in += len(data)
            self._last_bytes_received = self._heard_at = time.monotonic()
            try:
                self._for_paho += self._splitter.feed(data, messages)
            except MalformedStreamError:
                end = "what it sends is not MQTT"
        pending = getattr(self._sock, "pending", None)  # decrypted bytes, which `poll` cannot see
        self.more = len(data) >= self._budget or bool(pending and pending())
        if messages:
            self._budget = min(max(_BATCH * len(data) // len(messages), _LEAST_BYTES), _MOST_BYTES)
        while self._for_paho and self._sock:
            self.loop_read()
        if end:
            self.abandon(end)
        self.unacknowledged += filter(None, messages.packet_ids)
        return messages

    def acknowledge(self) -> None:
        """Acknowledges every message received so far, in order."""
        if self.unacknowledged and self._sock:
            self._packet_queue(paho.PUBACK, pubacks(self.unacknowledged), 0, 1)
        self.unacknowledged = []

    def responsive(self, now: float) -> bool:
        """Whether the broker is known to be there. Pings a quiet one, as a dead link outlasts a whole keepalive."""
        if now - self._heard_at > _PING_AFTER and not self._ping_t:
            self._send_pingreq()
        return now - self._heard_at < _DOUBT_AFTER

    def leave(self, why: str) -> None:
        """Closes with a DISCONNECT, so that the broker withholds the will."""
        self.end = self.end or why
        self.disconnect()
        self._sock_close()

    def abandon(self, why: str | Exception) -> None:
        """Closes without a DISCONNECT."""
        self.end = self.end or why
        self._sock_close()

    def _read(self) -> tuple[bytes, str | Exception | None]:
        """A batch's bytes, and why the connection ended if it has. TLS and WebSockets give a message at a time."""
        pieces, size, recv = [], 0, super()._sock_recv
        end: str | Exception | None = None
        try:
            while size < self._budget:
                if not (piece := recv(min(_CHUNK, self._budget - size))):
                    end = "the broker closed the connection"
                    break
                pieces.append(piece)
                size += len(piece)
        except BlockingIOError:
            pass
        except OSError as error:
            end = error
        return b"".join(pieces), end

    def _packet_queue(
        self, command: int, packet: bytes | bytearray, mid: int, qos: int, info: paho.MQTTMessageInfo | None = None
    ) -> MQTTErrorCode:
        if self._bundle is None:
            return super()._packet_queue(command, packet, mid, qos, info)
        if len(self._bundle) + len(packet) > _MOST_BUNDLED:
            self._write_bundle()
        self._bundle += packet
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _write_bundle(self) -> None:
        if self._bundle and self._sock:
            super()._packet_queue(paho.PUBLISH, self._bundle, 0, 1)
        self._bundle = bytearray()

    def _send_pingreq(self) -> MQTTErrorCode:
        self.pings_sent += 1
        return super()._send_pingreq()

    def _handle_pingresp(self) -> MQTTErrorCode:
        self.pings_answered += 1
        if packet_id := self._confirmed_by_ping.pop(self.pings_answered, None):
            self.receipts.append((packet_id, Reason(0, "Success")))
        return super()._handle_pingresp()

    def _handle_pubackcomp(self, cmd: Literal["PUBACK", "PUBCOMP"]) -> MQTTErrorCode:
        # Mosquitto answers a message over `message_size_limit` with a code that MQTT 5 does not list for
        # PUBACK, and paho would hang up.
        packet = self._in_packet["packet"]
        if packet[2:3] != bytes([TOO_LARGE]):
            return super()._handle_pubackcomp(cmd)
        return self._do_on_publish(
            int.from_bytes(packet[:2]),
            ReasonCode(PacketTypes.DISCONNECT, identifier=TOO_LARGE),
            _properties(PacketTypes.PUBACK),
        )

    def _sock_recv(self, bufsize: int) -> bytes:
        if not self._for_paho:
            raise BlockingIOError
        data = bytes(self._for_paho[:bufsize])
        del self._for_paho[:bufsize]
        return data

    def _sock_send(self, buf: bytes | bytearray) -> int:
        sent = super()._sock_send(buf)
        self.bytes_out += sent
        return sent

    def _create_socket_connection(self) -> socket.socket:
        proxy = self.endpoint.proxy
        sock = (
            proxy.tunnel(self.host, self.port, self.connect_timeout) if proxy else super()._create_socket_connection()
        )
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an alarm can wait 40 ms
        # With the usual buffer, TCP holds the broker back while a batch gathers, and the rest comes late and in pieces.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER)
        return sock


def _properties(packet_type: int) -> Properties:
    return Properties(packet_type)  # type: ignore[no-untyped-call]


def _note_connack(connection: Any, _: None, flags: paho.ConnectFlags, code: ReasonCode, properties: object) -> None:
    """paho itself follows the broker's keepalive."""
    connection.answer, connection.session_present = Reason.of(code, properties), flags.session_present
    connection.offer = connection.offer.after(connection.answer, properties)
    connection.session_expiry = getattr(properties, "SessionExpiryInterval", connection.session_expiry)
    connection.max_packet = getattr(properties, "MaximumPacketSize", connection.max_packet)
    connection.max_in_flight = getattr(properties, "ReceiveMaximum", connection.max_in_flight)


def _note_end(connection: Any, _: None, flags: paho.DisconnectFlags, code: ReasonCode, properties: object) -> None:
    vague = str(code) == "Unspecified error" and not flags.is_disconnect_packet_from_server
    connection.end = connection.end or ("it broke" if vague else Reason.of(code, properties))


def _note_grant(connection: Any, _: None, packet_id: int, codes: list[ReasonCode], properties: object) -> None:
    connection.grants[packet_id] = [Reason.of(code, properties) for code in codes]


def _note_receipt(connection: Any, _: None, packet_id: int, code: ReasonCode, properties: object) -> None:
    if connection.offer.qos:  # at QoS 0 paho calls this once a message is written, which proves nothing
        connection.receipts.append((packet_id, Reason.of(code, properties)))
