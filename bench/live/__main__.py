"""Run: python -m bench.live [peers] [shapes] [refit] [latency] [flood] [quiet] [soak]

With no argument it runs all but `soak`. `peers` needs Node.js and npm.
"""

import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trustme

from bench.live.load import Source, encoded, publish
from bench.live.measures import Run, alarm_delays, feed, median_run, share_of_core, timed
from bench.live.subjects import gateway, install_peers, peer, stage
from bench.markdown import row, table
from bench.proc import megabytes
from tests.support.mqtt import free_port

RATE, ROUNDS = 15_000, 5


def peers():
    install_peers()
    runs = {name: ([], []) for name in ("pca-gateway", "Node-RED", "Node.js script", "paho and numpy", "counter")}
    with ExitStack() as stack:
        subjects, (folder, broker) = {}, stack.enter_context(stage())
        for at, name in enumerate(runs):
            root = f"peer-{at:02}" if at else "sensors"  # each has topics of its own, of one length
            subject = peer(name, folder, broker, root) if at else gateway(folder, broker)
            subjects[name] = stack.enter_context(subject), broker, Source(root=root)
            feed(*subjects[name], 60_000)  # warms caches and compilers
        # They take turns, since the speed of a shared machine drifts by the minute.
        for _ in range(ROUNDS):
            for name, (paced, _) in runs.items():
                paced.append(feed(*subjects[name], 8 * RATE, RATE))
        for _ in range(ROUNDS):
            for name, (_, flat_out) in runs.items():
                flat_out.append(feed(*subjects[name], 300_000))
    results = {name: [Run(*np.median(each, axis=0)) for each in both] for name, both in runs.items()}
    table(
        f"CPU for each reading, medians of {ROUNDS} (targets: 5x Node-RED, 2x the script, 80% of the counter's rate)",
        *("", "µs at 15,000/s", "ratio", "µs flat out", "ratio", "readings/s flat out", "peak MB"),
    )
    ours = results["pca-gateway"]
    for name, medians in results.items():
        costs = [
            text
            for run, own in zip(medians, ours, strict=True)
            for text in (f"{run.micros:.1f}", f"{run.micros / own.micros:.1f}x")
        ]
        row(name, *costs, f"{medians[1].per_second:,.0f}", f"{medians[1].megabytes:.0f}")


def wander(values, device, step):
    """Slow swings off the model's plane, which the baselines must follow."""
    values += np.sin(step[:, None] / (150 + 40 * np.arange(16)) + device[:, None] + np.arange(16)) * 0.5


def one_bias(values, device, step):
    values[(device == 0) & (step > 100), 3] += 3


def shapes():
    table("Other shapes, at 15,000 messages a second", "", "µs a reading", "peak MB", "scrape, ms", "live page, ms")

    def measure(label, source, *flags, count=10 * RATE, rate=RATE, lines=(), training=None):
        with stage(*lines, training=training) as (folder, broker), gateway(folder, broker, *flags) as service:
            run = median_run(service, broker, source, count, rate)
            pages = [
                statistics.median(timed(lambda p=path: service.get(p)) for _ in range(5))
                for path in ("/metrics", "/live.json")
            ]
            row(label, f"{run.micros:.1f}", f"{run.megabytes:.0f}", *(f"{1e3 * each:.0f}" for each in pages))

    for devices in (1, 100, 1000, 10_000):
        measure(f"devices: {devices:,}", Source(devices))
    measure("drift that the model expects", Source(change=wander), training=Source(1, change=wander, seed=0))
    measure("one device in alarm", Source(change=one_bias))
    measure("a fault every 4 s", Source(change=lone_faults(600)))
    measure("float32", Source(form="float32"), "--format", "float32")
    measure("MQTT 3.1.1", Source(), "--mqtt-version", "3.1.1")
    with TemporaryDirectory() as folder:
        authority, port = trustme.CA(), free_port()
        authority.cert_pem.write_to_path(ca := Path(folder, "ca.pem"))
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            pem := Path(folder, "server.pem")
        )
        listener = (f"listener {port} 127.0.0.1", f"certfile {pem}", f"keyfile {pem}")
        measure("TLS", Source(), "--broker", f"mqtts://127.0.0.1:{port}", "--ca-file", ca, lines=listener)
    joined = ("--topic", "sensors/{device}/readings/{channel}")
    measure("a topic for each sensor (16 messages)", Source(form="sensors"), *joined, count=10_000)
    measure(
        "224 channels, at 1,500 a second",
        Source(channels=224),
        count=10_000,
        rate=1500,
        training=Source(1, 224, seed=0),
    )


