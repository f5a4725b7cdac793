"""The CPU time that metrics, the live page and its history cost. Run with `python -m bench.watching`.

A real runtime judges 15,000 readings a second of simulated time, in batches of 50 ms, and commits twice a second.
"""

import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.markdown import row, table, timings
from gateway.detect.adaptive.band import Recorder
from gateway.detect.settings import DetectionSettings
from gateway.engine.framing import Scored
from gateway.engine.runtime import Runtime
from gateway.memory import reuse_blocks_up_to
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND, Readings
from gateway.settings import Settings
from gateway.web.history.writer import HistoryWriter
from gateway.web.live import live_document
from gateway.web.query import Query
from tests.support.board import FedStats
from tests.support.data import START, fitted

RATE, BATCH, COMMIT, SECONDS = 15_000, 750, 7500, 40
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


def judge(runtime, readings, batch):
    for start in range(0, len(readings), batch):
        runtime.process(readings.take(slice(start, start + batch)))
    projection = runtime.model.pca.project(readings.values)
    return Scored(readings, projection.scores, projection.q, projection.t2)


def measure(model, values, devices, folder):
    fed, runtime = FedStats(model, devices, folder), Runtime(model, DetectionSettings())
    writer = HistoryWriter(fed.history, fed.now)
    spent.clear()
    for start in range(0, RATE * SECONDS, COMMIT):
        rows = start + np.arange(COMMIT)
        readings = Readings(fed.names, rows % devices, START + rows * SECOND // RATE, values[rows % len(values)])
        scored = judge(runtime, readings, BATCH)
        fed.now += COMMIT / RATE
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
    scoring, history = (spent[name] / RATE / SECONDS * 1e6 for name in ("scoring", "history"))
    save, scrape, page = spent["save"] * 1e3, spent["scrape"] * 1e3 / 20, spent["page"] * 1e3 / 20
    row(f"{devices:,}", scoring, history, round(save), round(scrape), f"{page:.1f}")


if __name__ == "__main__":
    reuse_blocks_up_to(2_000_000)  # as `run` does
    Recorder.add = add
    array = SensorArray()
    example, sample = fitted(array.sample(2000)), array.sample(100_003)
    with timings("watching"):
        table(
            "CPU time of the metrics and the page",
            *("devices", "a reading, µs", "on the history's thread", "a save, ms", "a scrape, ms", "the page, ms"),
        )
        for count in (100, 1000, 10_000):
            with TemporaryDirectory() as state:
                measure(example, sample, count, Path(state))
