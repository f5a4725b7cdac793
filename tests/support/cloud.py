"""A front for a broker that imposes the limits that AWS IoT Core documents for one connection."""

import asyncio
import random
import threading
import time
from collections import Counter, deque
from contextlib import suppress

from tests.support.mqtt import free_port

ALPN = "x-amzn-mqtt-ca"
CONNECT, PUBLISH, PUBACK = 1, 3, 4


class Cloud:
    """It takes 100 publishes and 512 KiB a second; with `by_topic`, also only one retained publish on each topic.

    The excess gets no answer in MQTT 3.1.1, and "Quota exceeded" in MQTT 5. Receipts come late and out of order.
    It hangs up on a payload over 128 KB, on a topic over 256 bytes or 7 slashes, and on a client id's second CONNECT
    within a second. With `tls`, a server's context, it also demands ALPN.
    """

    def __init__(self, target, tls=None, by_topic=False):
        self._target, self._tls, self._by_topic, self.port = target, tls, by_topic, free_port()
        self.url = f"mqtt{'s' if tls else ''}://127.0.0.1:{self.port}"
        self.counts = Counter()  # of "connections", "taken" and "throttled"
        self._connected_at, self._random = {}, random.Random(0)
        if tls:
            tls.set_alpn_protocols([ALPN])
        self._listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._run(),), daemon=True)
        self._thread.start()
        assert self._listening.wait(30)

    async def _run(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._serve, "127.0.0.1", self.port, ssl=self._tls)
        self._listening.set()
        await self._stop.wait()
        server.close()

    async def _serve(self, from_client, client):
        from_broker, broker = await asyncio.open_connection("127.0.0.1", self._target)
        answering = asyncio.create_task(self._answer(from_broker, client))
        with suppress(OSError, EOFError, asyncio.CancelledError):
            if not self._tls or client.get_extra_info("ssl_object").selected_alpn_protocol() == ALPN:
                await self._police(from_client, client, broker)
        answering.cancel()
        client.close()
        broker.close()

    async def _police(self, from_client, client, broker):
        """Returns in order to hang up."""
        taken, retained_at, mqtt5 = deque(), {}, False
        while True:
            head, body = await read_packet(from_client)
            now = time.monotonic()
            if head[0] >> 4 == CONNECT:
                mqtt5 = body[6] == 5
                at = 11 + body[10] if mqtt5 else 10
                client_id = body[at + 2 :][: int.from_bytes(body[at : at + 2])]
                before, self._connected_at[client_id] = self._connected_at.get(client_id, 0), now
                if now - before < 1:
                    return
                self.counts["connections"] += 1
            elif head[0] >> 4 == PUBLISH:
                end = 2 + int.from_bytes(body[:2])
                topic, packet_id, retain = body[2:end], body[end : end + 2], head[0] & 1
                if len(body) - end > 128_000 or len(topic) > 256 or topic.count(b"/") > 7:
                    return
                while taken and now - taken[0] >= 1:
                    taken.popleft()
                if len(taken) >= 100 or (self._by_topic and retain and now - retained_at.get(topic, 0) < 1):
                    self.counts["throttled"] += 1
                    if mqtt5:
                        client.write(b"\x40\x03" + packet_id + b"\x97")
                    continue
                taken.append(now)
                retained_at[topic] = now
                self.counts["taken"] += 1
                await asyncio.sleep(len(body) / (512 << 10))
            broker.write(head + body)

    async def _answer(self, from_broker, client):
        with suppress(OSError, EOFError):
            while True:
                head, body = await read_packet(from_broker)
                if head[0] >> 4 == PUBACK:
                    self._loop.call_later(self._random.uniform(0.01, 0.06), _write_if_open, client, head + body)
                else:
                    client.write(head + body)
        client.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()


async def read_packet(reader):
    """Its fixed header, and the rest."""
    head = await reader.readexactly(2)
    while head[-1] & 128:
        head += await reader.readexactly(1)
    return head, await reader.readexactly(sum((byte & 127) << 7 * at for at, byte in enumerate(head[1:])))


def _write_if_open(writer, data):
    if not writer.is_closing():
        writer.write(data)
