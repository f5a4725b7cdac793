"""TLS, WebSockets and passwords."""

import subprocess

import pytest
import trustme

from gateway.demo.broker import embedded_broker
from tests.support.data import readings_of
from tests.support.mqtt import accepts, free_port, until
from tests.support.service import messages_of

SECRET = "s3cret p@ss"


@pytest.fixture
def guarded(start_broker, tmp_path):
    """A broker with a port for each way in; its main port is open, for the test's own client."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.issue_cert("gateway.example").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    (tmp_path / "secret").write_text(SECRET + "\r\n")
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "passwords", "plant", SECRET], check=True)
    tls = [f"cafile {tmp_path}/ca.pem", f"certfile {tmp_path}/server.pem", f"keyfile {tmp_path}/server.pem"]
    listeners = {
        "tls": tls,
        "mutual": [*tls, "require_certificate true"],
        "ws": ["protocol websockets", "socket_domain ipv4"],
        "wss": ["protocol websockets", "socket_domain ipv4", *tls],
    }
    ports = {name: free_port() for name in listeners}
    lines = [line for name, own in listeners.items() for line in (f"listener {ports[name]} 127.0.0.1", *own)]
    broker = start_broker(f"password_file {tmp_path}/passwords", *lines)
    until(lambda: all(map(accepts, ports.values())))
    broker.ports = ports | {"plain": broker.port}
    return broker


def expand(flags, broker):
    return flags.format(**broker.ports).split()


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ("--broker mqtts://127.0.0.1:{tls} --ca-file ca.pem --username plant --password-file secret", {}),
        ("--broker mqtts://127.0.0.1:{mutual} --ca-file ca.pem --cert-file client.pem", {}),
        ("--broker ws://plant@127.0.0.1:{ws}", {"PCA_GATEWAY_PASSWORD": SECRET}),
        ("--broker wss://plant:s3cret%20p%40ss@127.0.0.1:{wss} --ca-file ca.pem", {}),
    ],
)
def test_each_way_in_carries_readings_and_shows_no_password(guarded, start_service, array, flags, env):
    client = guarded.client("pca/#")
    service = start_service(*expand(flags, guarded), "--flush", 0.2, env=env)
    client.publish_all(messages_of(readings_of(array.sample(2000))))
    service.reaches("readings_sent_total", 2000)
    shown = [service.get(path)[1] for path in ("/metrics", "/readyz", "/")]
    service.stop()
    assert not any("s3cret" in text for text in [*shown, service.log, *map(repr, client.payloads("#"))])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--broker mqtt://plant:hunter2@127.0.0.1:{plain}", "Check the user name and password"),
        ("--broker mqtt://plant:hunter2@127.0.0.1:{plain} --mqtt-version 3.1.1", "Check the user name and password"),
        ("--broker mqtts://127.0.0.1:{tls}", "cannot be trusted"),
        ("--broker mqtts://localhost:{tls} --ca-file ca.pem", "Hostname mismatch"),
        ("--broker mqtts://127.0.0.1:{mutual} --ca-file ca.pem", "client certificate"),
        ("--broker mqtts://127.0.0.1:{plain}", "Check that the port speaks mqtts"),
        ("--broker mqtt://127.0.0.1:{tls}", "Check that the port speaks mqtt"),
        ("--broker mqtt://127.0.0.1:{plain} --ca-file ca.pem", "unencrypted"),
        ("--broker mqtts://127.0.0.1:{tls} --ca-file secret", "must be a PEM file"),
    ],
)
def test_a_wrong_way_in_names_the_cause(guarded, start_service, flags, cause):
    service = start_service(*expand(flags, guarded), ready=False)
    until(lambda: cause in service.log, explain=lambda: service.log)
    assert "hunter2" not in service.log
    assert "Traceback" not in service.log


def test_a_wrong_upstream_password_does_not_stop_local_alarms(guarded, broker, start_service):
    service = start_service("--broker", broker.url, "--upstream", f"mqtt://plant:hunter2@127.0.0.1:{guarded.port}")
    service.logs("--upstream-username")
    assert service.get("/readyz")[0] == 200


def test_a_broker_without_mqtt_5_leads_to_the_right_flag(start_service):
    with embedded_broker() as url:
        service = start_service("--broker", url, ready=False)
        until(lambda: "--mqtt-version 3.1.1" in service.log, explain=lambda: service.log)
        service.kill()
