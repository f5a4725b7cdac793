"""A TCP proxy on loopback that can cut a link, or leave it open and dead; and an HTTP proxy."""

import socket
import threading
from contextlib import suppress
from http.client import parse_headers

from tests.support.mqtt import free_port


class Proxy:
    """`mode` is "open", "down" (hangs up), or swallows bytes: "deaf" to the target, "mute" from it, "dead" both."""

    def __init__(self, target):
        self._target = target
        self.mode = "open"
        self._sockets = []
        self.carried = 0  # bytes, both ways
        self._server = socket.create_server(("127.0.0.1", free_port()))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, mode="open"):
        """Ends the present connections; `mode` applies to later ones."""
        self.mode = mode
        while self._sockets:
            _end(self._sockets.pop())

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._server.accept()
                far = socket.socket()
                if self.mode == "down" or not self._admit(near) or far.connect_ex(("127.0.0.1", self._target)):
                    _end(near, far)
                    continue
                self._sockets += [near, far]
                for source, sink, lossy in ((near, far, ("dead", "deaf")), (far, near, ("dead", "mute"))):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink, lossy), daemon=True).start()

    def _admit(self, near):
        return True

    def _pump(self, source, sink, lossy):
        broken = False  # a stream with a hole in it never recovers
        with suppress(OSError):
            while data := source.recv(65536):
                broken |= self.mode in lossy
                if not broken:
                    self.carried += len(data)
                    sink.sendall(data)
        if not broken:
            _end(source, sink)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _end(self._server)
        self.cut()


class Tunnels(Proxy):
    """An HTTP proxy that leads every CONNECT with the right `authorization` to its one target."""

    def __init__(self, target, authorization):
        self._authorization, self.requests = authorization, []
        super().__init__(target)
        self.url = self.url.replace("mqtt", "http")

    def _admit(self, near):
        with near.makefile("rb", buffering=0) as request:
            self.requests.append(request.readline().decode().split()[:2])
            allowed = parse_headers(request)["Proxy-Authorization"] == self._authorization
        near.sendall(b"HTTP/1.1 %s\r\n\r\n" % (b"200 OK" if allowed else b"407 Proxy Authentication Required"))
        return allowed


def _end(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
