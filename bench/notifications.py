"""Notifications and the alarm log at size, through the real commands and servers. Linux only.

Run: python -m bench.notifications
"""

import json
import re
import resource
import time
from contextlib import closing
from dataclasses import replace

from bench.live.subjects import gateway, stage
from bench.markdown import row, table, timings
from bench.proc import megabytes
from gateway.detect.alarms import Channel, Event
from gateway.offline.synthetic import SensorArray
from gateway.store.alarms import MOST_CLEARED
from gateway.store.state import StateFolder
from tests.support.command import run_command
from tests.support.data import readings_of
from tests.support.inboxes import Mailbox, Webhook
from tests.support.service import messages_of

HEALTHY, FAULTY = 40, 30  # readings of each device


def told(titles):
    """How many faults messages with these titles account for."""
    counts = (re.match(r"([\d,]+) alarms", title) for title in titles)
    return sum(int(count[1].replace(",", "")) if count else 1 for count in counts)


def flood(devices):
    array = SensorArray(0)
    array.sample(2000)
    readings = readings_of(array.sample(devices * (HEALTHY + FAULTY)), devices)
    readings.values[devices * HEALTHY :, 4] += 3
    with stage() as (folder, broker), Mailbox() as mailbox, Webhook() as hook:
        (folder / "gateway.toml").write_text(f"notify = {json.dumps([mailbox.url, hook.url])}")
        with gateway(folder, broker, "--config", "gateway.toml") as service:
            client, memory = broker.client("pca/gateway/alarms/#"), megabytes(service.process)
            messages = messages_of(readings)
            client.publish_all(messages[: devices * HEALTHY])
            service.reaches("readings_scored_total", devices * HEALTHY)
            for topic, payload in messages[devices * HEALTHY :]:
                client.paho.publish(topic, payload)
            service.until(lambda: client.heard)
            service.until(lambda: mailbox.messages and hook.messages)
            delay = time.monotonic() - client.heard[0].timestamp
            service.until(lambda: told(each["title"] for each in hook.messages) >= devices, 700)
            service.until(lambda: told(each["Subject"] for each in mailbox.messages) >= devices, 700)
            row(f"{devices:,}", f"{delay:.1f} s", len(mailbox.messages), len(hook.messages), f"{memory:.0f} MB")


def listing(alarms):
    with stage() as (folder, _):
        (folder / "state").mkdir()
        with closing(StateFolder(folder / "state", 1 << 20)) as state:
            for number in range(alarms):
                device, channels = f"feed-{number % 1000}", (Channel("bearing", 70.1, 60.5, "°C"),)
                fields = {"model": "pump@v1", "q": 1.0, "q_limit": 1.0, "channels": channels, "message": "x" * 80}
                event = Event(device=device, kind="bias", severity="warning", time="2026-03-10T08:00:00Z", **fields)
                raised = state.alarms.raise_alarm("bias", event)
                state.alarms.clear(*state.alarms.of(device), replace(raised, state="cleared", reason="recovered"))
            state.commit()
        seconds = []
        for flags in ([], ["--device", "feed-7"], ["--out", "log.csv"]):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            run_command("alarms", *flags, cwd=folder)
            seconds.append(f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} s")
        row(f"{alarms:,}", *seconds)


if __name__ == "__main__":
    with timings("notifications"):
        table("One fault on every device", "devices", "first alarm to both", "mails", "webhook calls", "memory")
        for size in (1, 1000):
            flood(size)
        table("CPU time of `alarms`", "alarms in the log", "CPU time to list all", "one device's", "all as CSV")
        for size in (10, MOST_CLEARED):
            listing(size)
