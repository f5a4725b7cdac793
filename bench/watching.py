"""The CPU time that metrics, the live page and its history cost. Run with `python -m bench.watching`.

A real runtime judges 15,000 readings a second of simulated time, in batches of 50 ms, and commits twice a second.
"""

import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gateway.detect.adaptive.band import Recorder
from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND, Readings
from gateway.settings import Settings
from gateway.web.history.writer import HistoryWriter
from gateway.web.live import live_document
from gateway.web.query import Query
from tests.support.board import FedStats
from tests.support.data import START, fitted

RATE, BATCH, BATCHES, SECONDS = 15_000, 750, 10, 40
spent = Counter()


@contextmanager
def timing(name):
    began = time.thread_time()
    yield
    spent[name] += time.thread_time() - began


def add(*arguments, untimed=Recorder.add):
    """The detector keeps its blocks only for the page, so that counts too."""
    with timing("scoring"):
        untimed(*arguments)


def measure(model, values, devices, folder):
    fed, runtime = FedStats(model, devices, folder), Runtime(model, DetectionSettings())
    writer = HistoryWriter(fed.history, fed.now)
    spent.clear()
    for start in range(0, RATE * SECONDS, BATCH):
        rows = start + np.arange(BATCH)
        runtime.take(Readings(fed.names, rows % devices, START + rows * SECOND // RATE, values[rows % len(values)]))
        if start // BATCH % BATCHES == BATCHES - 1:
            fed.now += BATCHES * BATCH / RATE
            _, scored = runtime.settle(START)
            with timing("scoring"):
                fed.stats.count_scored(model, scored)
                fed.board.follow(runtime, scored)
            with timing("history"):
                writer.step(fed.now)
    for _ in range(20):
        with timing("scrape"):
            fed.scrape()
        with timing("page"):
            live_document(fed.stats, fed.health, Settings(), Query())
    with timing("save"):
        writer.finish()
    each = {name: f"{spent[name] / RATE / SECONDS * 1e6:.2f} µs" for name in ("scoring", "history")}
    print(
        f"{devices:6} devices: a reading {each['scoring']} on the scoring thread and {each['history']} on the history's; "
        f"a save {spent['save'] * 1e3:.0f} ms, a scrape {spent['scrape'] * 50:.0f} ms, the page {spent['page'] * 50:.1f} ms"
    )


if __name__ == "__main__":
    Recorder.add = add
    array = SensorArray()
    example, sample = fitted(array.sample(2000)), array.sample(100_003)
    for count in (100, 1000, 10_000):
        with TemporaryDirectory() as state:
            measure(example, sample, count, Path(state))
