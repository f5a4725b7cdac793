"""Why a connection failed, in words that name the cause and the remedy."""

import ssl
from dataclasses import dataclass, replace

from paho.mqtt.client import WebsocketConnectionError

from gateway.mqtt.client import Connection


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
    if connection.answer is not None:
        answer = str(connection.answer)
        if answer in ("Bad user name or password", "Not authorized"):
            advice = f"Check the user name and password ({flags}username, {flags}password-file)."
        elif answer == "Unsupported protocol version":
            advice = f"Try {version}."
        elif answer == "Client identifier not valid":
            advice = f"It does not accept {connection.session.client_id}; try a shorter --id."
        else:
            return ConnectionProblem(f"The broker at {endpoint} refused the connection: {answer}. See its log.")
        return ConnectionProblem(f"The broker at {endpoint} refused the connection: {answer}. {advice}", mistake=True)
    if isinstance(end, ssl.SSLCertVerificationError):
        return ConnectionProblem(
            f"The certificate of {endpoint} cannot be trusted: {end.verify_message.rstrip('.')}. "
            f"Give its authority with {flags}ca-file, use a host name that it states, and check this machine's clock.",
            mistake=True,
        )
    if isinstance(end, ssl.SSLError) and "ALERT" in (reason := str(end.reason)):
        return ConnectionProblem(
            f"The broker at {endpoint} refused the TLS handshake ({reason}). "
            f"Check the client certificate ({flags}cert-file, {flags}key-file).",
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
    if len(connection.endpoint.nodes) > 1:
        checks.append("that its cluster has a leader")
    if endpoint.mqtt5:  # an old broker hangs up on MQTT 5, but a new one would refuse 3.1.1 in words
        checks.append(f"its protocol version: try {version}")
    return ConnectionProblem(f"{text} Check {', and '.join(checks)}.")


def lost(connection: Connection, brief_in_a_row: int) -> ConnectionProblem:
    text = f"Lost the connection to {connection.endpoint}: {connection.end}."
    twin = f"using the client id {connection.session.client_id}; give each gateway its own --id."
    if connection.end == "Session taken over":
        return ConnectionProblem(f"{text} Another program is {twin}")
    if brief_in_a_row >= 3:  # some brokers evict a client without saying why
        text += " It keeps ending within seconds."
        return ConnectionProblem(f"{text} The broker may forbid a topic, or another program may be {twin}")
    return ConnectionProblem(text)
