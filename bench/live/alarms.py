"""The time from the reading that decides an alarm until a subscriber has the event."""

import time

import numpy as np

from bench.live.load import Source, encoded, publish
from bench.live.measures import alarm_delays
from bench.live.subjects import gateway, stage
from bench.markdown import row, spread, table, timings
from tests.support.mqtt import until

RATE, RUNS = 5000, 3
KNOWN = 300  # readings that each device has sent before, so that the detector knows it
COLUMNS = ("at 5,000 readings a second", "events", "median, ms", "p99, ms")


def _many_biases(values, device, step):
    values[(step > KNOWN) & ((step + 7 * device) % 700 < 60), 3] += 3


def _everyone(values, device, step):
    values[step > KNOWN, 3] += 3


def _delays(source, seconds):
    with stage() as (folder, broker), gateway(folder, broker) as service:
        count = KNOWN * source.devices
        publish(broker.port, encoded(source.packets(count, time.time() - count / RATE, RATE)))
        until(lambda: service.count() >= count, pause=0.1)
        return alarm_delays(service, broker, source, RATE, seconds)


def _row(label, runs):
    medians, p99s = np.transpose([np.percentile(delays, [50, 99]) for delays in runs])
    row(label, f"{round(np.median([len(delays) for delays in runs])):,}", spread(medians, 0), spread(p99s, 0))


def latency():
    with timings("latency"):
        table("Single alarms (target: p99 60 ms)", *COLUMNS)
        runs = [_delays(Source(change=_many_biases, seed=1 + run), 12) for run in range(RUNS)]
        _row("Faults that come and go on 100 devices", runs)


def flood():
    with timings("flood"):
        table("A flood (target: p99 250 ms)", *COLUMNS)
        runs = [_delays(Source(1000, change=_everyone, seed=1 + run), 12) for run in range(RUNS)]
        _row("One fault on 1,000 devices at once", runs)
