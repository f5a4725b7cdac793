"""A TCP proxy on loopback that can cut a link, or leave it open and dead."""

import socket
import threading
from contextlib import suppress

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
                if self.mode == "down" or far.connect_ex(("127.0.0.1", self._target)):
                    _end(near, far)
                    continue
                self._sockets += [near, far]
                for source, sink, lossy in ((near, far, ("dead", "deaf")), (far, near, ("dead", "mute"))):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink, lossy), daemon=True).start()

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


def _end(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
