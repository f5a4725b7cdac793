"""The gateway's CPU time and memory with fleets and feeds of different sizes and shapes."""

import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trustme

from bench.live.load import Source, encoded, publish
from bench.live.measures import RATE, feed, in_turns, share_of_core, timed
from bench.live.subjects import gateway, stage
from bench.markdown import row, spread, table, timings
from bench.proc import megabytes
from tests.support.mqtt import free_port, until

RUNS = 3
COLUMNS = ("at 15,000 messages a second", "µs a reading", "peak MB")


def _measure(label, source, *flags, count=4 * RATE, rate=RATE, lines=(), training=None):
    with stage(*lines, training=training) as (folder, broker), gateway(folder, broker, *flags) as service:
        feed(service, broker, source, max(count // 2, 30 * source.devices))  # warms caches
        (runs,) = in_turns([(service, broker, source)], RUNS, count, rate)
        row(label, spread([run.micros for run in runs]), round(runs[-1].megabytes))


def sizes():
    with timings("sizes"):
        table("Sizes (target: 40 µs with a topic for each sensor)", *COLUMNS)
        _measure("1,000 devices", Source(1000))
        joined = ("--topic", "sensors/{device}/readings/{channel}")
        _measure("A topic for each sensor: 16 messages a reading", Source(form="sensors"), *joined, count=4000)


def wander(values, device, step):
    """Slow swings off the model's plane, which the baselines must follow."""
    values += np.sin(step[:, None] / (150 + 40 * np.arange(16)) + device[:, None] + np.arange(16)) * 0.5


def one_bias(values, device, step):
    values[(device == 0) & (step > 100), 3] += 3


def lone_faults(period):
    """A bias, a stuck channel and a dropout in turn, every `period` readings of a device, in a healthy fleet."""

    def change(values, device, step):
        turn, phase = np.divmod(step + period // 2, period)
        faulty = (turn > 0) & (device == 13 * turn % 100) & (phase - turn % 7 < 25) & (phase >= turn % 7)
        values[faulty & (turn % 3 == 0), 3] += 3
        values[faulty & (turn % 3 == 1), 5] = 0.5
        values[faulty & (turn % 3 == 2), 7] = np.nan

    return change


def shapes():
    with timings("shapes"), TemporaryDirectory() as folder:
        table("Other shapes", *COLUMNS)
        _measure("100 devices", Source())
        _measure("1 device", Source(1))
        _measure("10,000 devices", Source(10_000))
        _measure("Drift that the model expects", Source(change=wander), training=Source(1, change=wander, seed=0))
        _measure("One device in alarm", Source(change=one_bias))
        _measure("A fault every 4 seconds", Source(change=lone_faults(600)))
        _measure("float32", Source(form="float32"), "--format", "float32")
        _measure("MQTT 3.1.1", Source(), "--mqtt-version", "3.1.1")
        authority, port, ca, pem = trustme.CA(), free_port(), Path(folder, "ca.pem"), Path(folder, "server.pem")
        authority.cert_pem.write_to_path(ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        listener = (f"listener {port} 127.0.0.1", f"certfile {pem}", f"keyfile {pem}")
        _measure("TLS", Source(), "--broker", f"mqtts://127.0.0.1:{port}", "--ca-file", ca, lines=listener)
        wide = Source(1, 224, seed=0)
        _measure("224 channels, at 1,500 a second", Source(channels=224), count=10_000, rate=1500, training=wide)


def _memory_row(devices, marks):
    """Megabytes after so many readings, sent flat out, and then at the peak."""
    with stage() as (folder, broker), gateway(folder, broker) as service:
        source, cells = Source(devices), []
        for mark in marks:
            publish(broker.port, encoded(source.packets(mark - service.count(), time.time(), 1e5)))
            until(lambda mark=mark: service.count() >= mark, 600, pause=0.1)
            cells.append(round(megabytes(service.process)))
        row(f"{devices:,}", *cells, round(megabytes(service.process, "VmHWM")))


def memory():
    marks = (400_000, 700_000, 1_000_000)
    with timings("memory"):
        table("Memory (targets: 100 and 250 MB)", "devices", *(f"MB after {mark:,}" for mark in marks), "peak")
        for devices in (100, 1000):
            _memory_row(devices, marks)


def soak():
    millions = (1, 2, 5, 10, 15, 20)
    table("Memory in a long run", "devices", *(f"MB after {each} million" for each in millions), "peak")
    _memory_row(100, [each * 1_000_000 for each in millions])


def quiet():
    with timings("quiet"), stage() as (folder, broker), gateway(folder, broker) as service:
        table("Light load (targets: 3% of a core, 0.5% idle, ready in 1 s)", "measure", "result")
        source, process = Source(), service.process
        feed(service, broker, source, 30_000)
        busy = share_of_core(process, lambda: feed(service, broker, source, 6000, 200))
        row("CPU at 200 readings a second", f"{busy:.1%} of a core")
        row("CPU when idle", f"{share_of_core(process, lambda: time.sleep(10)):.2%}")
        starts = []
        for _ in range(5):
            service.stop()
            starts.append(timed(service.start))
        row("Start to ready, in seconds", spread(starts))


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
        end = np.median([[feed(*each, 8 * RATE, RATE).micros for each in subjects.values()] for _ in range(5)], 0)
        for at, (label, (service, _, _)) in enumerate(subjects.items()):
            assert ("runs in shadow" in service.log) == bool(cases[label])
            costs = [text for each in (way, end) for text in (f"{each[at]:.1f}", f"{each[at] / each[0]:.1f}x")]
            alarms = service.metric("alarms_raised_total") - service.metric("alarms_raised_total", kind="drift")
            memory = (f"{megabytes(service.process, field):.0f}" for field in ("VmRSS", "VmHWM"))
            row(label, *costs, f"{alarms:.0f}", *memory)
