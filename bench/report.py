"""Time and memory of `report` on simulated tables, and of `fit` and `report` on a very long one.

Run: python -m bench.report [machines] [long_table]
"""

import sys
import tempfile
from pathlib import Path

from bench.markdown import row, table, timings
from bench.tables import cost
from tests.support.command import COMMAND

# What `simulate` is told: for both tables, for the training, and for the table that is tested.
MACHINES = {
    "A pump, read every minute for 30 days": ("--machine pump", "--span 14d", "--span 44d"),
    "The same with a fault": ("--machine pump", "--span 14d", "--span 44d --fault bearing:start=30d"),
    "224 channels, 10,000 rows": ("--channels 224", "--rows 4000", "--rows 14000"),
}


def report_cost(folder, both, training, tested):
    for file, flags in (("training.csv", training), ("later.csv", tested)):
        cost(folder, *COMMAND, "simulate", "--seed", "1", "--out", file, *both.split(), *flags.split())
    cost(folder, *COMMAND, "fit", "training.csv", "--name", "bench")
    return cost(folder, *COMMAND, "report", "later.csv", "--out", "report.html")


def machines():
    with timings("report"):
        table("report", "table", "CPU, s", "MB", "page, kB")
        for name, flags in MACHINES.items():
            with tempfile.TemporaryDirectory() as folder:
                used = report_cost(folder, *flags)
                row(name, round(used.cpu), used.megabytes, Path(folder, "report.html").stat().st_size // 1000)


def long_table():
    with timings("long-table"), tempfile.TemporaryDirectory() as folder:
        table("A long table (target: 600 MB each)", "10,000,000 rows of 100 devices", "CPU, s", "MB")
        report = report_cost(folder, "", "--rows 2000", "--devices 100 --rows 100000")
        for name, used in (
            ("`fit`", cost(folder, *COMMAND, "fit", "later.csv", "--name", "long")),
            ("`report`", report),
        ):
            row(name, round(used.cpu), used.megabytes)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("machines", "long_table"):
        {"machines": machines, "long_table": long_table}[part]()
