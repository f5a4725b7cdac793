"""A small MQTT 3.1.1 broker (amqtt) on loopback, in a thread."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.errors import UserError


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Gives the broker's URL."""
    try:
        from amqtt.broker import Broker
    except ImportError:
        raise UserError("The demo needs its extra. In the checkout, run: pip install '.[demo]'") from None
    for chatty in ("amqtt", "transitions", "asyncio"):  # the last reports each packet that a stop interrupts
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    config = {
        "listeners": {"default": {"type": "tcp", "bind": address}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }

    async def start() -> Broker:
        broker = Broker(config)
        await broker.start()
        return broker

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="broker", daemon=True).start()
    broker = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield f"mqtt://{address}"
    finally:
        asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result(timeout=10)
