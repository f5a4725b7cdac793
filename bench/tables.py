"""Time and memory of `fit` and `score` at 16 channels: for each form of table, then beside pandas with scikit-learn.

Run: python -m bench.tables [--rows N] [--only NAME] [--rounds N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from bench.markdown import row, spread, table, timings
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


def long(frame):
    return frame.unpivot(index=["time", "device"], variable_name="tag")


FORMS = {
    "CSV": lambda frame, path: frame.write_csv(path, datetime_format=RFC3339),
    "German CSV": lambda frame, path: frame.write_csv(
        path, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M:%S"
    ),
    "worded CSV": lambda frame, path: frame.write_csv(path, datetime_format="%d-%b-%y %I:%M:%S %p EDT"),
    "Parquet": lambda frame, path: frame.write_parquet(path),
    "JSON Lines": lambda frame, path: frame.write_ndjson(path),
    "long CSV": lambda frame, path: long(frame).write_csv(path, datetime_format=RFC3339),
    "Excel": lambda frame, path: frame.with_columns(pl.col("time").dt.replace_time_zone(None)).write_excel(path),
}


def write(name, rows, devices, path):
    readings = readings_of(SensorArray(seed=0).sample(rows).round(4), devices=devices)
    frame = pl.DataFrame(readings.values, numbered_channels(16), orient="row")
    names = pl.Series("device", readings.names).gather(readings.device)
    FORMS[name](frame.select(time_column(readings.time), names, pl.all()), path)


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: int


def cost(folder, *command):
    """Of a whole process, start-up included."""
    Path(folder, "out.csv").unlink(missing_ok=True)
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, round(usage.ru_maxrss * 1024 / 1e6))


def table_in(folder, name, rows, devices):
    path = Path(folder, "in.xlsx" if name == "Excel" else "in")
    with ProcessPoolExecutor(1) as pool:  # apart, or this process's peak memory would count as its children's
        pool.submit(write, name, rows, devices, path).result()
    return path


def forms(names, most_rows):
    table("Each form, 100 devices", "table", "readings", "`fit`: CPU, s", "MB", "`score`: CPU, s", "MB")
    for name in names:
        rows = min(most_rows, FEWER_ROWS) if name in ("Excel", "long CSV") else most_rows
        with tempfile.TemporaryDirectory() as folder:
            data = table_in(folder, name, rows, 100)
            fit, score = cost(folder, *FIT, data), cost(folder, *SCORE, data)
            row(name, f"{rows:,}", f"{fit.cpu:.1f}", fit.megabytes, f"{score.cpu:.1f}", score.megabytes)


def beside_pandas(rows=1_000_000, rounds=3):
    with timings("pandas"):
        table(
            "`score` beside pandas (target: 3x)",
            *("devices", "`score`, s", "MB", "pandas, s", "MB", "times quicker", "times less CPU"),
        )
        for devices in (100, 1):
            with tempfile.TemporaryDirectory() as folder:
                data = table_in(folder, "CSV", rows, devices)
                cost(folder, *FIT, data)
                cost(folder, sys.executable, "-c", PEER_FIT)
                commands = ([*SCORE, data], [sys.executable, "-c", PEER_SCORE])
                turns = [[cost(folder, *command) for command in commands] for _ in range(rounds)]
            own, peer = (Cost(*each) for each in np.transpose(turns, (1, 2, 0)))
            sizes = [cell for each in (own, peer) for cell in (spread(each.wall), round(max(each.megabytes)))]
            row(devices, *sizes, spread(peer.wall / own.wall), spread(peer.cpu / own.cpu))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=[*FORMS, "peer"])
    parser.add_argument("--rounds", type=int, default=3, help="turns of score and the peer; the medians are shown")
    options = parser.parse_args()
    if options.only in FORMS:
        forms([options.only], options.rows)
    if options.only is None:
        with timings("forms"):
            forms(FORMS, options.rows)
    if options.only in (None, "peer"):
        beside_pandas(options.rows, options.rounds)


if __name__ == "__main__":
    main()
