"""Why a connection failed, in words that name the cause and the remedy."""

import ssl
from dataclasses import dataclass, replace

from paho.mqtt.client import WebsocketConnectionError

from gateway.mqtt.answers import Reason
from gateway.mqtt.client import Connection
from gateway.mqtt.proxy import TunnelError
from gateway.names import printable

_DAY = 86_400  # seconds


@dataclass(frozen=True)
class ConnectionProblem:
    text: str
    mistake: bool = False  # a setting is wrong, so trying again soon will not help


def never_connected(connection: Connection, worked_before: bool) -> ConnectionProblem:
    """`worked_before` says that these same settings have made a connection."""
    # Of a cluster, only the node that was tried.
    endpoint = replace(connection.endpoint, nodes=((connection.host, connection.port),))
    end, flags = connection.end, endpoint.flags
    version = f"{flags}mqtt-version {'3.1.1' if endpoint.mqtt5 else '5'}"
    if answer := connection.answer:
        if answer.name in ("Bad user name or password", "Not authorized"):
            advice = f"Check the user name and password ({flags}username, {flags}password-file)."
        elif answer.name == "Unsupported protocol version":
            advice = f"Try {version}."
        elif answer.name == "Client identifier not valid":
            advice = f"If it does not accept the client id {connection.session.client_id}, try a shorter --id."
            if not endpoint.mqtt5:  # which has no code for Mosquitto's max_keepalive
                advice = f"It may not allow a keepalive of {endpoint.keepalive} s; try a lower --keepalive. {advice}"
        else:
            return ConnectionProblem(f"The broker at {endpoint} refused the connection: {answer}. See its log.")
        return ConnectionProblem(f"The broker at {endpoint} refused the connection: {answer}. {advice}", mistake=True)
    if isinstance(end, TunnelError):
        return ConnectionProblem(
            f"The proxy {endpoint.proxy} gives no way to {endpoint}: {printable(str(end)[:200])}. "
            f"Check {flags}proxy and its password, and that the proxy allows CONNECT to port {connection.port}."
        )
    if isinstance(end, ssl.SSLCertVerificationError):
        return ConnectionProblem(
            f"The certificate of {endpoint} cannot be trusted: {end.verify_message.rstrip('.')}. "
            f"Give its authority with {flags}ca-file, use a host name that it states, and check this machine's clock.",
            mistake=True,
        )
    if isinstance(end, ssl.SSLError) and "ALERT" in (reason := str(end.reason)):
        return ConnectionProblem(
            f"The broker at {endpoint} refused the TLS handshake ({reason}). "
            f"Check the client certificate ({flags}cert-file, {flags}key-file), and any {flags}alpn.",
            mistake=True,
        )
    if isinstance(end, WebsocketConnectionError):
        return ConnectionProblem(f"{endpoint} did not accept a WebSocket. Check the URL's port and path.")
    if isinstance(end, OSError) and not isinstance(end, ssl.SSLError | ConnectionResetError | BrokenPipeError):
        return ConnectionProblem(f"Cannot reach {endpoint}: {end.strerror or end}. Is the broker running?")
    text = f"{endpoint} did not answer as an MQTT broker ({end})."
    if worked_before:
        return ConnectionProblem(
            f"{text} It may be starting, or its cluster may have no leader yet. If this lasts, see its log."
        )
    checks = [f"that the port speaks {endpoint.scheme}"]
    if endpoint.tls:
        checks.append(f"whether it wants a client certificate ({flags}cert-file)")
    if endpoint.scheme == "mqtts" and connection.port == 443:
        checks.append(f"whether it wants a protocol name ({flags}alpn)")
    if connection.session.will and not endpoint.mqtt5:
        checks.append("that it offers retained messages and QoS 1, which only MQTT 5 can do without")
    if len(connection.endpoint.nodes) > 1:
        checks.append("that its cluster has a leader")
    if endpoint.mqtt5:  # an old broker hangs up on MQTT 5, but a new one would refuse 3.1.1 in words
        checks.append(f"its protocol version: try {version}")
    return ConnectionProblem(f"{text} Check {', and '.join(checks)}.")


def shortcomings(connection: Connection, subscribes: bool) -> list[str]:
    """What this broker has said that it lacks, and what follows from that."""
    found, broker = [], connection.endpoint
    if not connection.offer.qos:
        found.append(
            f"{broker} offers only QoS 0. A message counts as delivered once the broker has read it, but the broker "
            "need not keep it for a subscriber that is away, and cannot report a refusal. Allow QoS 1 there."
        )
    if not connection.offer.retain:
        found.append(
            f"{broker} retains no messages, so a subscriber that comes later gets no status, states or models. "
            "Start reconstruct before the gateway, or give it the model's file."
        )
    if subscribes and connection.session.persistent and connection.session_expiry < _DAY:
        found.append(f"{broker} keeps a session for only {connection.session_expiry} s. A longer stop loses messages.")
    return found


def lost(connection: Connection, brief_in_a_row: int) -> ConnectionProblem:
    text = f"Lost the connection to {connection.endpoint}: {connection.end}."
    twin = f"using the client id {connection.session.client_id}; give each gateway its own --id."
    if isinstance(connection.end, Reason) and connection.end.name == "Session taken over":
        return ConnectionProblem(f"{text} Another program is {twin}")
    if brief_in_a_row >= 3:  # some brokers evict a client without saying why
        text += " It keeps ending within seconds."
        return ConnectionProblem(f"{text} The broker may forbid a topic, or another program may be {twin}")
    return ConnectionProblem(text)