def season(readings):
    """Every device leaves the model's plane, by up to three times its noise, over so many readings."""

    def change(values, device, step):
        values += np.minimum(step, readings)[:, None] / readings * np.sin(np.arange(16) * 2.0)

    return change


def refit():
    """Each gateway is taken through the whole drift and its refit, and then they take turns at the drift's end."""
    table(
        "A stale model, refitted (target: 2x the healthy cost)",
        *("", "µs on the way", "ratio", "µs at the end", "ratio", "alarms", "MB", "peak MB"),
    )
    cases = {"healthy": None, "slow drift": season(20_000), "quick drift": season(1500)}
    with ExitStack() as stack:
        subjects = {}
        for label, change in cases.items():
            folder, broker = stack.enter_context(stage())
            subjects[label] = stack.enter_context(gateway(folder, broker)), broker, Source(change=change)
        way = np.mean([[feed(*each, 200_000).micros for each in subjects.values()] for _ in range(10)], axis=0)
        end = np.median([[feed(*each, 8 * RATE, RATE).micros for each in subjects.values()] for _ in range(ROUNDS)], 0)
        for at, (label, (service, _, _)) in enumerate(subjects.items()):
            assert ("runs in shadow" in service.log) == bool(cases[label])
            costs = [text for each in (way, end) for text in (f"{each[at]:.1f}", f"{each[at] / each[0]:.1f}x")]
            alarms = service.metric("alarms_raised_total") - service.metric("alarms_raised_total", kind="drift")
            memory = (f"{megabytes(service.process, field):.0f}" for field in ("VmRSS", "VmHWM"))
            row(label, *costs, f"{alarms:.0f}", *memory)


def many_biases(values, device, step):
    values[(step > 100) & ((step + 7 * device) % 700 < 60), 3] += 3


def lone_faults(period):
    """A bias, a stuck channel and a dropout in turn, every `period` readings of a device, in a healthy fleet."""

    def change(values, device, step):
        turn, phase = np.divmod(step + period // 2, period)
        faulty = (turn > 0) & (device == 13 * turn % 100) & (phase - turn % 7 < 25) & (phase >= turn % 7)
        values[faulty & (turn % 3 == 0), 3] += 3
        values[faulty & (turn % 3 == 1), 5] = 0.5
        values[faulty & (turn % 3 == 2), 7] = np.nan

    return change


def latency():
    table("From the deciding reading to its event (target: p99 60 ms)", "", "events", "median", "p99", "most")
    for label, rate, faults in (
        ("5,000 a second, many faults", 5000, many_biases),
        ("5,000 a second, a fault every 4 s", 5000, lone_faults(200)),
        ("15,000 a second, a fault every 4 s", RATE, lone_faults(600)),
    ):
        delays = alarm_delays(rate, 60, faults)
        row(label, len(delays), *(f"{each:.1f} ms" for each in np.percentile(delays, [50, 99, 100])))


def everyone(values, device, step):
    values[step >= 150, 3] += 3


def flood():
    table("One fault on 1,000 devices at once (target: p99 250 ms)", "", "events", "median", "p99", "most")
    delays = alarm_delays(5000, 40, everyone, devices=1000)
    row("5,000 a second", len(delays), *(f"{each:.0f} ms" for each in np.percentile(delays, [50, 99, 100])))


def quiet():
    table("Light load (targets: 3% of a core, 0.5% idle, ready in 1 s)", "measure", "result")
    with stage() as (folder, broker), gateway(folder, broker) as service:
        source = Source()
        feed(service, broker, source, 1000)
        row(
            "200 readings a second",
            f"{share_of_core(service.process, lambda: feed(service, broker, source, 6000, 200)):.2%}",
        )
        row("idle", f"{share_of_core(service.process, lambda: time.sleep(10)):.2%}")
        starts = []
        for _ in range(5):
            service.stop()
            starts.append(timed(service.start))
        row("start to ready", f"{statistics.median(starts):.2f} s")


def soak():
    table("Memory over 20 million readings, 100 devices", "readings", "MB")
    with stage() as (folder, broker), gateway(folder, broker) as service:
        source = Source()
        for done in range(1, 21):
            publish(broker.port, encoded(source.packets(1_000_000, time.time(), 1e5)))
            service.reaches("readings_scored_total", done * 1_000_000)
            if done in (1, 2, 5, 10, 15, 20):
                row(f"{done} million", f"{megabytes(service.process):.0f}")
        row("peak", f"{megabytes(service.process, 'VmHWM'):.0f}")
        row("alarms raised", f"{service.metric('alarms_raised_total'):.0f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("peers", "shapes", "refit", "latency", "flood", "quiet"):
        {each.__name__: each for each in (peers, shapes, refit, latency, flood, quiet, soak)}[part]()
