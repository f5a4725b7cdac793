"""The HTTP port: the live page, metrics, health and readiness. It is read-only."""

import gzip
import socket
import socketserver
import threading
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.exposition import gzip_accepted

from gateway.errors import UserError
from gateway.health import Health
from gateway.settings import Settings
from gateway.web import PAGE_FOLDER
from gateway.web.live import live_document
from gateway.web.metrics import GatewayCollector
from gateway.web.stats import Stats

_PAGE = {
    "/": ("index.html", "text/html"),
    **{f"/{name}": (name, "text/css") for name in ("base.css", "live.css")},
    **{f"/{name}": (name, "text/javascript") for name in ("chart.js", "live.js")},
}
_WORTH_COMPRESSING = 1000  # bytes


class WebServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, settings: Settings, stats: Stats, health: Health) -> None:
        self.id, self.stats, self.health, address = settings.id, stats, health, settings.http
        registry = CollectorRegistry()
        registry.register(GatewayCollector(stats, health, settings.metrics_devices))
        ProcessCollector(registry=registry)
        try:
            url = urlsplit(f"//{address}")
            host, port = url.hostname, url.port
        except ValueError:
            host = port = None
        if not host or port is None:
            raise UserError(f"--http must be HOST:PORT, such as 127.0.0.1:9883; got {address!r}.")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler.factory(registry))
        except OSError as error:
            raise UserError(f"Cannot serve HTTP on {address}: {error.strerror}. Choose another with --http.") from None
        self.url = f"http://{address.rpartition(':')[0]}:{self.server_address[1]}"
        self.thread = threading.Thread(target=self.serve_forever, name="http", daemon=True)
        self.thread.start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(MetricsHandler):
    server: WebServer
    timeout = 10

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # a scraper that gives up is not worth a traceback

    def do_GET(self) -> None:  # noqa: N802
        stats, health = self.server.stats, self.server.health
        (_, message), (path, _, query) = health.verdict, self.path.partition("?")
        match path:
            case "/metrics":
                super().do_GET()
            case "/healthz":
                self._answer(health.alive, "Alive." if health.alive else message)
            case "/readyz":
                self._answer(health.alive and health.ready, message)
            case "/live.json":
                self._send(live_document(stats, health, self.server.id, dict(parse_qsl(query))), "application/json")
            case _ if path in _PAGE:
                name, content_type = _PAGE[path]
                self._send((PAGE_FOLDER / name).read_bytes(), content_type)
            case _:
                self.send_error(HTTPStatus.NOT_FOUND)

    def _answer(self, good: bool, text: str) -> None:
        self._send(text.encode() + b"\n", "text/plain", HTTPStatus.OK if good else HTTPStatus.SERVICE_UNAVAILABLE)

    def _send(self, body: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        if len(body) > _WORTH_COMPRESSING and gzip_accepted(self.headers.get("Accept-Encoding", "")):
            body = gzip.compress(body, compresslevel=3)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", "default-src 'self'; img-src data:")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass
