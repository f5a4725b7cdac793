"""Listening without publishing. What is heard waits on disk, so that a long recording needs no memory."""

import secrets
import struct
import time
from collections.abc import Callable, Iterator
from typing import IO

from gateway.clock import wall_time
from gateway.errors import UserError
from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link, wait
from gateway.survey.examples import Heard
from gateway.tables.progress import Progress
from gateway.wire import topics
from gateway.wire.messages import RETAINED

_HEADER = struct.Struct("<q?II")
_DRAIN = 2.0  # seconds
_OWN_OUTPUT = topics.ROOT.encode() + b"/"


class Capture:
    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self.count = 0
        self.seconds = 0.0

    def listen(self, endpoint: Endpoint, topic_filter: str, seconds: float, stopped: Callable[[], bool]) -> None:
        link = Link(endpoint, Session(f"pca-inspect-{secrets.token_hex(4)}", persistent=False), [topic_filter])
        started, now = None, 0
        with Progress("Listening") as progress:
            while self.seconds < seconds:
                wait([link], 0.2)
                messages = link.step()
                if started is None and link.problem:
                    raise UserError(link.problem)
                if started is None and link.ready:
                    started = time.monotonic()
                    print(f"Listening to {topic_filter} for {seconds:g} seconds. Ctrl-C ends it sooner.", flush=True)
                for topic, payload, flags, _ in messages.rows():
                    if not topic.startswith(_OWN_OUTPUT):
                        now = max(wall_time(), now + 1)  # the join takes equal times for one scan
                        self._spool.write(
                            _HEADER.pack(now, flags & RETAINED, len(topic), len(payload)) + topic + payload
                        )
                        self.count += 1
                if link.connection:
                    link.connection.acknowledge()
                self.seconds = 0 if started is None else time.monotonic() - started
                progress.show(self.seconds / seconds)
                if stopped():  # what is on its way still counts
                    seconds = min(seconds, self.seconds + _DRAIN) if messages else 0
        link.close()

    def __iter__(self) -> Iterator[Heard]:
        self._spool.seek(0)
        while header := self._spool.read(_HEADER.size):
            when, retained, *lengths = _HEADER.unpack(header)
            yield Heard(when, retained, *map(self._spool.read, lengths))
