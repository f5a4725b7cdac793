"""Time and memory of `report`, and the size of its page, on simulated tables.

Run: python -m bench.report [--only NAME]
"""

import argparse
import tempfile
from pathlib import Path

from bench.markdown import row, table
from bench.tables import cost
from tests.support.command import COMMAND

# What `simulate` is told: for both tables, for the training, and for the table that is tested.
CASES = {
    "a pump, 30 days": ("--machine pump", "--span 14d", "--span 44d"),
    "the same, with a fault": ("--machine pump", "--span 14d", "--span 44d --fault bearing:start=30d"),
    "224 channels, 10,000 rows": ("--channels 224", "--rows 4000", "--rows 14000"),
    "100 devices, 10,000,000 rows": ("", "--rows 2000", "--devices 100 --rows 100000"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose names have this in them")
    only = parser.parse_args().only
    table("report", "table", "CPU, s", "memory, MB", "page, kB")
    for name, (both, training, tested) in CASES.items():
        if only in name:
            with tempfile.TemporaryDirectory() as folder:
                for file, flags in (("training.csv", training), ("later.csv", tested)):
                    cost(folder, *COMMAND, "simulate", "--seed", "1", "--out", file, *both.split(), *flags.split())
                cost(folder, *COMMAND, "fit", "training.csv", "--name", "bench")
                used = cost(folder, *COMMAND, "report", "later.csv", "--out", "report.html")
                row(name, round(used.cpu), used.megabytes, Path(folder, "report.html").stat().st_size // 1000)


if __name__ == "__main__":
    main()
