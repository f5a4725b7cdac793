"""The history behind the page's charts, in simulated time. Run with `python -m bench.charts [months] [writes]`.

months: records 90 days of 100 devices at one reading a minute, and times their charts in Chromium.
writes: counts the bytes that it writes in a day at 200 readings a second.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.markdown import row, section, spread, table, timings
from bench.watching import judge
from gateway.detect.settings import DetectionSettings
from gateway.durations import DAY, HOUR, MINUTE, span
from gateway.engine.runtime import Runtime
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND, Readings
from gateway.settings import Settings
from gateway.web.chart import chart_document
from gateway.web.history.writer import HistoryWriter
from gateway.web.query import Query
from gateway.web.server import WebServer
from tests.support.board import FedStats
from tests.support.browser import browser_page
from tests.support.data import START, fitted


def record(folder, devices, period, seconds, step):
    """The real detector and writer, which get `step` seconds of readings at a time."""
    array = SensorArray()
    model = fitted(array.sample(2000))
    fed, runtime = FedStats(model, devices, folder), Runtime(model, DetectionSettings())
    fed.save_log()
    writer, count = HistoryWriter(fed.history, 0), round(devices * step / period)
    for number in range(seconds // step):
        rows = number * count + np.arange(count)
        times = START + (rows * (period * SECOND / devices)).astype(np.int64)
        fed.board.follow(
            runtime, judge(runtime, Readings(fed.names, rows % devices, times, array.sample(count)), count)
        )
        writer.step((number + 1) * step)
    writer.finish()
    fed.history.close()
    return fed


@timings("months")
def months(folder):
    # The service would save every 5 minutes. Eight of those make the same chunk as one of these, and take longer.
    fed = record(folder, 100, MINUTE, 90 * DAY, 40 * MINUTE)
    table("The history of a fleet", "90 days of 100 devices, each read once a minute", "")
    row("Size", f"{(folder / 'charts.db').stat().st_size / 1e6:.0f} MB")
    for age in (5, 10, 30, 45, 89):
        begin = START + (90 - age) * DAY * SECOND
        points = fed.history.read("sim50", "ch05", begin, begin + 12 * HOUR * SECOND, 2000)
        row(f"A point at {age} days old", span(np.median(np.diff(points.time)) / SECOND))
    time_charts(fed)


def time_charts(fed):
    settings = Settings(http="127.0.0.1:0", state=fed.folder)
    began = time.thread_time()
    chart_document(fed.board, fed.history, settings, Query(device="sim70", last=90 * DAY))
    row("A chart of 90 days: the gateway's CPU time", f"{(time.thread_time() - began) * 1e3:.0f} ms")
    with WebServer(settings, fed.stats, fed.health) as web, browser_page() as page:
        page.goto(web.url)
        for days in (30, 90):
            taken = []
            for device in ("sim10", "sim20", "sim30", "sim40", "sim60"):
                page.goto("about:blank")
                began = time.perf_counter()
                page.goto(f"{web.url}/#device={device}&channel=ch05&last={days * DAY}", wait_until="commit")
                page.wait_for_function("() => document.querySelector('#difference')?.chart?.status === 1")
                taken.append(time.perf_counter() - began)
            row(f"A chart of {days} days in Chromium: seconds from the link to the drawn page", spread(taken, 2))


@section("history-writes")
def writes(folder):
    def written():
        return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])

    table("What the history writes", "devices, at 200 readings a second in all", "GB a day")
    for devices in (10, 100, 1000, 10_000):
        (own := folder / str(devices)).mkdir()
        before, seconds = written(), 4 * HOUR
        record(own, devices, devices / 200, seconds, 10)
        row(f"{devices:,}", (written() - before) * DAY / seconds / 1e9)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["months", "writes"]:
        with TemporaryDirectory() as state:
            {"months": months, "writes": writes}[name](Path(state))
