"""What a released version left on disk still opens. An archive in released/ is never made again.

To add one for a new format version: python -m tests.store.test_released
"""

import shutil
import tempfile
from pathlib import Path

import pytest

from gateway.offline.synthetic import SensorArray
from gateway.store.database import FORMAT_VERSION
from gateway.store.registry import Registry
from tests.support.data import fitted, readings_of
from tests.support.mqtt import Mosquitto, free_port
from tests.support.outcome import Heard
from tests.support.service import Service, messages_of

RELEASED = Path(__file__).with_name("released")


def story():
    """Training rows, and 500 readings in which ch03 is too high from the 100th to the 300th."""
    array = SensorArray(0, channels=6)
    training, readings = array.sample(1000), readings_of(array.sample(500))
    readings.values[100:300, 2] += 4
    return training, messages_of(readings)


@pytest.mark.parametrize("archive", sorted(RELEASED.glob("*.zip")), ids=lambda path: path.stem)
def test_a_crashed_gateways_models_state_and_outbox_carry_on(archive, tmp_path, start_broker, start_service):
    shutil.unpack_archive(archive, tmp_path)
    local, upstream = start_broker(), start_broker()
    heard = Heard(upstream.client("pca/#"), Registry(tmp_path / "models").load("pump"))
    service = start_service("--broker", local.url, "--upstream", upstream.url, "--flush", 0.1)
    local.client().publish_all(story()[1][200:])  # beginning with repeats
    service.until(lambda: len(heard.update().readings) == 500 and len(heard.events) == 2)
    raised, cleared = heard.events.values()
    assert (cleared["id"], cleared["reason"]) == (raised["id"], "recovered")
    assert (service.metric("readings_repeated_total"), service.metric("losses_total")) == (50, 0)


def make_archive():
    """A gateway with its uplink down, killed in alarm with a snapshot, a journal and an outbox."""
    training, messages = story()
    with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name)) as broker:
        Registry((folder := Path(name, "gateway")) / "models").add(fitted(training))
        with Service(folder, "--broker", broker.url, "--upstream", f"mqtt://127.0.0.1:{free_port()}") as service:
            broker.client().publish_all(messages[:200])
            service.reaches("readings_scored_total", 200)
            service.stop()
            service.start()
            broker.client().publish_all(messages[200:250])
            service.reaches("readings_scored_total", 50)
        for scrap in (*folder.glob("log-*"), *folder.glob("state/*-shm")):
            scrap.unlink()
        shutil.make_archive(RELEASED / f"state-v{FORMAT_VERSION}", "zip", folder)


if __name__ == "__main__":
    make_archive()
