"""An HTTP listener that cannot starve scoring: its connections, their time and its share of the CPU are bounded."""

import io
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import LineTooLong
from typing import Any

from gateway.web.guard import RefusedError

MOST_CONNECTIONS = 64
ASKING, ANSWERING = 10.0, 60.0  # seconds for the whole request to arrive, and then for the whole answer to leave
_LONGEST_HEAD = 64_000  # bytes
_CPU_SHARE, _CPU_BURST = 0.25, 2.0  # of one core; and the seconds of it that may be spent at once
_SETUP = 0.0003  # seconds of CPU that a connection costs before its thread can count them


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024  # these wait in the kernel, and cost the process nothing

    def __init__(self, address: tuple[str, int], handler: Any) -> None:
        self._lock = threading.Lock()
        self._places = threading.Semaphore(MOST_CONNECTIONS)
        self._queue = threading.Semaphore(MOST_CONNECTIONS // 2)  # for costly work; the rest stay free for the cheap
        # Each connection with its deadline, oldest first.
        self._asking: dict[socket.socket, float] = {}
        self._answering: dict[socket.socket, float] = {}
        self._paid_at = 0.0  # when the share will have made up for all the CPU time so far
        super().__init__(address, handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        """With no place free, the client that has been slowest to ask gives way. So a health check gets in."""
        self._wait_for_share()
        if not self._places.acquire(blocking=False):
            with self._lock:
                if slowest := next(iter(self._asking or self._answering), None):
                    self._cut(slowest)
            if not self._places.acquire(timeout=1):
                self.close_request(request)
                return
        with self._lock:
            self._asking[request] = time.monotonic() + ASKING
        self._spend(_SETUP)
        super().process_request(request, client_address)

    def asked(self, request: socket.socket) -> None:
        """The handler calls this once it has the whole request."""
        with self._lock:
            if self._asking.pop(request, None):
                self._answering[request] = time.monotonic() + ANSWERING

    @contextmanager
    def in_turn(self, lock: threading.Lock) -> Iterator[None]:
        """For costly work. One thread does it at a time, and only within the share."""
        if not self._queue.acquire(blocking=False):
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "The gateway has too many requests. Try again shortly.")
        began = time.thread_time()
        try:
            with lock:
                self._wait_for_share()
                yield
        finally:
            self._spend(time.thread_time() - began)
            self._queue.release()

    def service_actions(self) -> None:
        """A socket's own timeout would not do, as it starts again with each byte."""
        now = time.monotonic()
        with self._lock:
            for request, deadline in [*self._asking.items(), *self._answering.items()]:
                if now > deadline:
                    self._cut(request)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._cut(request)
        self.close_request(request)
        self._places.release()

    def _cut(self, request: socket.socket) -> None:
        """Its thread then finds the connection ended, and closes it."""
        self._asking.pop(request, None)
        self._answering.pop(request, None)
        with suppress(OSError):
            request.shutdown(socket.SHUT_RDWR)

    def _spend(self, seconds: float) -> None:
        with self._lock:
            self._paid_at = max(self._paid_at, time.monotonic()) + seconds / _CPU_SHARE

    def _wait_for_share(self) -> None:
        if (wait := self._paid_at - _CPU_BURST / _CPU_SHARE - time.monotonic()) > 0:
            time.sleep(wait)


class LimitedReader(io.BufferedReader):
    """`http.server` limits each header, and would still take six megabytes of them from each client."""

    _taken = 0

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        self._taken += len(line)
        if self._taken > _LONGEST_HEAD and self._taken > len(line):  # it refuses a long first line itself
            raise LineTooLong("the headers")
        return line
