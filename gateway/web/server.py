"""The HTTP port: the live page with its documents and actions, metrics, health and readiness."""

import gzip
import socket
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder, gzip_accepted
from pydantic import ValidationError
from pydantic_core import to_json

from gateway.errors import UserError, explain
from gateway.health import Health
from gateway.settings import Settings
from gateway.web.actions import LONGEST_BODY, carry_out
from gateway.web.assets import chart_script, chart_style, page_file
from gateway.web.chart import chart_document
from gateway.web.faults import export, past_faults
from gateway.web.guard import Guard, RefusedError
from gateway.web.listener import LimitedReader, Listener
from gateway.web.live import live_document
from gateway.web.metrics import GatewayCollector
from gateway.web.query import Query
from gateway.web.stats import Stats

_MODULES = ("live.js", "common.js", "summary.js", "lists.js", "detail.js", "actions.js")
_PAGE: dict[str, tuple[Callable[[], str], str]] = {
    "/": (partial(page_file, "index.html"), "text/html"),
    "/plot.css": (chart_style, "text/css"),
    "/live.css": (partial(page_file, "live.css"), "text/css"),
    "/plot.js": (chart_script, "text/javascript"),
    **{f"/{name}": (partial(page_file, name), "text/javascript") for name in _MODULES},
}
_DOCUMENTS = ("/live.json", "/past.json", "/chart.json")
_WORTH_COMPRESSING = 1000  # bytes


class WebServer(Listener):
    def __init__(self, settings: Settings, stats: Stats, health: Health) -> None:
        self.settings, self.stats, self.health, address = settings, stats, health, settings.http
        self.guard, self.registry = Guard(settings), CollectorRegistry()
        self.registry.register(GatewayCollector(stats, health, settings.metrics_devices))
        ProcessCollector(registry=self.registry)
        self.turns = defaultdict[str, threading.Lock](threading.Lock)  # by path, so that a chart holds up no scrape
        try:
            url = urlsplit(f"//{address}")
            host, port = url.hostname, url.port
        except ValueError:
            host = port = None
        if not host or port is None:
            raise UserError(f"--http must be HOST:PORT, such as 127.0.0.1:9883; got {address!r}.")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UserError(f"Cannot serve HTTP on {address}: {error.strerror}. Choose another with --http.") from None
        self.url = f"http://{address.rpartition(':')[0]}:{self.server_address[1]}"
        self.thread = threading.Thread(target=self.serve_forever, name="http", daemon=True)
        self.thread.start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def document(self, path: str, query: Query) -> dict[str, object]:
        board = self.stats.board
        if path == "/live.json":
            return live_document(self.stats, self.health, self.settings, query) | {"acts": self.guard.takes_actions}
        if not board.history:
            raise UserError("The gateway is starting.")
        if path == "/past.json":
            return past_faults(board, self.settings.state, query)
        return chart_document(board, board.history, self.settings, query)


class _Handler(BaseHTTPRequestHandler):
    server: WebServer

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self.rfile = LimitedReader(self.connection.makefile("rb", buffering=0))

    def handle(self) -> None:
        with suppress(OSError):  # a client that gives up, or is cut off, is not worth a traceback
            try:
                super().handle()
            except RefusedError as error:
                self._send(f"{error}\n".encode(), "text/plain", error.status)

    def do_GET(self) -> None:
        server, (path, _, query) = self.server, self.path.partition("?")
        server.asked(self.connection)
        health, (_, message) = server.health, server.health.verdict
        # Scrapers and health checks may use any name. Only a browser, which says its language, can be led here.
        if path not in ("/metrics", "/healthz", "/readyz") or "Accept-Language" in self.headers:
            server.guard.check_host(self.headers)
        if path == "/healthz":
            self._answer(health.alive, "Alive." if health.alive else message)
        elif path == "/readyz":
            self._answer(health.alive and health.ready, message)
        elif path in ("/metrics", "/alarms.csv", *_DOCUMENTS, *_PAGE):
            with server.in_turn(server.turns[path]):
                body, content_type = self._content(path, parse_qsl(query))
                if compressed := len(body) > _WORTH_COMPRESSING and gzip_accepted(self.headers["Accept-Encoding"]):
                    body = gzip.compress(body, compresslevel=3)
            self._send(body, content_type, compressed=compressed)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        server, length = self.server, self.headers.get("Content-Length", "")
        if not (length.isdecimal() and len(length) < 10 and int(length) <= LONGEST_BODY):
            text = f"An action needs a Content-Length of at most {LONGEST_BODY} bytes."
            raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, text)
        body = self.rfile.read(int(length))
        server.asked(self.connection)
        if self.path != "/action":
            raise RefusedError(HTTPStatus.NOT_FOUND, "Actions go to /action.")
        server.guard.check_host(self.headers)
        server.guard.check_origin(self.headers)
        self._answer(
            True, carry_out(body, self.client_address[0], server.guard, server.stats.board, server.settings.state)
        )

    def _content(self, path: str, fields: list[tuple[str, str]]) -> tuple[bytes, str]:
        server = self.server
        if path in _PAGE:
            read, content_type = _PAGE[path]
            return read().encode(), content_type
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers["Accept"])
            names = [value for name, value in fields if name == "name[]"]
            return encode(server.registry.restricted_registry(names) if names else server.registry), content_type
        try:
            query = Query.model_validate(dict(fields))
            if path == "/alarms.csv":
                return export(server.settings.state, query), "text/csv"
            return to_json(server.document(path, query), inf_nan_mode="null"), "application/json"
        except ValidationError as error:
            raise RefusedError(HTTPStatus.BAD_REQUEST, f"Bad address: {explain(error)}.") from None
        except UserError as error:
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from None

    def _answer(self, good: bool, text: str) -> None:
        self._send(text.encode() + b"\n", "text/plain", HTTPStatus.OK if good else HTTPStatus.SERVICE_UNAVAILABLE)

    def _send(
        self, body: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK, compressed: bool = False
    ) -> None:
        # A page that can act must not be framed by another, which could trick its user into a click.
        framing = "; frame-ancestors 'self'" if self.server.guard.takes_actions else ""
        self.send_response(status)
        if compressed:
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", content_type if ";" in content_type else f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", f"default-src 'self'; img-src data:; form-action 'none'{framing}")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass
