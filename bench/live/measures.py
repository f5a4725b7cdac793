"""What is measured of a running subject."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

import numpy as np

from bench.live.load import encoded, publish
from bench.proc import cpu_seconds, megabytes
from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link, wait
from gateway.settings import Settings
from tests.support.mqtt import until

RATE = 15_000


class Run(NamedTuple):
    micros: float  # of CPU for each reading
    per_second: float
    megabytes: float  # at the peak


def feed(subject, broker, source, count, rate=None):
    """Sends `count` readings at `rate` messages a second, and waits until the subject has dealt with every one."""
    packets = list(encoded(source.packets(count, time.time(), rate or 1e5)))
    wanted, cpu, began = subject.count() + count, cpu_seconds(subject.process), time.monotonic()
    publish(broker.port, packets, rate)
    until(lambda: subject.count() >= wanted, 600, pause=0.1)
    used, took = cpu_seconds(subject.process) - cpu, time.monotonic() - began
    return Run(1e6 * used / count, count / took, megabytes(subject.process, "VmHWM"))


def in_turns(subjects, rounds, count, rate=None):
    """The runs of each subject, broker and source. They take turns, since a shared machine's speed drifts."""
    return list(zip(*([feed(*each, count, rate) for each in subjects] for _ in range(rounds)), strict=True))


@contextmanager
def listening(broker):
    """Gives a list that fills with the alarm events and their times of arrival. paho would add 0.1 ms to each."""
    link = Link(Endpoint.of(Settings(broker=broker.url)), Session("listener", persistent=False), ["pca/+/alarms/#"])
    arrivals, done = [], threading.Event()

    def listen():
        while not done.is_set():
            wait([link], 0.1)
            if messages := link.step():
                arrivals.extend((time.time(), payload) for payload in messages.payloads)
                link.connection.acknowledge()

    with ThreadPoolExecutor(1) as pool:
        listener = pool.submit(listen)
        try:
            until(lambda: link.ready)
            yield arrivals
        finally:
            done.set()
        listener.result()
    link.close()


def alarm_delays(service, broker, source, rate, seconds):
    """Milliseconds from when each deciding reading was due to be sent until its event reached a subscriber."""
    with listening(broker) as arrivals:
        begin, wanted = time.time() + 1, service.count() + rate * seconds
        publish(broker.port, list(encoded(source.packets(rate * seconds, begin, rate))), rate, begin)
        until(lambda: service.count() >= wanted and not service.metric("outbox_alarms"), pause=0.5)
    return np.array(
        [1e3 * (at - datetime.fromisoformat(json.loads(event)["time"]).timestamp()) for at, event in arrivals]
    )


def share_of_core(process, work):
    cpu, began = cpu_seconds(process), time.monotonic()
    work()
    return (cpu_seconds(process) - cpu) / (time.monotonic() - began)


def timed(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began
