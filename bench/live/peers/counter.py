"""A subscriber that only counts, to show what the broker can deliver: python counter.py PORT ROOT"""

import sys
import time

from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link, wait
from gateway.settings import Settings

port, root = sys.argv[1:]
link = Link(Endpoint.of(Settings(broker=f"mqtt://127.0.0.1:{port}")), Session("counter"), [f"{root}/+/readings"])
count, say_at = 0, 0.0
while True:
    wait([link], 0.05)
    count += len(link.step())
    if link.ready:
        link.connection.acknowledge()
        if time.monotonic() >= say_at:
            link.connection.publish(f"{root}/count", count)
            say_at = time.monotonic() + 0.25
    time.sleep(0.002)
