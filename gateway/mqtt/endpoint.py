"""Where a broker is and how to get in: its URL, credentials and TLS."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from gateway.errors import UserError
from gateway.settings import Settings

_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int
    path: str  # of a WebSocket
    mqtt5: bool
    keepalive: int
    username: str | None
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None
    flags: str  # how this broker's flags begin, for advice in messages

    def __str__(self) -> str:
        """The URL without credentials."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"

    @classmethod
    def of(cls, settings: Settings, upstream: bool = False) -> Self:
        flag, flags = ("--upstream", "--upstream-") if upstream else ("--broker", "--")

        def setting(name: str) -> Any:
            return getattr(settings, f"upstream_{name}" if upstream else name)

        try:
            url = urlsplit(settings.upstream or "" if upstream else settings.broker)
            port = url.port or _PORTS.get(url.scheme)
            valid = url.scheme in _PORTS and (url.hostname or "").encode("idna")
        except ValueError:
            valid = False
        # The URL is not repeated, since it may hold a password.
        if not valid or not url.hostname or not port:
            raise UserError(f"{flag} must be a URL like mqtt://host:1883, starting with {', '.join(_PORTS)}.")

        username = setting("username") or (url.username and unquote(url.username)) or None
        password = url.password and unquote(url.password)
        if setting("password_file"):
            password = setting("password_file").read_text("utf-8-sig", "replace").rstrip("\r\n")
        elif setting("password"):
            password = setting("password").get_secret_value()
        if password and not username:
            raise UserError(f"There is a password for {flag} but no user name. Add {flags}username.")

        files = [setting(name) for name in ("ca_file", "cert_file", "key_file")]
        secure = url.scheme in ("mqtts", "wss")
        if any(files) and not secure:
            raise UserError(f"{flag} has certificate files, but {url.scheme}:// is unencrypted. Use {url.scheme}s://.")
        tls = _tls_context(flags, *files) if secure else None
        path = (url.path or "/mqtt") + (f"?{url.query}" if url.query else "")
        mqtt5 = setting("mqtt_version") == "5"
        return cls(url.scheme, url.hostname, port, path, mqtt5, settings.keepalive, username, password, tls, flags)


def _tls_context(
    flags: str, ca: Path | None = None, cert: Path | None = None, key: Path | None = None
) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise UserError(f"Cannot use {flags}ca-file {ca}: {error.strerror}. It must be a PEM file.") from None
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
