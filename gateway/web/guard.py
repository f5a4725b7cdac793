"""Who may see the page and act on it: the names that it answers to, and the operator's password."""

import hmac
import ipaddress
import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from email.message import Message
from http import HTTPStatus
from urllib.parse import urlsplit

from gateway.errors import UserError
from gateway.names import split_list
from gateway.settings import Settings

log = logging.getLogger(__name__)

_SHORTEST_PASSWORD = 8
_GUESSES, _ALL_GUESSES, _GUESS_PERIOD = 5, 50, 300  # wrong passwords from one address, and from all, in these seconds
# Nobody can register these in public DNS.
_PRIVATE = (".local", ".localhost", ".internal", ".home.arpa")


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(text)
        self.status = status


class Guard:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self._given = {_host_of(each) for each in (*split_list(settings.http_hosts), settings.page_url) if each} - {""}
        self._names = {*self._given, _host_of(settings.http), socket.gethostname().lower()}
        self._password, self._clock = _password_of(settings), clock
        self._lock = threading.Lock()
        self._wrong: deque[tuple[float, str]] = deque(maxlen=_ALL_GUESSES)  # when, and from which address

    @property
    def takes_actions(self) -> bool:
        return self._password is not None

    def check_host(self, headers: Message) -> None:
        """A site that points its own name at this machine could otherwise read the page from a visitor's browser."""
        host = _host_of(headers.get("Host", "localhost"))
        with suppress(ValueError):
            ipaddress.ip_address(host)
            return
        name = host.removesuffix(".")
        if not host or ("." in host and not name.endswith(_PRIVATE) and name not in self._names):
            text = "The gateway does not answer to this name. If it is yours, add it to --http-hosts."
            raise RefusedError(HTTPStatus.FORBIDDEN, text)

    def check_origin(self, headers: Message) -> None:
        """A browser sends another site's JSON only after asking, which the server never answers."""
        if headers.get_content_type() != "application/json":
            raise RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "An action must be sent as application/json.")
        origin = headers.get("Origin")
        # A reverse proxy may have put its own name for the gateway in the Host header.
        own = origin is None or origin.partition("://")[2] == headers.get("Host") or _host_of(origin) in self._given
        if not own or headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            text = "An action must come from the gateway's own page. Behind a proxy, add its name to --http-hosts."
            raise RefusedError(HTTPStatus.FORBIDDEN, text)

    def check_password(self, given: str, address: str) -> None:
        """After too many wrong ones the right one is refused too, or guessing could go on."""
        if self._password is None:
            raise RefusedError(HTTPStatus.FORBIDDEN, "The page is read-only until --operator-password-file is set.")
        with self._lock:
            now = self._clock()
            recent = [source for when, source in self._wrong if now - when < _GUESS_PERIOD]
            if len(recent) >= _ALL_GUESSES or recent.count(address) >= _GUESSES:
                text = f"Too many wrong passwords. Wait {_GUESS_PERIOD // 60} minutes, or use the command line."
                raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, text)
            if not hmac.compare_digest(given.encode(), self._password):
                self._wrong.append((now, address))
                log.warning("Refused an action on the live page: a wrong password from %s.", address)
                raise RefusedError(HTTPStatus.FORBIDDEN, "The password is wrong.")


def _host_of(address: str) -> str:
    """Of a URL or a HOST:PORT; empty if it is neither."""
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def _password_of(settings: Settings) -> bytes | None:
    if settings.operator_password_file:
        password = settings.operator_password_file.read_text("utf-8-sig", "replace").rstrip("\r\n")
    elif settings.operator_password is not None:
        password = settings.operator_password.get_secret_value()
    else:
        return None
    if len(password) < _SHORTEST_PASSWORD or not password.isprintable():
        raise UserError(
            f"The operator's password must be one line of at least {_SHORTEST_PASSWORD} characters, in UTF-8. "
            "Change it in --operator-password-file or PCA_GATEWAY_OPERATOR_PASSWORD."
        )
    return password.encode()
