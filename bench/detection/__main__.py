"""Measures detection, the default method beside plain Q, and writes the tables into the docs.

Run: python -m bench.detection [--data DIR] [--sensitivity low|normal|high] [PART ...]
With no PART it runs all but `ablation`, which takes a quarter of an hour. With other settings or seeds it only prints.
"""

import argparse
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before numpy loads

from bench.detection import recordings, synthetic
from bench.detection.ablation import ablation
from bench.detection.cost import cost
from bench.detection.groups import several_channels
from bench.detection.machines import machines
from bench.detection.pumps import pumps
from bench.detection.trial import PLAIN_Q, Detector
from bench.markdown import row, section, table, timings
from gateway.detect.settings import DetectionSettings

Part = Callable[[Detector], dict[str, str]]


def parts(data: Path | None, seeds: range) -> dict[str, Part]:
    without_data: dict[str, Part] = {
        "faults": lambda detector: synthetic.faults(detector, seeds),
        "healthy": lambda detector: synthetic.false_alarms(detector, seeds),
        "pumps": pumps,
        "several": several_channels,
        "cost": cost,
    }
    if data is None:
        return without_data
    return without_data | {
        "tep": lambda detector: recordings.tennessee_eastman(detector, data),
        "skab": lambda detector: recordings.skab(detector, data),
        "appliances": lambda detector: recordings.injected(detector, *recordings.load(data, "appliances")),
        "etth1": lambda detector: recordings.injected(detector, *recordings.load(data, "ETTh1")),
        "machines": lambda detector: machines(detector, data),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.detection", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts(Path(), range(0)))}, ablation"
    )
    parser.add_argument("--data", type=Path, metavar="DIR", help="the public recordings; see docs/detection.md")
    parser.add_argument("--sensitivity", choices=("low", "normal", "high"), default="normal")
    parser.add_argument("--first-seed", type=int, default=200, help="of 20 synthetic arrays")
    arguments = parser.parse_args()
    known = parts(arguments.data, range(arguments.first_seed, arguments.first_seed + 20))
    if unknown := set(arguments.parts) - {*known, *["ablation"] * bool(arguments.data)}:
        parser.error(f"cannot run {', '.join(sorted(unknown))}: there is no such part, or it needs --data")
    settings = DetectionSettings(sensitivity=arguments.sensitivity)
    usual = all(getattr(arguments, each) == parser.get_default(each) for each in ("sensitivity", "first_seed"))
    for name in arguments.parts or known:
        table_in_docs = timings("detector") if name == "cost" else section(name, "detection.md")
        with table_in_docs if usual else nullcontext():
            if name == "ablation":
                ablation(settings, arguments.data)
                continue
            adaptive, plain = known[name](settings), known[name](PLAIN_Q)
            table(name, "", "adaptive", "plain Q")
            for measure, figure in adaptive.items():
                row(measure, figure, plain[measure])


if __name__ == "__main__":
    main()
