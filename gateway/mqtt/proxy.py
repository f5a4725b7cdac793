"""Reaching a broker through an HTTP proxy, by a CONNECT tunnel."""

import socket
from base64 import b64encode
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from typing import Self
from urllib.parse import unquote, urlsplit

from gateway.errors import UserError


class TunnelError(OSError):
    """The proxy could not be reached, or did not open the tunnel."""


@dataclass(frozen=True)
class HttpProxy:
    host: str
    port: int
    credentials: str | None = field(repr=False)  # user:password

    def __str__(self) -> str:
        """The URL without credentials."""
        return f"http://{address(self.host, self.port)}"

    @classmethod
    def parse(cls, text: str, flag: str) -> Self:
        try:
            url = urlsplit(text)
            host, port = (url.hostname or "").encode("idna").decode(), url.port
            if url.scheme != "http" or not host or not port or url.path.strip("/") or url.query or url.fragment:
                raise ValueError
            HTTPConnection(host, port)  # checks the name, and does not connect
        except (ValueError, HTTPException):
            # The URL is not repeated, since it may hold a password.
            raise UserError(
                f"{flag} must be a URL like http://host:3128 or http://user:password@host:3128. "
                "In a password, write / ? # as %2F %3F %23."
            ) from None
        return cls(host, port, unquote(f"{url.username}:{url.password or ''}") if url.username else None)

    def tunnel(self, host: str, port: int, timeout: float) -> socket.socket:
        """A socket that leads to `host`. The proxy looks the name up, since a plant's own DNS often cannot."""
        name = host.encode("idna").decode()
        headers = {"Host": address(name, port)}
        if self.credentials:
            headers["Proxy-Authorization"] = f"Basic {b64encode(self.credentials.encode()).decode()}"
        try:
            with closing(HTTPConnection(self.host, self.port, timeout)) as http:
                http.set_tunnel(name, port, headers)
                http.connect()
                tunnel: socket.socket = http.sock.dup()
                return tunnel
        except (OSError, HTTPException) as error:
            raise TunnelError(getattr(error, "strerror", None) or str(error)) from None


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
