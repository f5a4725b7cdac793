"""A private authority, ALPN and an HTTP proxy."""

import ssl
import subprocess
from base64 import b64encode

import pytest

from gateway.errors import UserError
from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link
from gateway.settings import Settings
from tests.support.cloud import ALPN, Cloud
from tests.support.mqtt import Mosquitto, free_port, until
from tests.support.proxy import Tunnels


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Made as mosquitto-tls(7) says, so with no key usage, key identifiers or alternative names."""
    folder = tmp_path_factory.mktemp("keys")
    commands = [
        f"req -new -x509 -days 2 -extensions v3_ca -keyout {name}.key -out {name}.crt -nodes -subj /CN={name}"
        for name in ("ca", "stranger")
    ]
    for name, common_name in (("server", "localhost"), ("client", "gateway")):
        commands += [
            f"genrsa -out {name}.key 2048",
            f"req -out {name}.csr -key {name}.key -new -subj /CN={common_name}",
            f"x509 -req -in {name}.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out {name}.crt -days 2",
        ]
    for command in commands:
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def broker(keys):
    port = free_port()
    tls = [f"cafile {keys}/ca.crt", f"certfile {keys}/server.crt", f"keyfile {keys}/server.key"]
    with Mosquitto(keys, f"listener {port} 127.0.0.1", *tls, "require_certificate true") as broker:
        broker.tls_port = port
        yield broker


@pytest.fixture(autouse=True)
def _as_strict_as_python_3_13(monkeypatch):
    def strict(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    usual = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict)


def problem_of(keys, url, ca="ca.crt", **more):
    """None if it connects."""
    files = {"ca_file": keys / ca, "cert_file": keys / "client.crt", "key_file": keys / "client.key"}
    link = Link(Endpoint.of(Settings(broker=url, **files, **more)), Session("test"), strict=False)
    until(lambda: not link.step() and (link.ready or link.problem))
    link.close()
    return link.problem


def test_a_private_authority_of_the_usual_kind_works_and_is_still_checked(keys, broker):
    url = f"mqtts://localhost:{broker.tls_port}"
    assert problem_of(keys, url) is None
    assert "cannot be trusted" in problem_of(keys, url, ca="stranger.crt")
    assert "mismatch" in problem_of(keys, url.replace("localhost", "127.0.0.1"))


def test_alpn_is_offered(keys, broker):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(keys / "server.crt", keys / "server.key")
    with Cloud(broker.port, tls) as cloud:
        assert problem_of(keys, f"mqtts://localhost:{cloud.port}")
        assert problem_of(keys, f"mqtts://localhost:{cloud.port}", alpn=ALPN) is None


def test_tls_goes_through_a_proxy_with_a_password(keys, broker):
    url = f"mqtts://localhost:{free_port()}"  # where nothing listens, so only the proxy leads to the broker
    with Tunnels(broker.tls_port, f"Basic {b64encode(b'me:s3cret/').decode()}") as proxy:
        assert problem_of(keys, url, proxy=proxy.url.replace("//", "//me:s3cret%2F@")) is None
        assert proxy.requests == [["CONNECT", url.removeprefix("mqtts://")]]
        problem = problem_of(keys, url, proxy=proxy.url.replace("//", "//me:hunter2@"))
    assert f"The proxy {proxy.url} gives no way" in problem
    assert "407" in problem
    assert "hunter2" not in problem


@pytest.mark.parametrize(
    "proxy", ["host:3128", "http://host", "socks5://host:1080", "http://me:123/abc@host:3128", "http://a b:3128"]
)
def test_a_bad_proxy_is_refused_and_not_shown(proxy):
    with pytest.raises(UserError, match="--upstream-proxy must be a URL like") as refusal:
        Endpoint.of(Settings(upstream="mqtt://host", upstream_proxy=proxy), upstream=True)
    assert "abc" not in str(refusal.value)


def test_alpn_without_tls_is_refused():
    with pytest.raises(UserError, match="unencrypted"):
        Endpoint.of(Settings(alpn=ALPN))
