"""The uplink through the real commands and a real Mosquitto: speed of `reconstruct`, crashes, and bytes on the wire.

Run: python -m bench.reconstruct [speed] [databases] [kills] [database_kills] [wire]
"""

import random
import resource
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from bench.markdown import row, table, timings
from bench.proc import megabytes
from bench.uplink import synthetic
from gateway.store.registry import Registry
from tests.support.command import run_command
from tests.support.databases import PASSWORD, InfluxServer, PostgresServer
from tests.support.mqtt import Client, Mosquitto, until
from tests.support.proxy import Proxy
from tests.support.receiver import Reconstruct, frame_message, model_message, settle
from tests.support.service import Service

KILLS = 60
WIRE_SECONDS = 120


@contextmanager
def stage():
    with tempfile.TemporaryDirectory() as folder, Mosquitto(Path(folder)) as broker:
        yield Path(folder), broker


def frames(model, readings, size):
    return [frame_message(model, readings, at, at + size) for at in range(0, len(readings), size)]


def children_cpu():
    """Seconds, of all threads of the processes that have ended."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@contextmanager
def timed(count):
    """Gives a list that then holds `count` and its two rates, as text."""
    cells, cpu, began = [], children_cpu(), time.monotonic()
    yield cells
    cells += (f"{x:,.0f}" for x in (count, count / (children_cpu() - cpu), count / (time.monotonic() - began)))


def from_broker(model, readings, size, suffix, kind=""):
    """From the start of the process to its exit, with every frame waiting at the broker. No suffix is --republish."""
    count, flags = len(readings), ["--out", f"out.{suffix}"] if suffix else ["--republish"]
    with stage() as (folder, broker), Reconstruct(folder, "--broker", broker.url, *flags).start() as receiver:
        receiver.stop()  # the broker now queues for it
        listener = broker.client("pca/+/readings/sim100")
        listener.publish_all([model_message(model), *frames(model, readings, size), ("pca/end/scores", b"end")])
        with timed(count) as cells:
            receiver.start().logs("pca/end/scores")
            receiver.until(lambda: suffix or len(listener.heard) == count // 100)
            peak = round(megabytes(receiver.process, "VmHWM"))
            receiver.stop()
        assert f"Reconstructed {count:,} " in receiver.log, receiver.log
    row(f"{kind}frames of {size:,}", suffix or "MQTT", *cells, peak)


def from_table(model):
    with tempfile.TemporaryDirectory() as folder:
        Registry(Path(folder, "models")).add(model)
        run_command("simulate", "--out", "in.csv", "--devices", 100, "--rows", 30_000, cwd=folder)
        run_command("score", "in.csv", "--out", "scores.csv", cwd=folder)
        with timed(3_000_000) as cells:
            run_command("reconstruct", "--from", "scores.csv", "--out", "out.csv", cwd=folder)
    row("scores.csv", "csv", *cells, "")


def untidy(count):
    """1,000 devices whose clocks waver in microseconds. One in 20 has a bias, and 1% of values are missing."""
    model, readings = synthetic(1, count, 1000, jitter=2000)
    readings.values[readings.device % 20 == 0, 4] += 4
    readings.values[np.random.default_rng(1).random(readings.values.shape) < 0.01] = np.nan
    return model, readings


@timings("receiver-files")
def speed():
    table(
        "reconstruct, 16 channels, 100 devices, start-up included (target: 500,000 a second)",
        *("from", "to", "readings", "for each CPU second", "for each second", "peak MB"),
    )
    model, readings = synthetic(0, 3_000_000, 100)
    cases = [(10_000, suffix, 3_000_000) for suffix in ("csv", "jsonl", "parquet")]
    for size, suffix, count in [*cases, (1000, "csv", 3_000_000), (100, "csv", 1_000_000), (1000, None, 100_000)]:
        from_broker(model, readings.take(slice(count)), size, suffix)
    from_table(model)
    from_broker(*untidy(2_000_000), 10_000, "csv", "untidy ")


def kills():
    table(f"{KILLS} kills at random moments, with frames arriving", "to", "sent", "rows", "distinct")
    model, readings = synthetic(0, KILLS * 20_000, 100)
    sent, chance = frames(model, readings, 1000), random.Random(0)
    for name, scan in (("out.csv", pl.scan_csv), ("out.parquet", pl.scan_parquet)):
        with stage() as (folder, broker), Reconstruct(folder, "--broker", broker.url, "--out", name) as receiver:
            client = broker.client()
            client.publish(*model_message(model), retain=True)
            for turn in range(KILLS):
                receiver.start()
                client.publish_all(sent[20 * turn : 20 * turn + 20])
                if chance.random() < 0.5:  # Parquet is written on the way out
                    receiver.process.terminate()
                time.sleep(chance.uniform(0, 0.15))
                receiver.kill()
            receiver.start()
            client.publish("pca/end/scores", b"end")
            receiver.logs("pca/end/scores")
            receiver.stop()
            rows = scan(folder / name.replace(".", "*.")).select("time", "device").collect()
            row(name, *(f"{x:,}" for x in (len(readings), len(rows), rows.n_unique())))


@contextmanager
def database_stage(kind):
    """A database as installed, so it writes through to the disk, and a receiver for it that is not yet started."""
    with kind() as server, stage() as (folder, broker):
        (folder / "password").write_text(PASSWORD)
        flags = ["--out", server.url(name := server.create()), "--out-password-file", "password"]
        with Reconstruct(folder, "--broker", broker.url, *flags) as receiver:
            yield server, name, broker.client(), receiver


def drain(receiver, client):
    """Returns once the receiver has written everything published before."""
    settle(receiver, client)
    with closing(sqlite3.connect(receiver.folder / "state/reconstruct/inbox.sqlite")) as inbox:
        until(lambda: not inbox.execute("SELECT 1 FROM frames WHERE NOT written LIMIT 1").fetchall(), 600, pause=0.05)


@timings("receiver-databases")
def databases():
    table(
        "reconstruct into a database, 16 channels, start-up included (target: 100,000 a second into PostgreSQL)",
        *("to", "readings in a frame", "readings", "for each second", "for each CPU second of both", "peak MB"),
    )
    tidy = synthetic(0, 2_000_000, 100)
    cases = [(PostgresServer, "10,000", *tidy, 10_000), (PostgresServer, "10,000, untidy", *untidy(2_000_000), 10_000)]
    few = tidy[0], tidy[1].take(slice(500_000))
    cases += [(PostgresServer, "100", *few, 100), (InfluxServer, "10,000", *few, 10_000)]
    for kind, label, model, readings, size in cases:
        with database_stage(kind) as (server, name, client, receiver):
            receiver.start().stop()  # the broker now queues for it
            client.publish_all([model_message(model), *frames(model, readings, size)])
            cpu, began = children_cpu() + server.cpu(), time.monotonic()
            drain(receiver.start(), client)
            peak = round(megabytes(receiver.process, "VmHWM"))
            receiver.stop()
            seconds = time.monotonic() - began
            time.sleep(0.5)  # the server counts a connection's time once it has ended
            cpu, count = children_cpu() + server.cpu() - cpu, len(readings)
            assert server.count(name) == count
        row(
            kind.__name__.removesuffix("Server"),
            label,
            *(f"{x:,.0f}" for x in (count, count / seconds, count / cpu)),
            peak,
        )


def database_kills():
    table(f"{KILLS // 2} kills of the receiver, and at every fifth of the database too", "to", "sent", "rows")
    model, readings = synthetic(0, KILLS // 2 * 10_000, 100)
    readings.time[readings.device == 0] = readings.time[0]  # a stuck clock
    sent, chance = frames(model, readings, 1000), random.Random(0)
    for kind in (PostgresServer, InfluxServer):
        with database_stage(kind) as (server, name, client, receiver):
            client.publish(*model_message(model), retain=True)
            for turn in range(KILLS // 2):
                receiver.start()
                client.publish_all(sent[max(10 * turn - 2, 0) : 10 * turn + 10])
                time.sleep(chance.uniform(0, 0.5))
                if turn % 5 == 4:
                    server.crash()
                    server.start()
                    time.sleep(chance.uniform(0, 0.5))
                receiver.kill()
            drain(receiver.start(), client)
            row(kind.__name__, f"{len(readings):,}", f"{server.count(name):,}")


def wire():
    """Takes real time, since the default flush decides the size of a frame."""
    table(
        f"One device at 1 Hz for {WIRE_SECONDS} s, default settings, float32 in: TCP payload both ways (target: 5.33x)",
        *("readings, bytes", "uplink, bytes", "smaller", "uplink by the metrics", "start-up, bytes"),
    )
    model, readings = synthetic(0, WIRE_SECONDS + 1, 1)
    with stage() as (folder, local), Mosquitto(folder) as far, Proxy(far.port) as uplink, Proxy(local.port) as field:
        Registry(folder / "models").add(model)
        listener, sensor = far.client("pca/+/scores"), Client(int(field.url.rpartition(":")[2]), [])
        with Service(folder, "--broker", local.url, "--upstream", uplink.url, "--format", "float32") as service:
            first, *payloads = (values.tobytes() for values in readings.values.astype("<f4"))
            sensor.publish("sensors/sim01/readings", first)
            service.reaches("readings_sent_total", 1)
            raw, startup, began = field.carried, uplink.carried, time.monotonic()
            for second, payload in enumerate(payloads):
                time.sleep(max(began + second - time.monotonic(), 0))
                sensor.publish("sensors/sim01/readings", payload)
            raw = field.carried - raw
            service.reaches("readings_sent_total", len(readings))
            time.sleep(1)
            counted = sum(service.metric(f"mqtt_{way}_bytes_total", broker="upstream") for way in ("sent", "received"))
            assert service.metric("frame_sent_bytes_total") == sum(map(len, listener.payloads("#")))
            sent = uplink.carried - startup
            row(raw, sent, f"{raw / sent:.1f}x", int(counted) - startup, startup)


if __name__ == "__main__":
    for part in (speed, databases, kills, database_kills, wire):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
