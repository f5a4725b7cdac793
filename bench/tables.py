"""Time and memory of `fit` and `score` at 16 channels: for each form of table, then beside pandas with scikit-learn.

Run: python -m bench.tables [--rows N] [--only NAME] [--rounds N]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import polars as pl

from gateway.offline.synthetic import SensorArray
from gateway.records import numbered_channels
from gateway.tables.write import time_column
from tests.support.command import COMMAND
from tests.support.data import readings_of

RFC3339 = "%Y-%m-%dT%H:%M:%SZ"
FEWER_ROWS = 100_000  # for the forms that are read whole

# The peer has its model already, leaves the times as text, and detects nothing.
PEER_FIT = """
import pickle, pandas as pd
from sklearn.decomposition import PCA
values = pd.read_csv("in", nrows=10_000).iloc[:, 2:].to_numpy()
with open("pca.pickle", "wb") as file:
    pickle.dump(PCA(3).fit(values), file)
"""
PEER_SCORE = """
import pickle, pandas as pd
with open("pca.pickle", "rb") as file:
    pca = pickle.load(file)
table = pd.read_csv("in")
values, out = table.iloc[:, 2:].to_numpy(), table[["time", "device"]].copy()
scores = pca.transform(values)
out[["score_1", "score_2", "score_3"]] = scores
out["q"] = ((values - pca.inverse_transform(scores)) ** 2).sum(axis=1)
out.to_csv("out.csv", index=False)
"""
FIT, SCORE = [*COMMAND, "fit", "--name", "bench"], [*COMMAND, "score", "--out", "out.csv"]


def long(table):
    return table.unpivot(index=["time", "device"], variable_name="tag")


FORMS = {
    "CSV": lambda table, path: table.write_csv(path, datetime_format=RFC3339),
    "German CSV": lambda table, path: table.write_csv(
        path, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M:%S"
    ),
    "worded CSV": lambda table, path: table.write_csv(path, datetime_format="%d-%b-%y %I:%M:%S %p EDT"),
    "Parquet": lambda table, path: table.write_parquet(path),
    "JSON Lines": lambda table, path: table.write_ndjson(path),
    "long CSV": lambda table, path: long(table).write_csv(path, datetime_format=RFC3339),
    "Excel": lambda table, path: table.with_columns(pl.col("time").dt.replace_time_zone(None)).write_excel(path),
}


def write(name, rows, devices, path):
    readings = readings_of(SensorArray(seed=0).sample(rows).round(4), devices=devices)
    table = pl.DataFrame(readings.values, numbered_channels(16), orient="row")
    names = pl.Series("device", readings.names).gather(readings.device)
    FORMS[name](table.select(time_column(readings.time), names, pl.all()), path)


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: int

    def __str__(self):
        return f"{self.wall:.2f} | {self.cpu:.2f} | {self.megabytes:,.0f}"


def cost(folder, *command):
    """Of a whole process, start-up included."""
    Path(folder, "out.csv").unlink(missing_ok=True)
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024)


def median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def table_in(folder, name, rows, devices):
    path = Path(folder, "in.xlsx" if name == "Excel" else "in")
    with ProcessPoolExecutor(1) as pool:  # apart, or this process's peak memory would count as its children's
        pool.submit(write, name, rows, devices, path).result()
    return path


def forms(names, most_rows):
    print("| table, 100 devices | readings | fit: wall, s | CPU, s | MB | score: wall, s | CPU, s | MB |")
    for name in names:
        rows = min(most_rows, FEWER_ROWS) if name in ("Excel", "long CSV") else most_rows
        with tempfile.TemporaryDirectory() as folder:
            data = table_in(folder, name, rows, 100)
            print(f"| {name} | {rows:,} | {cost(folder, *FIT, data)} | {cost(folder, *SCORE, data)} |", flush=True)


def beside_peer(rows, rounds):
    print("| devices | score: wall, s | CPU, s | MB | peer: wall, s | CPU, s | MB | times quicker: wall | CPU | load |")
    for devices in (100, 1):
        with tempfile.TemporaryDirectory() as folder:
            data = table_in(folder, "CSV", rows, devices)
            cost(folder, *FIT, data)
            cost(folder, sys.executable, "-c", PEER_FIT)
            turns = [
                (cost(folder, *SCORE, data), cost(folder, sys.executable, "-c", PEER_SCORE)) for _ in range(rounds)
            ]
        own, peer = map(median, zip(*turns, strict=True))
        ratios = f"{peer.wall / own.wall:.1f} | {peer.cpu / own.cpu:.1f}"
        print(f"| {devices} | {own} | {peer} | {ratios} | {os.getloadavg()[0]:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=[*FORMS, "peer"])
    parser.add_argument("--rounds", type=int, default=3, help="turns of score and the peer; the medians are shown")
    options = parser.parse_args()
    if options.only != "peer":
        forms([options.only] if options.only else FORMS, options.rows)
    if options.only in (None, "peer"):
        beside_peer(options.rows, options.rounds)


if __name__ == "__main__":
    main()
