"""The gateway's CPU time beside that of what a user might pick instead."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np

from bench.live.load import PumpSource, Source
from bench.live.measures import RATE, feed, in_turns
from bench.live.subjects import gateway, install_peers, peer, stage
from bench.markdown import row, spread, table, timings
from tests.support.inboxes import Webhook

ROUNDS = 5
SCRAPE_EVERY = 5  # seconds, so that each paced turn has one
CONFIG = """
notify = ["{url}"]

[[rule]]
when = "{heat} > 1000"

[[rule]]
when = "{heat} > -1000 and {flow} < -1000"
for = "2m"
"""


@contextmanager
def _with_everything_on(folder, broker, heat, flow):
    """A gateway that has notifications and two rules on those channels, and is scraped."""
    done = threading.Event()

    def scrape():
        while not done.wait(SCRAPE_EVERY):
            assert service.get("/metrics")[0] == 200

    with Webhook() as hook:
        (folder / "gateway.toml").write_text(CONFIG.format(url=hook.url, heat=heat, flow=flow))
        with gateway(folder, broker, "--config", "gateway.toml") as service, ThreadPoolExecutor(1) as pool:
            scraper = pool.submit(scrape)
            try:
                yield service
            finally:
                done.set()
            scraper.result()


def _subjects(stack, source, names):
    """The gateway and those peers on one broker, each with a source of its own, and warmed up."""
    install_peers()
    folder, broker = stack.enter_context(stage(training=PumpSource() if source is PumpSource else None))
    channels = ("bearing_de", "flow") if source is PumpSource else ("ch01", "ch02")
    subjects = [(stack.enter_context(_with_everything_on(folder, broker, *channels)), broker, source())]
    for at, name in enumerate(names):
        root = f"peer-{at:02}"  # as long as the gateway's
        subjects.append((stack.enter_context(peer(name, folder, broker, root)), broker, source(root=root)))
    for subject in subjects:
        feed(*subject, 60_000)  # warms caches and compilers
    return subjects


def node_red():
    def compare(label, subjects, count, rate):
        own, other = (np.array([run.micros for run in runs]) for runs in in_turns(subjects, ROUNDS, count, rate))
        row(label, spread(own), spread(other), spread(other / own))

    with timings("node-red"):
        table("CPU for each reading (targets: 5x, 5x, 4x)", "100 devices", "gateway, µs", "Node-RED, µs", "times less")
        with ExitStack() as stack:
            subjects = _subjects(stack, Source, ["Node-RED"])
            compare("The array, at 15,000 a second", subjects, 5 * RATE, RATE)
            compare("The array, flat out", subjects, 120_000, None)
        with ExitStack() as stack:
            subjects = _subjects(stack, PumpSource, ["Node-RED"])
            # Times that outrun the clock are a backlog to the page's history, until its allowance for one is spent.
            feed(*subjects[0], 600_000)
            compare("Pumps, at 15,000 a second", subjects, 5 * RATE, RATE)


def peers():
    names = ["Node.js script", "paho and numpy", "counter"]
    table(
        "Beside scripts (targets: half the CPU of the Node.js script, 80% of the counter's rate)",
        *("", "µs at 15,000 a second", "µs flat out", "readings a second, flat out", "peak MB"),
    )
    with ExitStack() as stack:
        subjects = _subjects(stack, Source, names)
        paced, flat_out = in_turns(subjects, ROUNDS, 8 * RATE, RATE), in_turns(subjects, ROUNDS, 300_000)
    for name, slow, fast in zip(["pca-gateway", *names], paced, flat_out, strict=True):
        micros, rates, peaks = zip(*fast, strict=True)
        row(name, spread([run.micros for run in slow]), spread(micros), spread(rates, 0), round(max(peaks)))
