"""The delivery promise under stress, through the real command and Mosquitto. Linux only.

Run: python -m bench.durability [kills] [writes] [restart] [overload] [mishaps]

`mishaps` takes the seeds in the variable SEEDS, such as SEEDS="7 8", or else the first twenty.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from bench.live.load import Source, encoded, publish
from bench.live.measures import feed, timed
from bench.live.subjects import gateway, stage
from bench.markdown import row, section, table, timings
from bench.proc import megabytes, proc_field
from gateway.offline.synthetic import SensorArray
from gateway.store.registry import Registry
from tests.support.crashes import kill_while_publishing
from tests.support.mishaps import MISHAPS, run_mishaps
from tests.support.mqtt import until
from tests.support.outcome import assert_undisturbed, eventful
from tests.support.service import messages_of

KILLS = 200
WRITE_SECONDS = 2400  # long enough for two snapshots


def kills():
    table("kill -9 at random moments", "kills", "readings", "alarm events", "output")
    with stage() as (folder, broker), gateway(folder, broker, "--flush", 0.7) as service:
        client, readings = broker.client("pca/#"), eventful(SensorArray(0), 1000 * KILLS, devices=20)
        kill_while_publishing(service, client, messages_of(readings), KILLS, seed=0)
        heard = assert_undisturbed(service, client, Registry(folder / "models").load(None), readings)
        row(f"{KILLS} or more", f"{len(readings):,}", len(heard.events), "equal to an undisturbed run")


@contextmanager
def card(folder):
    """An ext4 file system of its own, as on an SD card. Gives its folder, and a count of the bytes written to it."""
    image, mount = folder / "card.img", folder / "card"
    mount.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0", image, "2G"], check=True)
    subprocess.run(["mount", "-o", "loop,noatime", image, mount], check=True)
    try:
        device = mount.stat().st_dev
        counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
        yield mount, lambda: 512 * int(counters.read_text().split()[6])
    finally:
        subprocess.run(["umount", "--lazy", mount], check=True)


def writes():
    """Needs root, for the file system. Other work on the machine does not change the result."""
    with (
        section("writes"),
        stage() as (folder, broker),
        card(folder) as (mount, to_the_disk),
        gateway(folder, broker, "--state", mount / "state") as service,
    ):
        table("GB a day at 200 readings a second (target: 3)", "devices", "minutes", "by the gateway", "at the disk")
        source = Source(200)
        for _ in range(10):  # fills --history-mb, as the first three hours would
            feed(service, broker, source, 200_000)
        subprocess.run(["sync", "--file-system", mount], check=True)
        before = proc_field(service.process, "io", "wchar"), to_the_disk()
        took = timed(lambda: feed(service, broker, source, 200 * WRITE_SECONDS, 200))
        after = proc_field(service.process, "io", "wchar"), to_the_disk()
        daily = [(end - start) / took * 86_400 / 1e9 for start, end in zip(before, after, strict=True)]
        row(source.devices, round(took / 60), *(f"{each:.1f} GB a day" for each in daily))


@timings("restart")
def restart():
    table("Start to ready with 1,000 devices (target: 5 s)", "1,000 devices, after", "seconds from start to ready")
    with stage() as (folder, broker), gateway(folder, broker) as service:
        source = Source(1000)
        feed(service, broker, source, 300_000)
        service.stop()
        row("SIGTERM", f"{timed(service.start):.1f}")
        for count in (30_000, 120_000, 220_000):  # the last nearly makes a snapshot due
            feed(service, broker, source, count)
            service.kill()
            row(f"kill -9, with {count:,} readings to replay", f"{timed(service.start):.1f}")


@section("overload")
def overload():
    """The gateway is held to a sliver of a core, as a stand-in for a small box, since nothing here can outrun it."""
    table("Overload, with a queue of 20,000", "offered", "scored meanwhile", "lost", "reported", "MB before", "peak MB")
    with stage("max_queued_messages 20000", "sys_interval 1") as (folder, broker), gateway(folder, broker) as service:
        source, done = Source(), threading.Event()
        feed(service, broker, source, 300_000, 15_000)
        before, scored = megabytes(service.process, "VmHWM"), service.count()

        def throttle():
            while not done.is_set():
                service.process.send_signal(signal.SIGSTOP)
                time.sleep(0.5)
                service.process.send_signal(signal.SIGCONT)
                time.sleep(0.005)

        throttler, count = threading.Thread(target=throttle), 1_500_000
        throttler.start()
        publish(broker.port, encoded(source.packets(count, time.time(), 1e5)))
        done.set()
        throttler.join()
        meanwhile = service.count() - scored
        until(lambda: service.count() - scored + service.metric("losses_total") >= count, 60, pause=0.5)
        time.sleep(3)
        lost, reported = count - service.count() + scored, service.metric("losses_total", cause="broker_queue")
        feed(service, broker, source, 10_000, 15_000)  # it has recovered, or this never ends
        row(
            *(
                f"{each:,.0f}"
                for each in (count, meanwhile, lost, reported, before, megabytes(service.process, "VmHWM"))
            )
        )


def mishaps():
    """A seed that breaks the promise ends the run, and says what had happened."""
    columns, count, totals = ("published", "missing", "counted", "twice", "raises"), 2 * len(MISHAPS), Counter()
    table(f"{count} mishaps for each seed; readings, and raises", "seed", *columns)
    for seed in map(int, os.environ.get("SEEDS", "").split() or range(20)):
        with tempfile.TemporaryDirectory() as folder:
            own = run_mishaps(Path(folder), seed, count)
        totals.update(own)
        row(str(seed), *(f"{own[column]:,}" for column in columns))
    row("all", *(f"{totals[column]:,}" for column in columns))


if __name__ == "__main__":
    for part in sys.argv[1:] or ("kills", "writes", "restart", "overload", "mishaps"):
        {each.__name__: each for each in (kills, writes, restart, overload, mishaps)}[part]()
