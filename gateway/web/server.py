"""The HTTP port: metrics, health and readiness. It is read-only."""

import socket
import socketserver
import threading
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector

from gateway.errors import UserError
from gateway.settings import Settings
from gateway.web.metrics import GatewayCollector
from gateway.web.stats import Stats


class WebServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, settings: Settings, stats: Stats) -> None:
        self.id, self.stats, address = settings.id, stats, settings.http
        registry = CollectorRegistry()
        registry.register(GatewayCollector(stats, settings.metrics_devices))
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
        stats = self.server.stats
        alive = stats.alive
        match self.path.partition("?")[0]:
            case "/metrics":
                super().do_GET()
            case "/healthz":
                self._answer(alive, "Alive." if alive else "The service has stopped making progress.")
            case "/readyz":
                self._answer(alive and stats.ready, stats.message)
            case "/":
                self._answer(True, f"pca-gateway {stats.version}, {stats.model}. {stats.message} See /metrics.")
            case _:
                self.send_error(HTTPStatus.NOT_FOUND)

    def _answer(self, good: bool, text: str) -> None:
        self.send_response(HTTPStatus.OK if good else HTTPStatus.SERVICE_UNAVAILABLE)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(text.encode() + b"\n")

    def log_message(self, *_: Any) -> None:
        pass
