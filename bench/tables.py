"""CPU and memory of `fit` and `score`, for each form of table. 16 channels and 100 devices.

Run: python -m bench.tables [--rows N] [--only NAME]
"""

import argparse
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl

from gateway.offline.synthetic import SensorArray, channel_names
from gateway.tables.write import time_column
from tests.support.command import COMMAND
from tests.support.data import readings_of

RFC3339 = "%Y-%m-%dT%H:%M:%SZ"
FEWER_ROWS = 100_000  # for the forms that are read whole


def long(table):
    return table.unpivot(index=["time", "device"], variable_name="tag")


FORMS = {
    "CSV": lambda table, path: table.write_csv(path, datetime_format=RFC3339),
    "German CSV": lambda table, path: table.write_csv(
        path, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M:%S"
    ),
    "Parquet": lambda table, path: table.write_parquet(path),
    "JSON Lines": lambda table, path: table.write_ndjson(path),
    "long CSV": lambda table, path: long(table).write_csv(path, datetime_format=RFC3339),
    "Excel": lambda table, path: table.with_columns(pl.col("time").dt.replace_time_zone(None)).write_excel(path),
}


def write(name, rows, path):
    readings = readings_of(SensorArray(seed=0).sample(rows).round(4), devices=100)
    table = pl.DataFrame(readings.values, channel_names(16), orient="row")
    devices = pl.Series("device", readings.names).gather(readings.device)
    FORMS[name](table.select(time_column(readings.time), devices, pl.all()), path)


def cost(folder, *arguments):
    process = subprocess.Popen([*COMMAND, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss // 1024:,}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=FORMS)
    options = parser.parse_args()
    print("| table | readings | fit, s | MB | score, s | MB |")
    for name in [options.only] if options.only else FORMS:
        rows = min(options.rows, FEWER_ROWS) if name in ("Excel", "long CSV") else options.rows
        with tempfile.TemporaryDirectory() as folder:
            with ProcessPoolExecutor(1) as pool:  # apart, or this process's peak memory would count as its children's
                pool.submit(write, name, rows, Path(folder, "in.xlsx" if name == "Excel" else "in")).result()
            [data] = Path(folder).iterdir()
            fit = cost(folder, "fit", data, "--name", "bench")
            print(f"| {name} | {rows:,} | {fit} | {cost(folder, 'score', data, '--out', 'out.csv')} |", flush=True)


if __name__ == "__main__":
    main()
