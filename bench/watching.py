"""The CPU time that metrics and the live page cost. Run with `python -m bench.watching`."""

import time

from gateway.engine.framing import Scored
from gateway.offline.synthetic import SensorArray
from gateway.records import Readings
from gateway.web.live import live_document
from tests.support.board import FedStats
from tests.support.data import fitted, readings_of

ROWS = 7500  # in a commit: 15,000 readings a second


def seconds(work, times):
    began = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - began) / times


def measure(model, values, devices):
    fed, dealt, projection = FedStats(model, devices), readings_of(values, devices), model.pca.project(values)
    readings = Readings(fed.names, dealt.device, dealt.time, values)
    scored = Scored(readings, projection.scores, projection.q, projection.t2)

    def commit():
        fed.now += 0.5
        fed.stats.count_scored(model, scored)

    reading, scrape = seconds(commit, 300) / ROWS, seconds(fed.scrape, 20)
    page = seconds(lambda: live_document(fed.stats, fed.health, "gateway", {}), 20)
    print(
        f"{devices:6} devices: {reading * 1e6:.2f} µs a reading, scrape {scrape * 1e3:.0f} ms, page {page * 1e3:.1f} ms"
    )


if __name__ == "__main__":
    array = SensorArray()
    example = fitted(array.sample(2000))
    for count in (100, 1000, 10_000):
        measure(example, array.sample(ROWS), count)
