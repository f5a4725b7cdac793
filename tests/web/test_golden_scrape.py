"""A whole scrape of /metrics against scrape.prom, since users' dashboards and alerts depend on every name in it.

After a deliberate change, rewrite that file with `python -m tests.web.test_golden_scrape` and read the difference.
"""

import re
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from gateway.engine.appraisal import ShadowResult
from gateway.engine.clocks import KINDS
from gateway.health import ServiceHealth
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND
from gateway.store.state import Losses
from gateway.web.stats import BrokerStats, ModelStatus
from tests.support.board import FedStats
from tests.support.data import START, fitted

GOLDEN = Path(__file__).with_name("scrape.prom")


def scrape():
    """Of a gateway with something to say in every family. The counters differ, so a swap shows."""
    array = SensorArray(seed=0)
    fed, values = FedStats(fitted(array.sample(2000)), devices=4), array.sample(40)
    values[::4, 4] += 3
    with patch("time.time", return_value=START / SECOND + 9.5):
        fed.commit(values)
    fed.alarm("sim01", shelved=True)
    fed.clear(fed.alarm("sim02", kind="stuck"))
    shadow = [ShadowResult("pump@v1", 900, 0.62, 0.21, 9.5), ShadowResult("pump@v2", 900, 0.01, 0.08, 6.5)]
    fed.stats = replace(
        fed.stats,
        messages=47,
        payload_bytes=7100,
        rejected={"json": 3},
        ignored={"control": 2},
        repeated=4,
        odd_times={kind: count for count, kind in enumerate(KINDS, 11)},
        models=[ModelStatus("pump@v1", stale=True, shadow=shadow), ModelStatus("fan", learning=(250, 1000))],
        readings_sent=32,
        frames_sent=2,
        frame_bytes_sent=310,
        outbox_frames=1,
        outbox_bytes=95,
        outbox_alarms=5,
        losses={cause: count for count, cause in enumerate(Losses.model_fields, 21)},
        brokers={"local": BrokerStats(True, 8200, 640, 0), "upstream": BrokerStats(False, 30, 450, 6)},
    )
    fed.health.notifications = [ServiceHealth("mailto", "it refused the message", 7, 8, 9)]
    # The last digits of a fitted number vary with the processor.
    return re.sub(r" (-?\d+\.\d{6,})$", lambda found: f" {float(found[1]):.4g}", fed.scrape(most=3), flags=re.MULTILINE)


def test_a_scrape_equals_the_golden_one():
    assert scrape().splitlines() == GOLDEN.read_text().splitlines()


def test_the_golden_scrape_has_a_sample_of_every_family():
    text = GOLDEN.read_text()
    families = re.findall(r"^# TYPE (\w+)", text, re.MULTILINE)
    assert families
    assert [name for name in families if not re.search(rf"^{name}(_count)?[ {{]", text, re.MULTILINE)] == []


def test_the_golden_scrape_passes_promtool():
    check = subprocess.run(["promtool", "check", "metrics"], input=GOLDEN.read_text(), capture_output=True, text=True)
    assert check.returncode == 0, check.stderr


if __name__ == "__main__":
    GOLDEN.write_text(scrape())
