"""A file system that really is full."""

import subprocess
from contextlib import closing, suppress

import pytest

from gateway.store.outbox import Lane
from gateway.store.state import StateFolder, start_afresh
from tests.support.outcome import assert_undisturbed, eventful
from tests.support.service import messages_of


@pytest.fixture
def card(tmp_path):
    folder = tmp_path / "card"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root on Linux")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(path):
    with suppress(OSError):
        path.write_bytes(bytes(9 << 20))


def test_a_full_disk_is_announced_loses_nothing_and_is_recovered_from(card, broker, start_service, model, array):
    client, readings = broker.client("pca/#"), eventful(array, 6000)
    messages = messages_of(readings)
    service = start_service("--broker", broker.url, "--state", card, "--flush", 0.2)
    client.publish_all(messages[:1000])
    service.reaches("readings_sent_total", 1000)
    fill(card / "filler")
    client.publish_all(messages[1000:3000])
    service.until(lambda: client.latest("pca/gateway/status")["condition"] == "disk_full")
    client.publish_all(messages[3000:])
    client.publish("sensors/p7/readings", b"[]", qos=0)
    service.reaches("losses_total", 1, cause="disk_full")
    assert service.get("/readyz")[0] == 503
    assert "Free some space" in service.log
    (card / "filler").unlink()
    assert_undisturbed(service, client, model, readings)
    assert service.get("/readyz")[0] == 200


def test_a_disk_that_is_full_at_start_gives_a_clear_message(card, broker, start_service):
    fill(card / "filler")
    service = start_service("--broker", broker.url, "--state", card, ready=False)
    assert service.process.wait(60) == 2
    assert "Free some space" in service.log


def test_unsent_alarms_outlive_damage_when_there_is_no_room_to_copy_the_frames(card):
    with closing(StateFolder(card, 1 << 30)) as state:
        for _ in range(3):
            state.outbox.add(Lane.FRAMES, "scores", bytes(1 << 20), 1)
        state.outbox.add(Lane.UPSTREAM_ALARMS, "alarms/p7", b"raised")
        state.commit()
    (card / "filler").write_bytes(bytes(3 << 20))
    start_afresh(card, 1 << 30)
    with closing(StateFolder(card, 1 << 30)) as state:
        assert state.outbox.next_after(Lane.UPSTREAM_ALARMS, 0).payload == b"raised"
        assert state.notes.losses.state_damaged == 1
