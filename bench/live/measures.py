"""What is measured of a running subject."""

import json
import time
from datetime import datetime
from typing import NamedTuple

import numpy as np

from bench.live.load import Source, encoded, publish
from bench.live.subjects import gateway, stage
from bench.proc import cpu_seconds, megabytes
from tests.support.mqtt import until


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


def median_run(subject, broker, source, count, rate=None, runs=3):
    feed(subject, broker, source, max(count // 5, 3 * source.devices))  # warms caches and compilers
    return Run(*np.median([feed(subject, broker, source, count, rate) for _ in range(runs)], axis=0))


def alarm_delays(rate, seconds, faults, devices=100):
    """Milliseconds from when a deciding reading was due to be sent until its event reached a subscriber."""
    with stage() as (folder, broker), gateway(folder, broker) as service:
        listener, arrivals = broker.client("pca/+/alarms/#"), []
        listener.paho.on_message = lambda _, __, message: arrivals.append((time.time(), message.payload))
        begin, source = time.time() + 3, Source(devices, change=faults)
        publish(broker.port, list(encoded(source.packets(rate * seconds, begin, rate))), rate, begin)
        until(lambda: service.count() >= rate * seconds, pause=0.5)
        time.sleep(1)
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
