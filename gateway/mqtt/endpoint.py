"""Where a broker is and how to get in: its URL, credentials and TLS."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import SplitResult, unquote, urlsplit

from gateway.errors import UserError
from gateway.mqtt.proxy import HttpProxy, address
from gateway.settings import Settings

_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    nodes: tuple[tuple[str, int], ...]  # hosts and ports; several if the broker is a cluster
    path: str  # of a WebSocket
    mqtt5: bool
    keepalive: int
    username: str | None
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None
    proxy: HttpProxy | None
    flags: str  # how this broker's flags begin, for advice in messages
    escape: str  # characters that the broker does not take in a topic

    def __str__(self) -> str:
        """The URL without credentials."""
        return f"{self.scheme}://{','.join(address(*node) for node in self.nodes)}"

    def leads_to(self, other: Self) -> bool:
        """Whether it is the same broker. One address may serve several, told apart by path or by user."""
        return (str(self), self.path) == (str(other), other.path) and self.username in (None, other.username)

    @classmethod
    def of(cls, settings: Settings, upstream: bool = False) -> Self:
        flag, flags = ("--upstream", "--upstream-") if upstream else ("--broker", "--")

        def setting(name: str) -> Any:
            return getattr(settings, f"upstream_{name}" if upstream else name)

        try:
            url, nodes = _parse(settings.upstream or "" if upstream else settings.broker)
        except (KeyError, ValueError):
            # The URL is not repeated, since it may hold a password.
            raise UserError(
                f"{flag} must be a URL like mqtt://host:1883, starting with {', '.join(_PORTS)}. "
                "For a cluster, write mqtt://host1:1883,host2:1883. "
                f"Give a password with {flags}password-file; in a URL, write its / ? # as %2F %3F %23."
            ) from None

        username = setting("username") or (url.username and unquote(url.username)) or None
        password = url.password and unquote(url.password)
        if setting("password_file"):
            password = setting("password_file").read_text("utf-8-sig", "replace").rstrip("\r\n")
        elif setting("password"):
            password = setting("password").get_secret_value()
        if password and not username:
            raise UserError(f"There is a password for {flag} but no user name. Add {flags}username.")

        for_tls = [setting(name) for name in ("ca_file", "cert_file", "key_file", "alpn")]
        secure = url.scheme in ("mqtts", "wss")
        if any(for_tls) and not secure:
            raise UserError(f"{flag} has TLS settings, but {url.scheme}:// is unencrypted. Use {url.scheme}s://.")
        tls = _tls_context(flags, *for_tls) if secure else None
        proxy = HttpProxy.parse(setting("proxy"), f"{flags}proxy") if setting("proxy") else None
        path = (url.path or "/mqtt") + (f"?{url.query}" if url.query else "")
        mqtt5 = setting("mqtt_version") == "5"
        return cls(
            url.scheme, nodes, path, mqtt5, settings.keepalive, username, password, tls, proxy, flags, settings.escape
        )


def _parse(text: str) -> tuple[SplitResult, tuple[tuple[str, int], ...]]:
    """The URL as far as its first node, and every node."""
    # No @ may follow the hosts: in user:12/34@host, the start of the password would pass for a port, and be logged.
    if not (parts := re.fullmatch(r"([^/]*//(?:[^/?#]*@)?)([^/?#@]*)([^@]*)", text)):
        raise ValueError
    urls = [urlsplit(parts[1] + node.strip() + parts[3]) for node in parts[2].split(",")]
    if not all((url.hostname or "").encode("idna") and not url.netloc.endswith(":") for url in urls):
        raise ValueError
    usual_port = _PORTS[urls[0].scheme]
    return urls[0], tuple((url.hostname or "", url.port or usual_port) for url in urls)


def _tls_context(
    flags: str, ca: Path | None = None, cert: Path | None = None, key: Path | None = None, alpn: str | None = None
) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise UserError(f"Cannot use {flags}ca-file {ca}: {error.strerror}. It must be a PEM file.") from None
    # Python 3.13 also demands extensions that certificates made as in mosquitto-tls(7) lack. Without that demand the
    # signatures, dates and host name are still checked, as in earlier Pythons.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if alpn:
        context.set_alpn_protocols([alpn])
    if key and not cert:
        raise UserError(f"{flags}key-file needs {flags}cert-file as well.")
    if cert:
        try:
            context.load_cert_chain(cert, key, password="")  # without it, OpenSSL would prompt
        except OSError as error:
            raise UserError(
                f"Cannot use {flags}cert-file {cert} with the key in {key or cert}: {error.strerror}. "
                "They must be a matching pair in PEM, with no passphrase."
            ) from None
    return context
