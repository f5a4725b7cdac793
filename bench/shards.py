"""The costs behind docs/scaling.md: a gateway's on Mosquitto, and a NATS cluster's. Needs Linux.

Run it as: python -m bench.shards
"""

import os
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.command import COMMAND
from tests.support.deploy import DEPLOY, ROOT
from tests.support.mqtt import Mosquitto
from tests.support.nats import PASSWORD, Cluster
from tests.support.service import Service

MODELS = ["--models", ROOT / "models"]


def cpu(process: subprocess.Popen[bytes]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(process: subprocess.Popen[bytes]) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024 / 1e6


def feed(flags: list[object], gateways: list[Service], servers: list[subprocess.Popen[bytes]], *load: float) -> str:
    """`load` is the devices, the readings a second from each, and how many each sends."""
    devices, rate, rows = load
    groups = {"gateway": [each.process for each in gateways], "broker": servers}
    before, start = {name: sum(map(cpu, group)) for name, group in groups.items()}, time.monotonic()
    simulate = [*COMMAND, "simulate", *flags, f"--devices={devices}", f"--rate={rate}", f"--rows={rows}"]
    subprocess.run(list(map(str, simulate)), check=True, capture_output=True)
    count = devices * rows
    gateways[0].until(lambda: time.sleep(0.5) or sum(g.metric("readings_scored_total") for g in gateways) >= count)
    costs = [
        f"{name} {(sum(map(cpu, group)) - before[name]) / count * 1e6:.0f} µs, {max(map(peak_mb, group)):.0f} MB"
        for name, group in groups.items()
    ]
    return f"{devices:,} devices, {count / (time.monotonic() - start):,.0f} readings a second: {'; '.join(costs)}"


def on_mosquitto(folder: Path, *load: float) -> str:
    with Mosquitto(folder) as broker, Service(folder, *MODELS, "--broker", broker.url) as gateway:
        return "Mosquitto, " + feed(["--broker", broker.url], [gateway], [broker.process], *load)


def on_nats(folder: Path, *load: float) -> str:
    with Cluster(folder) as cluster, ExitStack() as stack:
        cluster.until_ready()
        (folder / "password").write_text(PASSWORD)
        flags = ["--config", DEPLOY / "nats/gateway.toml", "--password-file", folder / "password"]
        flags += ["--broker", cluster.url(0)]
        shards = [(f"--id={n}", f"--state={n}", f"--topic=shards/{n}/{{device}}") for n in range(2)]
        gateways = [stack.enter_context(Service(folder, *MODELS, *flags, *shard)) for shard in shards]
        return "NATS, " + feed(flags, gateways, cluster.processes, *load)


if __name__ == "__main__":
    for run, *sizes in [(on_nats, 100, 50, 200), (on_mosquitto, 100, 50, 500), (on_mosquitto, 20_000, 0.4, 15)]:
        with tempfile.TemporaryDirectory() as scratch:
            print(run(Path(scratch), *sizes), flush=True)
