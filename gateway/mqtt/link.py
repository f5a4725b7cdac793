"""A broker that stays within reach: connects, subscribes and reconnects, without ever blocking its caller."""

import itertools
import logging
import random
import select
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from functools import partial

from paho.mqtt.subscribeoptions import SubscribeOptions

from gateway.background import in_background
from gateway.errors import UserError
from gateway.mqtt import diagnosis
from gateway.mqtt.answers import Offer
from gateway.mqtt.client import Connection, Session
from gateway.mqtt.endpoint import Endpoint
from gateway.wire.messages import Messages

log = logging.getLogger(__name__)

# In seconds.
_ANSWER_WITHIN = 10
_BRIEF = 10  # a connection that ends sooner does not reset the delay
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 10.0
_LONGEST_DELAY_REFUSED = 120.0  # each refused handshake costs kilobytes on a metered link


class Link:
    """Call `step` after each `wait`. `connection` is a new object after each reconnect, and None between them.

    With `strict`, a wrong setting that prevents the very first connection raises UserError.
    """

    def __init__(self, endpoint: Endpoint, session: Session, filters: Sequence[str] = (), strict: bool = True) -> None:
        self.endpoint, self._session, self.filters, self._strict = endpoint, session, filters, strict
        self.stale_filters: list[str] = []  # to unsubscribe; emptied once the broker confirms
        self.optional_filter: str | None = None  # subscribed at QoS 0, and not missed if refused
        self.connection: Connection | None = None
        self.ready = False  # connected and subscribed
        self.problem: str | None = None
        self._logged: set[str] = set()  # the problems since the last connection; each node of a cluster has its own
        self._worked = False
        self._offer = Offer()  # as last heard
        self._shortcomings: list[str] = []  # as last logged
        self._nodes = itertools.cycle(endpoint.nodes)  # each attempt goes to the next
        self._attempt: Connection | None = None
        self._dialling: Future[None] | None = None
        self._requests: dict[str, int | None] = {}  # packet ids that await an answer
        self._since = self._retry_at = 0.0
        self._delay = _FIRST_DELAY
        self._brief_in_a_row = 0
        self._earlier_in = self._earlier_out = 0

    @property
    def traffic(self) -> tuple[int, int]:
        """Bytes of MQTT received and sent, over all connections."""
        now_in, now_out = (self._attempt.bytes_in, self._attempt.bytes_out) if self._attempt else (0, 0)
        return self._earlier_in + now_in, self._earlier_out + now_out

    def step(self) -> Messages:
        """Does what is due, and returns the messages that have arrived. `connection.acknowledge` confirms them."""
        now = time.monotonic()
        if self._attempt is None:
            if now >= self._retry_at:
                self._dial()
            return Messages()
        attempt = self._attempt
        if self._dialling:
            if not self._dialling.done():
                return Messages()
            dialling, self._dialling, self._since = self._dialling, None, now
            try:
                dialling.result()
            except OSError as error:
                attempt.abandon(error)
        messages = attempt.receive() if attempt.socket() else Messages()
        if attempt.want_write():
            attempt.loop_write()
        attempt.loop_misc()
        if self.connection is None:
            if attempt.answer is not None and not attempt.answer.is_failure:
                self._begin(attempt)
            elif now - self._since > _ANSWER_WITHIN:
                attempt.abandon("no answer")
        if self._requests:
            self._take_grants(attempt)
        if not attempt.socket():
            self._end(attempt, now)
        return messages

    def close(self) -> None:
        """Says goodbye, so that the broker keeps the session and withholds the will."""
        if self.connection:
            self.connection.leave("closed")
        self.connection, self.ready = None, False

    def _dial(self) -> None:
        self._attempt = Connection(self.endpoint, self._session, self._offer)
        self._dialling = in_background(partial(self._attempt.dial, *next(self._nodes)))

    def _begin(self, connection: Connection) -> None:
        self.connection, self.problem, self.ready = connection, None, not self.filters
        self._logged, self._worked = set(), True
        if self._brief_in_a_row < 3:
            node = f", at {connection.host}:{connection.port}" if len(self.endpoint.nodes) > 1 else ""
            log.info("Connected to %s%s.", self.endpoint, node)
        if (shortcomings := diagnosis.shortcomings(connection, bool(self.filters))) != self._shortcomings:
            self._shortcomings = shortcomings
            for text in shortcomings:
                log.warning("%s", text)
        if self.stale_filters:
            self._requests["stale"] = connection.unsubscribe(self.stale_filters)[1]
        if self.filters:
            wish = SubscribeOptions(qos=1) if self.endpoint.mqtt5 else 1
            self._requests["filters"] = connection.subscribe([(each, wish) for each in self.filters])[1]  # type: ignore[arg-type]
        if self.optional_filter:
            self._requests["optional"] = connection.subscribe(self.optional_filter)[1]
        self._strict = self._strict and not self.ready

    def _take_grants(self, connection: Connection) -> None:
        for purpose, packet_id in list(self._requests.items()):
            if packet_id not in connection.grants:
                continue
            del self._requests[purpose]
            codes = connection.grants.pop(packet_id)
            if purpose == "stale":
                self.stale_filters = []
            elif purpose == "filters":
                wanted = " and ".join(self.filters)
                if refusal := next((code for code in codes if code.is_failure), None):
                    text = f"{self.endpoint} refused the subscription to {wanted}: {refusal}. Check its access list."
                    self._report(diagnosis.ConnectionProblem(text, mistake=True))
                    connection.abandon("the subscription was refused")
                    return
                if any(code.value == 0 for code in codes):
                    log.warning("%s grants only QoS 0 for %s, so an outage loses messages.", self.endpoint, wanted)
                self.ready, self._strict = True, False

    def _end(self, attempt: Connection, now: float) -> None:
        will_refused = self.connection is None and attempt.offer != self._offer  # the next attempt asks for less
        self._offer = attempt.offer
        if self.connection is None:
            found = diagnosis.never_connected(attempt, self._worked)
        else:
            brief = now - self._since < _BRIEF
            self._brief_in_a_row = self._brief_in_a_row + 1 if brief else 0
            self._delay = self._delay if brief else _FIRST_DELAY
            found = diagnosis.lost(attempt, self._brief_in_a_row)
            if "optional" in self._requests and self._brief_in_a_row >= 2:
                self.optional_filter = None  # some brokers hang up rather than refuse it
        self._earlier_in, self._earlier_out = self.traffic
        self._attempt, self.connection, self.ready, self._requests = None, None, False, {}
        if not will_refused:
            self._report(found)
        self._retry_at = now + self._delay * random.uniform(0.7, 1.0)  # a fleet must not return in step
        self._delay = min(1.5 * self._delay, _LONGEST_DELAY_REFUSED if found.mistake else _LONGEST_DELAY)

    def _report(self, found: diagnosis.ConnectionProblem) -> None:
        if found.mistake and self._strict:
            raise UserError(found.text)
        if found.text not in self._logged:
            self._logged.add(found.text)
            log.warning("%s Trying again.", found.text)
        self.problem = found.text


def wait(links: Iterable[Link], timeout: float) -> None:
    """Returns when a link has work, or after `timeout` seconds."""
    poller = select.poll()  # unlike select(), not limited to low descriptors
    for link in links:
        attempt = link._attempt
        if attempt is None:
            timeout = min(timeout, link._retry_at - time.monotonic())
        elif link._dialling:
            timeout = min(timeout, 0.02)
        elif (sock := attempt.socket()) is None or attempt.more:
            return
        else:
            poller.register(sock.fileno(), select.POLLIN | (select.POLLOUT if attempt.want_write() else 0))
    poller.poll(max(timeout, 0) * 1000)
