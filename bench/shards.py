"""The costs behind docs/scaling.md: a gateway's on Mosquitto, and a NATS cluster's. Needs Linux.

Run it as: python -m bench.shards
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench.live.load import Source
from bench.live.measures import feed, timed
from bench.live.subjects import gateway, stage
from bench.markdown import row, table, timings
from bench.proc import cpu_seconds, megabytes
from tests.support.command import run_command
from tests.support.deploy import DEPLOY, ROOT
from tests.support.mqtt import until
from tests.support.nats import PASSWORD, Cluster
from tests.support.service import Service


def measure(label, gateways, brokers, count, send):
    groups = ([each.process for each in gateways], brokers)
    before = [sum(map(cpu_seconds, group)) for group in groups]
    took = timed(send)
    costs = (1e6 * (sum(map(cpu_seconds, group)) - used) / count for group, used in zip(groups, before, strict=True))
    row(label, f"{count / took:,.0f}", *(f"{each:.1f}" for each in costs), f"{megabytes(groups[0][0], 'VmHWM'):.0f}")


def on_mosquitto(devices, rate=15_000, count=450_000):
    with stage() as (folder, broker), gateway(folder, broker) as service:
        source = Source(devices)
        feed(service, broker, source, max(3 * devices, 30_000))
        label = f"Mosquitto, {devices:,} devices"
        measure(label, [service], [broker.process], count, lambda: feed(service, broker, source, count, rate))


def on_nats(devices=100, rows=200):
    with tempfile.TemporaryDirectory() as name, Cluster(folder := Path(name)) as cluster, ExitStack() as stack:
        cluster.until_ready()
        (folder / "password").write_text(PASSWORD)
        flags = ["--config", DEPLOY / "nats/gateway.toml", "--password-file", folder / "password"]
        flags += ["--broker", cluster.url(0)]
        shards = [(f"--id={n}", f"--state={n}", f"--topic=shards/{n}/{{device}}") for n in range(2)]
        gateways = [stack.enter_context(Service(folder, "--models", ROOT / "models", *flags, *each)) for each in shards]

        def send():
            run_command("simulate", *flags, f"--devices={devices}", "--rate=50", f"--rows={rows}")
            until(lambda: sum(g.metric("readings_scored_total") for g in gateways) >= devices * rows, pause=1)

        measure(f"NATS, {devices} devices on two gateways", gateways, cluster.processes, devices * rows, send)


if __name__ == "__main__":
    with timings("shards"):
        table("Costs for sizing", "", "readings a second", "gateway, µs", "broker, µs", "a gateway's peak MB")
        on_mosquitto(100)
        on_mosquitto(20_000)
        on_nats()
