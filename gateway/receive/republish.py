"""Publishing each reconstructed reading as JSON, for Telegraf, Node-RED and the like."""

import io
from collections import deque
from collections.abc import Callable

import polars as pl

from gateway.errors import UserError
from gateway.mqtt.link import Link
from gateway.tables.write import text_writer
from gateway.wire import topics

_WINDOW = 200  # messages awaiting the broker's answer


class Republisher:
    """`attend` waits a moment and serves the link; it raises if the wait is to be given up."""

    def __init__(self, link: Link, attend: Callable[[], None]) -> None:
        self._link, self._attend = link, attend

    def __call__(self, rows: pl.DataFrame, gateways: pl.Series) -> None:
        """Returns once the broker has accepted every row."""
        lines = io.BytesIO()
        text_writer(lines, ".jsonl")(rows)
        sources = list(zip(gateways, rows["device"], strict=True))
        topic = {
            (gateway, device): topics.prefix(gateway) + topics.readings(device) for gateway, device in set(sources)
        }
        unsent = deque(zip(map(topic.__getitem__, sources), lines.getvalue().splitlines(), strict=True))
        in_flight: dict[int, tuple[str, bytes]] = {}
        connection = None
        while unsent or in_flight:
            if connection is not self._link.connection:
                unsent.extendleft(reversed(in_flight.values()))
                connection, in_flight = self._link.connection, {}
            while connection and unsent and len(in_flight) < min(_WINDOW, connection.max_in_flight):
                message = unsent.popleft()
                if len(message[0].encode()) + len(message[1]) + 10 > connection.max_packet:
                    raise self._refusal(message[0], f"its limit is {connection.max_packet:,} bytes. Raise that")
                in_flight[connection.publish(*message, qos=1).mid] = message
            self._attend()
            while connection and connection.receipts:
                packet_id, code = connection.receipts.pop()
                if (answered := in_flight.pop(packet_id, None)) and code.is_failure:
                    raise self._refusal(answered[0], f"{code}. Check its access list")

    def _refusal(self, topic: str, why: str) -> UserError:
        return UserError(
            f"{self._link.endpoint} refuses a reading on {topic}: {why}, then start again; nothing is lost."
        )
