"""A real SMTP server and a webhook on loopback, which keep what they are sent. Either can be down for a while."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support.mqtt import free_port

SECRET = "s3cr3t-t0ken"


class _Inbox:
    def __init__(self, up=True):
        self.port, self.messages, self._server = free_port(), [], None
        if up:
            self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._server:
            self.stop()


class Webhook(_Inbox):
    """It answers with `status`, and only while `answering` is set."""

    def __init__(self, up=True):
        self.status, self.answering, self.requests = 200, threading.Event(), 0
        self.answering.set()
        super().__init__(up)
        self.url = f"json://ann:{SECRET}@127.0.0.1:{self.port}/hook/{SECRET}"

    def start(self):
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                hook.requests += 1
                hook.answering.wait(60)
                if (status := hook.status) == 200:
                    hook.messages.append(body)
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
        self._server = None


class Mailbox(_Inbox):
    """It refuses mail for `nobody`."""

    def __init__(self, up=True):
        super().__init__(up)
        self.url = f"mailto://127.0.0.1:{self.port}?from=gateway@plant.example&to=ann@plant.example"

    def start(self):
        self._server = Controller(self, "127.0.0.1", self.port, server_hostname="mail", ready_timeout=60)
        self._server.start()

    def stop(self):
        self._server.stop()
        self._server = None

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"
