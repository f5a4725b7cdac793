"""A subscriber that only counts, to show what the broker can deliver: python counter.py PORT"""

import sys
import time

from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link, wait
from gateway.settings import Settings

link = Link(Endpoint.of(Settings(broker=f"mqtt://127.0.0.1:{sys.argv[1]}")), Session("counter"), ["sensors/+/readings"])
count, say_at = 0, 0.0
while True:
    wait([link], 0.05)
    count += len(link.step())
    if link.ready:
        link.connection.acknowledge()
        if time.monotonic() >= say_at:
            link.connection.publish("peer/count", count)
            say_at = time.monotonic() + 0.25
    time.sleep(0.002)
